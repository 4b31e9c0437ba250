package e2e

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/test/figures"
)

var (
	baseline = flag.String("baseline", "", "the directory of the runtime that BenchmarkDisk compares with")
	pairs    = flag.Int("pairs", 15, "how many pairs of samples BenchmarkDisk and BenchmarkNeighbour take of each measure")
)

// diskWork has a script for each measure. The file is new each time, and is read from the disk.
var diskWork = []struct{ measure, before, script string }{
	{"Writing 100 MiB", "rm -f /data; sync", "dd if=/dev/zero of=/data bs=1M count=100 conv=fsync"},
	{"Reading 100 MiB", "echo 1 >/proc/sys/vm/drop_caches", "dd if=/data of=/dev/null bs=1M"},
}

// startFixed starts a container in a zone of a fixed size, so that no sample includes the zone's growth.
func startFixed(b *testing.B) *container {
	p := runPod(b, privilegedPod, annotated("resource-policy", "static"), annotated("initial-memory-request", "768Mi"))
	return p.start(b, idle, privileged)
}

// startBaseline starts a container whose shim and guest are those of the baseline.
func startBaseline(b *testing.B) *container {
	for _, path := range []string{"/usr/bin/containerd-shim-edera-v2", "/usr/lib/edera/kernels"} {
		check(b, unix.Mount(*baseline+path, path, "", unix.MS_BIND, ""))
		defer func() { check(b, unix.Unmount(path, unix.MNT_DETACH)) }()
	}
	return startFixed(b)
}

// inZone returns how many seconds a script takes by the zone's clock, which leaves out the exec.
func (c *container) inZone(b *testing.B, before, script string) float64 {
	var start, end float64
	const now = `adjtimex | awk '/tv_sec/ { s = $2 } /tv_usec/ { printf "%d.%06d ", s, $2 }'`
	times := c.sh(b, fmt.Sprintf("set -e; %s; %s; %s; %[2]s", before, now, script))
	must(fmt.Sscan(times, &start, &end))(b)
	return end - start
}

// BenchmarkDisk compares a zone's disk with that of a zone of another commit. The two take
// turns, and also take turns at going first. The result is the median of the pairs' ratios.
func BenchmarkDisk(b *testing.B) {
	if *baseline == "" {
		b.Skip(`needs another runtime: run "make bench-disk BASE=commit"`)
	}
	leavesNothing(b)
	withoutPool(b)
	zones := map[string]*container{
		"baseline":    startBaseline(b),
		"this commit": startFixed(b),
	}
	order := []string{"baseline", "this commit"}
	s := &samples{figures.Run{Kernel: nodeConfig(b).Zone.Kernel}}
	var bounds []figures.Goal
	for _, work := range diskWork {
		// The first run warms the emulator and the caches.
		for _, c := range zones {
			c.inZone(b, work.before, work.script)
		}
		for range *pairs {
			took := map[string]float64{}
			for _, subject := range order {
				took[subject] = zones[subject].inZone(b, work.before, work.script)
				s.add(work.measure, subject, took[subject], "s")
			}
			s.add(work.measure, "ratio", took["this commit"]/took["baseline"], "times")
			slices.Reverse(order)
		}
		bounds = append(bounds, figures.Goal{Name: work.measure + ", over the baseline", Of: key(work.measure, "ratio"), Bound: 1.1})
	}
	fmt.Print("\n", s.Tables(s.Judge(bounds)))
}
