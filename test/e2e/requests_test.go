package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func requesting(size string) podOption { return annotated("memory-request", size) }

func (c *container) isRunning(t testing.TB, who string) {
	t.Helper()
	equal(t, "the state of "+who, c.status(t).GetState(), cri.ContainerState_CONTAINER_RUNNING)
}

func TestRequestsHoldOnAFullNode(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	hogMemory(t, 920)
	early := runPod(t, requesting("256Mi"))
	earlyApp := early.startWorkload(t, limit(1024*mib))
	greedy := runPod(t, requesting("64Mi"))
	greedyApp := greedy.startWorkload(t, limit(2048*mib))
	greedy.ask(t, "fill", 448)
	sample := greedy.ask(t, "sum", 8)
	full := greedy.zone(t).MemoryBytes
	t.Logf("the greedy zone has %d MiB, and Xen has %d free", full/mib, xenFreeMiB(t))

	// This memory was promised, so nobody has to give way.
	early.ask(t, "fill", 200)
	equal(t, "the swap disks of the pod within its request", earlyApp.sh(t, "tail -n +2 /proc/swaps"), "")

	late := runPod(t, requesting("64Mi"))
	lateApp := late.startWorkload(t, limit(1024*mib))
	late.ask(t, "fill", 52)
	if now := greedy.zone(t).MemoryBytes; now > full-128*mib {
		t.Errorf("the greedy zone has gone from %d to %d MiB", full/mib, now/mib)
	}
	equal(t, "the greedy pod's heap", greedy.ask(t, "sum", 8), sample)
	earlyApp.isRunning(t, "the early pod")
	lateApp.isRunning(t, "the late pod")
	greedyApp.isRunning(t, "the greedy pod")

	// No paging could make room for this request.
	fails(t, newPod(t, requesting("1Gi")).tryRun(ctx, t), "not enough memory", "memory request of 1024 MiB")
}

func TestMemoryThatCannotBePagedOutLoses(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	hogMemory(t, 640)
	pinning := runPod(t, privilegedPod)
	// The pages of ramfs never go to swap.
	holder := pinning.start(t, "mount -t ramfs none /tmp && dd if=/dev/zero of=/tmp/pinned bs=1M count=320 && echo holding && "+idle, privileged)
	holder.awaitLog(t, "holding")

	equal(t, "a pod with a request", runPod(t, requesting("128Mi")).output(t, "echo runs"), "runs")
	holder.wait(t)
	pinning.awaitNotReady(t)
	contains(t, "containerd's log", readFile(t, "/var/log/containerd.log"), "the pod was evicted")
}

func TestOneLimitDoesNotCapThePod(t *testing.T) {
	long(t)
	leavesNothing(t)
	// CRI gives the pod the sum of the limits that exist.
	small := &cri.LinuxContainerResources{MemoryLimitInBytes: 64 * mib, CpuQuota: 10000, CpuPeriod: 100000}
	p := runPod(t, func(p *pod) { p.config.Linux.Resources = small })
	equal(t, "the cap while nothing else is known", p.cpuShare(t).cap, 15)
	p.start(t, "true", func(c *cri.ContainerConfig) { c.Linux.Resources = small }).wait(t)

	app := p.start(t, idle)
	app.sh(t, touch(200))
	equal(t, "the cap beside an app without a limit", p.cpuShare(t).cap, 0)
	child := one(t, "fork", p.id)
	child.output(t, touch(200))
}

func TestGrowthWaitsForNoStart(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	p := runPod(t)
	app := p.start(t, idle, limit(1024*mib))

	// Pods keep starting for as long as the app grows, so it cannot wait for a gap.
	var (
		starters sync.WaitGroup
		grown    atomic.Bool
	)
	defer starters.Wait()
	defer grown.Store(true)
	for range 2 {
		starters.Go(func() {
			for !grown.Load() {
				other := newPod(t)
				if err := other.tryRun(ctx, t); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	const steps = 12
	script := fmt.Sprintf(`for i in $(seq %d); do
		dd if=/dev/zero bs=32M count=1 2>/dev/null | { head -c1 >/dev/null; touch /held; sleep inf; } >/dev/null 2>&1 &
		until rm /held 2>/dev/null; do sleep 0.2; done
	done >/dev/null 2>&1; echo grown; %s`, steps, idle)
	p.start(t, script, limit(1024*mib)).awaitLog(t, "grown")
	if size := p.zone(t).MemoryBytes; size < steps*32*mib {
		t.Errorf("the zone has %d MiB", size/mib)
	}
	app.isRunning(t, "the pod")
}

func TestForkWithRoomForOneChild(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	parent, _ := runWorkload(t, requesting("64Mi"))
	name := parent.snapshot(t)
	parent.remove(t)
	hogMemory(t, 300)

	results := make([]error, 3)
	var starts sync.WaitGroup
	for i := range results {
		child := newPod(t, requesting("64Mi"), annotated("restore-from", name))
		starts.Go(func() { results[i] = child.tryRun(ctx, t) })
	}
	starts.Wait()
	var started int
	for _, err := range results {
		if err == nil {
			started++
		} else if !strings.Contains(err.Error(), "not enough memory") {
			t.Errorf("a child has failed with %v", err)
		}
	}
	equal(t, "the number of children", started, 1)
	equal(t, "the number of zones", strings.Count(host(t, "xl", "list"), "edera-"), 1)
}
