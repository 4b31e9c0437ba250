package e2e

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
)

func remainderMiB(b *testing.B, namespace, snapshot string) float64 {
	var manifest struct {
		Zone struct{ RemainderBytes int64 }
	}
	check(b, json.Unmarshal([]byte(edera(b, "-n", namespace, "snapshot", "inspect", snapshot)), &manifest))
	return float64(manifest.Zone.RemainderBytes) / mib
}

// snapshot measures a first and a repeated snapshot of a large heap, beside xl's save of the same.
func (s *samples) snapshot(b *testing.B) {
	const heap = 1024
	var plain plainGuest
	for round := range *longRounds {
		parent, _ := warm(b, heap)
		if round == 0 {
			plain = newPlainGuest(b, parent.zone(b).MemoryBytes/mib, heap)
			plain.create(b)
		}
		s.time(largeSnapshot, "xl save", func() { plain.save(b) })
		read := func() { parent.ask(b, "sum") }
		usual := seconds(read)
		for _, which := range []string{"first", "again"} {
			var name string
			var pause float64
			s.time(largeSnapshot, which, func() { name, pause = parent.timedSnapshot(b) })
			s.add(largeSnapshot, "until back to speed, "+which, seconds(read)-usual, "s")
			s.add(largeSnapshot, "the pause, "+which, pause, "s")
			s.add(remainder, "a pod with a heap of 1 GiB, "+which, remainderMiB(b, "default", name), "MiB")
			edera(b, "snapshot", "rm", name)
			parent.ask(b, "dirty")
		}
		s.phases(b, "Parts of a repeated snapshot", parent, "pause")
		parent.discard(b)
		s.time(largeSnapshot, "xl restore", func() { plain.restore(b) })
	}
}

// reader measures what a PV child holds once the heap that it has read has become cold.
func (s *samples) reader(b *testing.B) {
	const heap, count = 384, 3
	parent, sum := warm(b, heap)
	name := edera(b, "suspend", parent.id)
	defer edera(b, "snapshot", "rm", name)
	// This fills dom0's cache with the snapshot, which all children have in common.
	one(b, "restore", name).discard(b)
	for range *longRounds {
		before := hostMiB(b)
		children := adopt(b, edera(b, "restore", name, "--count", fmt.Sprint(count)))
		for _, child := range children {
			s.time("A child's first read of 384 MiB", "PV", func() { equal(b, "the heap", child.ask(b, "sum"), sum) })
		}
		time.Sleep(time.Minute)
		s.add(idleMemory, "child that has read its heap", (hostMiB(b)-before)/count, "MiB")
		for _, child := range children {
			child.discard(b)
		}
	}
}

// frames measures PVH children with shared frames, and without.
func (s *samples) frames(b *testing.B) {
	const heap = 128
	fewerTicks(b)
	parent, _ := runWorkload(b, inMode("pvh"), podLimit(benchLimit))
	sum := parent.ask(b, "fill", heap)
	name := edera(b, "suspend", parent.id)
	defer edera(b, "snapshot", "rm", name)
	measure := func(subject string) *pod {
		var child *pod
		s.time(pvhStart, subject, func() { child = one(b, "restore", name) })
		s.time(pvhRead, subject, func() { equal(b, "the heap", child.ask(b, "sum"), sum) })
		return child
	}
	for range *longRounds {
		b.Run("shared", func(b *testing.B) {
			first := measure("shared, with a new keeper")
			measure("shared").discard(b)
			first.discard(b)
		})
		b.Run("alone", func(b *testing.B) {
			reconfigure(b, "sharing", "enabled = false")
			measure("not shared").discard(b)
		})
	}
}
