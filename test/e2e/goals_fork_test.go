package e2e

import (
	"fmt"
	"testing"
)

func (s *samples) fork(b *testing.B) {
	const heap, count = 1024, 10
	parent, _ := warm(b, heap)
	plain := newPlainGuest(b, parent.zone(b).MemoryBytes/mib, heap)
	plain.create(b)
	edera(b, "snapshot", "rm", parent.snapshot(b))
	for range *rounds {
		s.time(repeatPause, "xl", func() { plain.save(b) })

		// It has all of its heap back, as the plain guest has.
		parent.ask(b, "sum")
		parent.ask(b, "dirty")
		var (
			name  string
			pause float64
		)
		s.time("Parts of a fork", "the snapshot", func() { name, pause = parent.timedSnapshot(b) })
		s.add(repeatPause, "zone", pause, "s")
		s.phases(b, "Parts of the pause", parent, "pause")
		parent.ask(b, "sum")

		var (
			child *pod
			alone float64
		)
		s.time(firstCommand, "zone", func() {
			alone = s.time(eachChild, "alone", func() { child = one(b, "restore", name) })
			s.time("Parts of a fork", "the first command", func() { child.app(b).sh(b, "true") })
		})
		s.phases(b, "Parts of a fork", child, "phases")
		child.discard(b)

		var children []*pod
		before := hostMiB(b)
		all := seconds(func() { children = adopt(b, edera(b, "restore", name, "--count", fmt.Sprint(count))) })
		s.add(eachChild, "each further", (all-alone)/(count-1), "s")
		rest()
		s.add(idleMemory, "child", (hostMiB(b)-before)/count, "MiB")
		for _, child := range children {
			child.remove(b)
		}
		edera(b, "snapshot", "rm", name)
		settle()

		s.time(firstCommand, "xl", func() { plain.restore(b) })
	}
}
