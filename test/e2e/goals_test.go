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
	longRounds  = flag.Int("long-rounds", 3, "how many it takes of the measures that need minutes")
	benchKernel = flag.String("kernel", "tuned", "the kernel variant that BenchmarkGoals uses")
)

// figuresDir is where the Makefile finds them.
const figuresDir = "/var/tmp/figures"

// The measures that goals are about.
const (
	firstOutput   = "Pod start to first output"
	execTrue      = "Exec of true"
	firstCommand  = "Time to the first command"
	tenChildren   = "A fork of ten, until all have answered"
	remainder     = "The remainder"
	largeSnapshot = "A snapshot of 1 GiB"
	pvhStart      = "A PVH child's start"
	pvhRead       = "A PVH child's first read of 128 MiB"
	idleMemory    = "Host memory when idle"
	crowdedStart  = "Start among others"
	computing     = "Computing"
	unpacking     = "Unpacking small files on a volume"
)

func key(measure, subject string) figures.Key { return figures.Key{Measure: measure, Subject: subject} }

// ratio is a goal for one subject of a measure over another.
func ratio(name, measure, of, over string, bound float64) figures.Goal {
	return figures.Goal{Name: name, Of: key(measure, of), Over: key(measure, over), Bound: bound}
}

var goals = []figures.Goal{
	ratio("A create with a standby pod, in starts", firstCommand, "create", "runc", 0.3),
	ratio("A child into a standby pod, in starts", firstCommand, "child", "runc", 0.6),
	ratio("A resume into a standby pod, in starts", firstCommand, "resume", "runc", 0.6),
	ratio("A rollback, in starts", firstCommand, "rollback", "runc", 0.6),
	ratio("A rollback without a blank domain, in starts", firstCommand, "rollback, unprepared", "runc", 0.6),
	ratio("A child by annotation, in starts", firstCommand, "child by annotation", "runc", 1.2),
	ratio("A fork of ten into standby pods, over runc with CRIU", tenChildren, "into standby pods", "runc with CRIU", 0.5),
	ratio("The same, over runsc", tenChildren, "into standby pods", "runsc", 0.5),
	{Name: "The remainder of a sandbox, in MiB", Of: key(remainder, "a sandbox"), Bound: 56},
	{Name: "Host memory of an idle pod, in MiB", Of: key(idleMemory, "pod"), Bound: 64},
	{Name: "The same of a PV child that has read 384 MiB", Of: key(idleMemory, "child that has read its heap"), Bound: 80},
	ratio("A first snapshot of 1 GiB, over xl save", largeSnapshot, "first", "xl save", 2),
	ratio("The same again, after 1% has changed", largeSnapshot, "again", "xl save", 0.5),
	ratio("The parent's pause, over xl save", largeSnapshot, "the pause, again", "xl save", 0.15),
	ratio("Its time until it is back to speed, over xl save", largeSnapshot, "until back to speed, again", "xl save", 1),
	ratio("A PVH child's start with shared frames, over without", pvhStart, "shared", "not shared", 1.1),
	ratio("The same for the child that starts the keeper", pvhStart, "shared, with a new keeper", "not shared", 1.1),
	ratio("A PVH child's first read with shared frames, over without", pvhRead, "shared", "not shared", 0.5),
	ratio("A cold start, in starts", firstOutput, "cold", "runc", 1.3),
	ratio("A start from the pool, in starts", firstOutput, "pool", "runc", 0.8),
	ratio("Start of the 40th pod, over the first", crowdedStart, "40th", "first", 1.3),
	ratio("Exec of true, over runc", execTrue, "cold", "runc", 1.2),
	ratio("Unpacking small files on a volume, over runc", unpacking, "zone", "runc", 3),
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
	// Each part takes at most 20 minutes, and replaces only its own figures.
	check(b, s.Resume(figuresDir))
	part := func(name string, measure func(*testing.B)) {
		b.Run(name, measure)
		check(b, s.Write(figuresDir, goals))
	}
	part("Start", s.start)
	part("Branch", s.branch)
	part("Ten", s.ten)
	part("Peers", s.peers)
	part("Snapshot", s.snapshot)
	part("Reader", s.reader)
	part("Frames", s.frames)
	part("Work", s.work)
	part("Volume", s.volume)
	part("Crowd", s.crowd)
	fmt.Print("\n", s.Tables(s.Judge(goals)))
}
