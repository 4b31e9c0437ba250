package e2e

import (
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestKeptOnANodeWithoutMemory(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	p, _ := runWorkload(t)
	name := p.config.GetMetadata().GetName()
	sum := p.ask(t, "fill", 300)
	sample := p.ask(t, "sum", 8)
	saved := edera(t, "suspend", p.id)
	t.Cleanup(func() { _ = tryEdera("snapshot", "rm", saved) })

	release := hogMemory(t, 220)
	fails(t, tryEdera("resume", name), "not enough memory", "to resume")
	equal(t, "the snapshot after the refusal", snapshots(t)[saved].Name, saved)

	// A child needs no room for its heap.
	child := one(t, "restore", saved)
	equal(t, "a child's heap", child.ask(t, "sum", 8), sample)
	child.remove(t)
	release()

	// The memory is taken just after the resume.
	p = one(t, "resume", name)
	app := p.app(t)
	release = hogMemory(t, 16)
	equal(t, "the heap", p.ask(t, "sum"), sum)
	equal(t, "the answer to a write", p.ask(t, "dirty", 1000), "done")
	sample = p.ask(t, "sum", 8)
	if size := p.zone(t).MemoryBytes; size > 300*mib {
		t.Errorf("the zone has %d MiB, so it has not had to page", size/mib)
	}
	equal(t, "the container's state", app.status(t).GetState(), cri.ContainerState_CONTAINER_RUNNING)

	// A zone that is paging can be saved again.
	edera(t, "suspend", p.id)
	release()
	p = one(t, "resume", name)
	equal(t, "the heap after another suspend", p.ask(t, "sum", 8), sample)
}

func TestKeptNoMoreThanItsLimit(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	fewerTicks(t)
	// One after the other, since each takes all of the node's memory.
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			parent := runPod(t, inMode(mode))
			parent.startWorkload(t, limit(128*mib))
			parent.ask(t, "fill", 80)
			child := one(t, "fork", parent.id)
			app := child.app(t)
			parent.ask(t, "dirty", 1)
			sum := parent.ask(t, "sum")
			hogMemory(t, 16)
			child.ask(t, "dirty", 1)
			equal(t, "the heap that the child has rewritten", child.ask(t, "sum"), sum)

			_, err := tryFetch("http://" + child.address(t) + "/fill/512")
			fails(t, err)
			equal(t, "the end of a child that outgrows its limit", app.wait(t).GetReason(), "OOMKilled")
		})
	}
}
