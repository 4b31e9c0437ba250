// Package model tests the sandbox API against a model of its guarantees.
//
// Each seed is one short life of a node, in one process and under testing/synctest.
// Tenants make random calls through the REST API, while the gateway is killed, steps
// fail, zones crash, the node restarts and the store fills. The gateway, the engine,
// the node's backend and the shim are the real ones.
//
// The order of goroutines differs between runs, and a client cannot always know
// whether its call took effect. So the model does not predict what the API will say.
// It keeps every value that each fact may have, and fails the test if the API reports
// any other, or if a report differs from what is on the node.
package model

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	ct "github.com/edera-shim/edera/shim/containerdtest"
)

var (
	seeds   = flag.String("seeds", "1-200", "the seed to run, or a `range` such as 1-10000")
	rounds  = flag.Int("rounds", 6, "how many rounds of calls each seed has")
	verbose = flag.Bool("journal", false, "print the journal of each seed, even if it passes")
	trace   = flag.Bool("steps", false, "add every step of the fakes to the journal")
)

// hangTimeout is how long a seed may take by the real clock, before it counts as hung.
const hangTimeout = 3 * time.Minute

func TestMain(m *testing.M) {
	// On a disk, the test would spend most of its time in fsync.
	if dir, err := os.MkdirTemp("/dev/shm", "edera-model"); err == nil {
		defer os.RemoveAll(dir)
		os.Setenv("TMPDIR", dir)
		os.Setenv("GOTMPDIR", dir)
	}
	// The live heap is small, so by default the collector would run all the time.
	debug.SetGCPercent(800)
	m.Run()
}

func TestModel(t *testing.T) {
	var first, last uint64
	from, to, isRange := strings.Cut(*seeds, "-")
	if !isRange {
		to = from
	}
	if _, err := fmt.Sscanln(from+" "+to, &first, &last); err != nil || first > last {
		t.Fatalf("-seeds %q is neither a number nor a range such as 1-10000", *seeds)
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			runSeed(t, seed)
		})
	}
}

func runSeed(t *testing.T, seed uint64) {
	j := &journal{}
	report := func() string {
		return fmt.Sprintf("seed %d:\n%s\nTo repeat it: go test ./test/model -run TestModel -count 20 -failfast -rounds %d -seeds %d",
			seed, j, *rounds, seed)
	}
	// A wait for a mutex or a file lock stops a bubble's clock, and only the real one can tell.
	watchdog := time.AfterFunc(hangTimeout, func() {
		debug.SetTraceback("all")
		panic("the test hangs in " + report())
	})
	defer watchdog.Stop()
	defer func() {
		// synctest panics if goroutines are left. The other seeds can still go on.
		if cause := recover(); cause != nil {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // A Builder takes any write.
			t.Errorf("%v\n%s", cause, &stacks)
		}
		if t.Failed() || *verbose {
			t.Log(report())
		}
	}()
	ct.Run(t, func(t *testing.T, c *ct.Containerd) { newWorld(t, c, j, seed).live() })
}
