package e2e

import "testing"

// A keeper's tables grow with its heap, and most with the tuned kernel.
func TestKeeperOfALargeHeap(t *testing.T) {
	long(t)
	leavesNothing(t)
	fewerTicks(t)
	const heap, sampled = 1536, 64
	parent, _ := runWorkload(t, inMode("pvh"))
	parent.ask(t, "fill", heap)
	sample := parent.ask(t, "sum", sampled)
	name := edera(t, "suspend", parent.id)
	defer edera(t, "snapshot", "rm", name)

	child := one(t, "restore", name)
	equal(t, "the number of keepers", len(keepers(t)), 1)
	equal(t, "a part of the heap", child.ask(t, "sum", sampled), sample)
	child.sharesAtLeast(t, sampled)
}
