package e2e

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/tartest"
)

var unpackFiles = flag.Int("files", 20_000, "how many files BenchmarkGoals unpacks on a volume")

// volume unpacks small files on a filesystem volume. The runtimes take turns with a tenth of the
// files each, and the result is the sum of the ten times.
func (s *samples) volume(b *testing.B) {
	const parts = 10
	subjects := []string{"zone", "runc"}
	containers := map[string]*container{}
	for i, options := range [][]podOption{{}, {underRunc}} {
		dir := b.TempDir()
		for part := range parts {
			var archive []tartest.Entry
			for n := range *unpackFiles / parts {
				archive = append(archive, tartest.File(fmt.Sprintf("%d/%d/%d", part, n/100, n), strings.Repeat("x", 1000)))
			}
			check(b, os.WriteFile(fmt.Sprintf("%s/%d.tar", dir, part), tartest.Layer(archive...), 0o644))
		}
		p := runPod(b, options...)
		defer p.discard(b)
		containers[subjects[i]] = p.start(b, idle, mounted(dir, "/v"))
	}
	took := map[string]float64{}
	for part := range parts {
		for _, subject := range subjects {
			took[subject] += containers[subject].inZone(b, "cd /v", fmt.Sprintf("tar -xf %d.tar", part))
		}
	}
	for _, subject := range subjects {
		found := containers[subject].sh(b, "ls /v/*/* | grep -c '^[0-9][0-9]*$'")
		equal(b, "the files of "+subject, found, strconv.Itoa(*unpackFiles/parts*parts))
		s.add(unpacking, subject, took[subject], "s")
	}
}
