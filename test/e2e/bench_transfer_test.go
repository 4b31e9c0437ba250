package e2e

import (
	"fmt"
	"testing"
)

// loopbackMiB returns what dom0's loopback interface has carried during some work, in both directions.
func loopbackMiB(t testing.TB, work func()) float64 {
	carried := func() (bytes float64) {
		must(fmt.Sscan(readFile(t, "/sys/class/net/lo/statistics/rx_bytes"), &bytes))(t)
		return bytes
	}
	before := carried()
	work()
	return (carried() - before) / mib
}

// BenchmarkTransfer moves a sandbox twice through a registry in dom0. Another namespace stands for the
// other node: it shares no snapshot with the first, and like most nodes it has the image.
func BenchmarkTransfer(b *testing.B) {
	leavesNothing(b)
	const heap, elsewhere = 256, "elsewhere"
	repository := startRegistry(b) + "/agents"
	measure := func(what string, args ...string) (moved float64) {
		elapsed := seconds(func() { moved = loopbackMiB(b, func() { edera(b, args...) }) })
		report(b, "  "+what, moved, "MiB")
		report(b, "    its time", elapsed, "s")
		return moved
	}
	move := func(p *pod, tag string) (name string, pushed, pulled float64) {
		name = edera(b, "suspend", p.id)
		what := fmt.Sprintf("%s snapshot, heap of %d MiB: its remainder", tag, heap)
		report(b, what, remainderMiB(b, "default", name), "MiB")
		pushed = measure("push", "snapshot", "push", name, repository+":"+tag)
		before := storeUsed(b)
		pulled = measure("pull", "-n", elsewhere, "snapshot", "pull", repository+":"+tag, tag)
		b.Cleanup(func() { edera(b, "-n", elsewhere, "snapshot", "rm", tag) })
		report(b, "    its space in the store", float64(storeUsed(b)-before)/mib, "MiB")
		return name, pushed, pulled
	}

	p, _ := warm(b, heap)
	name, firstPush, firstPull := move(p, "first")
	// This removes the first snapshot from the sandbox's namespace.
	p = one(b, "resume", name)
	p.ask(b, "dirty") // Every hundredth page.
	sum := p.ask(b, "sum")
	name, secondPush, secondPull := move(p, "second")
	edera(b, "snapshot", "rm", name)
	report(b, "the second push, 1% changed, over the first", 100*secondPush/firstPush, "%")
	report(b, "the second pull over the first", 100*secondPull/firstPull, "%")
	if 5*secondPush > firstPush || 5*secondPull > firstPull {
		b.Error("a second transfer has moved more than a fifth of the first's bytes")
	}
	child := one(b, "-n", elsewhere, "restore", "second")
	equal(b, "the heap", child.ask(b, "sum"), sum)
	child.remove(b)
}
