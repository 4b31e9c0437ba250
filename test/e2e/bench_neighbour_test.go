package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/edera-shim/edera/test/figures"
)

// noise spins, floods its disk, and grows and shrinks, for as long as the file /dev/shm/on exists.
const noise = `while sleep 0.5; do
	[ -e /dev/shm/on ] || continue
	touch /dev/shm/busy
	while [ -e /dev/shm/on ]; do :; done &
	while [ -e /dev/shm/on ]; do dd if=/dev/zero of=/flood bs=1M count=8 oflag=direct 2>/dev/null; done &
	while [ -e /dev/shm/on ]; do for i in 1 2 3 4 5 6 7 8; do
		[ ! -e /dev/shm/on ] || { dd if=/dev/zero bs=32M count=1 2>/dev/null | { head -c1 >/dev/null; while [ -e /dev/shm/on ]; do sleep 1; done; } & }
		sleep 1
	done; wait; done &
	wait
	rm /dev/shm/busy
done`

var hostCPUs = regexp.MustCompile(`host_cpus = .*`)

// neighbourWork has a script for each measure.
var neighbourWork = []struct{ measure, script string }{
	{"Computing", "probe spin 400 >/dev/null"},
	{"Writing and reading 32 MiB", "dd if=/dev/zero of=/data bs=1M count=32 oflag=direct; dd if=/data of=/dev/null bs=1M iflag=direct"},
	{"Allocating 128 MiB", "dd if=/dev/zero of=/dev/null bs=128M count=1"},
}

// BenchmarkNeighbour measures how much of its speed a pod with requests keeps beside one that takes
// all that it can. Both have the same CPU, as on a full node. The result is the median of the pairs' ratios.
func BenchmarkNeighbour(b *testing.B) {
	leavesNothing(b)
	withoutPool(b)
	editConfig(b, func(text string) string { return hostCPUs.ReplaceAllString(text, `host_cpus = "1"`) })
	quiet := runPod(b, withCPUs(1000, 0), requesting("256Mi"), annotated("initial-memory-request", "400Mi")).start(b, idle, withProbe(b))
	noisy := runPod(b).start(b, noise)
	be := map[string]string{
		"alone":  "rm -f /dev/shm/on; while [ -e /dev/shm/busy ]; do sleep 0.5; done",
		"beside": "touch /dev/shm/on; until [ -e /dev/shm/busy ]; do sleep 0.5; done; sleep 2",
	}

	s := &samples{figures.Run{Kernel: nodeConfig(b).Zone.Kernel}}
	order := []string{"alone", "beside"}
	for _, work := range neighbourWork {
		quiet.inZone(b, "true", work.script) // The first run warms the emulator and the caches.
	}
	for range *pairs {
		took := map[figures.Key]float64{}
		for _, subject := range order {
			noisy.sh(b, be[subject])
			for _, work := range neighbourWork {
				took[key(work.measure, subject)] = quiet.inZone(b, "true", work.script)
				s.add(work.measure, subject, took[key(work.measure, subject)], "s")
			}
		}
		for _, work := range neighbourWork {
			s.add(work.measure, "speed kept", took[key(work.measure, "alone")]/took[key(work.measure, "beside")], "times")
		}
		slices.Reverse(order)
	}
	var bounds []figures.Goal
	for _, work := range neighbourWork {
		bounds = append(bounds, figures.Goal{
			Name: work.measure + ", beside a greedy pod", Of: key(work.measure, "speed kept"), Bound: 0.7, AtLeast: true,
		})
	}
	fmt.Print("\n", s.Tables(s.Judge(bounds)))
}
