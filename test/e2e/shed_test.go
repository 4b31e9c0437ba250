package e2e

import (
	"testing"
)

func TestChildShedsWhatItHasOnlyRead(t *testing.T) {
	long(t)
	leavesNothing(t)
	const heap = 128
	parent, _ := runWorkload(t, podLimit(512*mib))
	sum := parent.ask(t, "fill", heap)
	name := parent.snapshot(t)
	parent.remove(t)

	child := one(t, "restore", name)
	idle := child.zone(t).MemoryBytes
	equal(t, "the heap", child.ask(t, "sum"), sum)
	child.ask(t, "dirty")
	changed := child.ask(t, "sum")
	if size := child.zone(t).MemoryBytes; size < idle+heap*mib/2 {
		t.Fatalf("the child has read its heap, and grown only from %d to %d bytes", idle, size)
	}
	eventually(t, "the child to shrink", func() bool { return child.zone(t).MemoryBytes < idle+48*mib })
	equal(t, "the heap with the child's changes", child.ask(t, "sum"), changed)
}
