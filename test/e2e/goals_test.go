package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/test/figures"
)

var (
	rounds      = flag.Int("rounds", 5, "how many samples BenchmarkGoals takes of each measure")
	benchKernel = flag.String("kernel", "tuned", "the kernel variant that BenchmarkGoals uses")
)

// figuresDir is where the Makefile finds them.
const figuresDir = "/var/tmp/figures"

// The measures that goals are about.
const (
	firstOutput  = "Pod start to first output"
	execTrue     = "Exec of true"
	firstCommand = "Restore, 1 GiB heap"
	eachChild    = "Start of a child"
	repeatPause  = "Pause for a save, 1 GiB heap"
	idleMemory   = "Host memory when idle"
	crowdedStart = "Start among others"
	computing    = "Computing"
)

func key(measure, subject string) figures.Key { return figures.Key{Measure: measure, Subject: subject} }

var goals = []figures.Goal{
	{Name: "Pod start to first output, from the pool, over runc", Of: key(firstOutput, "pool"), Over: key(firstOutput, "runc"), Bound: 0.8},
	{Name: "The same, cold", Of: key(firstOutput, "cold"), Over: key(firstOutput, "runc"), Bound: 1.5},
	{Name: "Exec of true, over runc", Of: key(execTrue, "cold"), Over: key(execTrue, "runc"), Bound: 1.2},
	{Name: "Snapshot to a child's first command, over xl restore", Of: key(firstCommand, "zone"), Over: key(firstCommand, "xl"), Bound: 0.5},
	{Name: "Each further child of ten, over a single one", Of: key(eachChild, "each further"), Over: key(eachChild, "alone"), Bound: 0.75},
	{Name: "Pause on a repeated snapshot, over xl save", Of: key(repeatPause, "zone"), Over: key(repeatPause, "xl"), Bound: 0.25},
	{Name: "Host memory of an idle pod, in MiB", Of: key(idleMemory, "pod"), Bound: 64},
	{Name: "The same of a child, with a limit of 1100 MiB", Of: key(idleMemory, "child"), Bound: 64 + 0.025*benchLimit/mib},
	{Name: "Start of the 40th pod, over the first", Of: key(crowdedStart, "40th"), Over: key(crowdedStart, "first"), Bound: 1.3},
	{Name: "Speed of CPU-bound work, over runc", Of: key(computing, "zone"), Over: key(computing, "runc"), Bound: 0.95, AtLeast: true},
}

// samples is the run of BenchmarkGoals.
type samples struct{ figures.Run }

func (s *samples) add(measure, subject string, value float64, unit string) {
	fmt.Printf("%-60s %10.2f %s\n", measure+": "+subject, value, unit)
	s.Add(key(measure, subject), value, unit)
}

// time adds how long work takes, and returns that.
func (s *samples) time(measure, subject string, work func()) float64 {
	took := seconds(work)
	s.add(measure, subject, took, "s")
	return took
}

// phases adds those that a zone's shim gives under a key: "phases" for its start, or "pause".
func (s *samples) phases(b *testing.B, measure string, p *pod, key string) {
	status := must(runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id, Verbose: true}))(b)
	var info map[string]string
	check(b, json.Unmarshal([]byte(status.GetInfo()["zone"]), &info))
	for phase := range strings.SplitSeq(info[key], ", ") {
		name, took, _ := strings.Cut(phase, " ")
		s.add(measure, "in the shim: "+name, must(time.ParseDuration(took))(b).Seconds(), "s")
	}
}

// settle lets the node finish with what has been removed.
func settle() { time.Sleep(3 * time.Second) }

// BenchmarkGoals has the figures of docs/performance.md. The peers take turns
// within each round, so that a change in the machine's speed hits them alike.
func BenchmarkGoals(b *testing.B) {
	leavesNothing(b)
	withoutPool(b)
	reconfigure(b, "zone", fmt.Sprintf("kernel_variant = %q", *benchKernel))
	withProbe(b)
	s := &samples{figures.Run{Kernel: *benchKernel}}
	// The run is long, so one that is cut short keeps the parts that it has finished.
	part := func(name string, measure func(*testing.B)) {
		b.Run(name, measure)
		check(b, s.Write(figuresDir, goals))
	}
	part("Start", s.start)
	part("Work", s.work)
	part("Fork", s.fork)
	part("Crowd", s.crowd)
	fmt.Print("\n", s.Tables(s.Judge(goals)))
}
