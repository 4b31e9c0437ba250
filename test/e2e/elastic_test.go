package e2e

import (
	"strconv"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (p *pod) awaitMemoryBelow(t testing.TB, bytes int64) {
	t.Helper()
	eventually(t, "the zone to give its memory back", func() bool { return p.zone(t).MemoryBytes < bytes })
}

// addressSpace is the span of the addresses at which the zone has had memory.
func (p *pod) addressSpace(t testing.TB) (bytes int64) {
	words := strings.Fields(p.ask(t, "read", "proc/zoneinfo"))
	for i, word := range words {
		if word == "spanned" {
			bytes += must(strconv.ParseInt(words[i+1], 10, 64))(t) * 4096
		}
	}
	return bytes
}

func TestElasticMemory(t *testing.T) {
	long(t)
	leavesNothing(t)
	// One after the other, since the node has memory for one.
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			p := runPod(t, inMode(mode), podLimit(3072*mib))
			app := p.startWorkload(t, limit(3072*mib))
			if size := p.zone(t).MemoryBytes; size > 260*mib {
				t.Errorf("an idle zone holds %d MiB", size/mib)
			}
			p.ask(t, "fill", 2560)
			// A snapshot's pause grows with this. PVH has its firmware's tables up there anyway.
			if span := p.addressSpace(t); mode == "pv" && (span < 2560*mib || span > 4096*mib) {
				t.Errorf("the zone's memory spans %d MiB, want it all below 4 GiB", span/mib)
			}
			// They would count as free, and a snapshot would wait in vain for the zone to give them back.
			equal(t, "the pages kept for devices", app.sh(t, "grep protection /proc/zoneinfo | grep -o '[0-9][0-9]*' | sort -u"), "0")
			equal(t, "the threads", p.ask(t, "threads", 3000), "3000")
			p.ask(t, "free")
			// The kernel keeps its tables for the peak, and Go some of the threads' stacks.
			p.awaitMemoryBelow(t, 600*mib)
			equal(t, "the container's state", app.status(t).GetState(), cri.ContainerState_CONTAINER_RUNNING)
		})
	}
}

func TestIdleZoneRestsAndWakes(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	var awake int64
	eventually(t, "the busy zone to give back what it has booted with", func() bool {
		p.ask(t, "spin", 200)
		awake = p.zone(t).MemoryBytes
		return awake < 200*mib
	})
	p.awaitMemoryBelow(t, awake-16*mib)
	sum := p.ask(t, "fill", 64)
	equal(t, "the heap that it has allocated on waking", p.ask(t, "sum"), sum)
}

func TestLimitsHoldAfterASnapshot(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	p.startWorkload(t, limit(96*mib))
	p.ask(t, "fill", 48)
	child := one(t, "fork", p.id)
	app := child.app(t)
	if used := app.stats(t).GetMemory().GetWorkingSetBytes().GetValue(); used < 48*mib || used > 72*mib {
		t.Errorf("a container with 48 MiB paged out is said to use %d MiB", used/mib)
	}
	// There is swap now, and it must not put off the kill.
	if resp, err := app.tryExec("sh", "-c", touch(128)); err == nil && resp.GetExitCode() == 0 {
		t.Error("a process has gone past the container's limit")
	}
	eventually(t, "the OOM kill to be reported", func() bool { return app.status(t).GetReason() == "OOMKilled" })
}

func TestZoneThatCannotGrowPagesUntilThatFails(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	p, app := runWorkload(t)
	sidecar := p.start(t, idle)
	p.awaitMemoryBelow(t, 200*mib)
	hogMemory(t, 16)
	sum := p.ask(t, "fill", 64)
	equal(t, "the heap, read once", p.ask(t, "sum"), sum)
	eventually(t, "the end of a workload that needs all of its heap all the time", func() bool {
		_, err := tryFetch("http://" + p.address(t) + "/sum/")
		return err != nil
	})
	equal(t, "the reason", app.wait(t).GetReason(), "OOMKilled")
	equal(t, "the sidecar", sidecar.sh(t, "echo alive"), "alive")
}
