package e2e

import (
	"slices"
	"strconv"
	"strings"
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

// vmstat returns a counter of the zone's kernel.
func (p *pod) vmstat(t testing.TB, name string) int {
	words := strings.Fields(p.ask(t, "read", "proc/vmstat"))
	return must(strconv.Atoi(words[slices.Index(words, name)+1]))(t)
}

func TestChildReadsAheadOnlyOfAScan(t *testing.T) {
	long(t)
	leavesNothing(t)
	const heap, pages = 64, 64 * mib / 4096
	parent, _ := runWorkload(t)
	parent.ask(t, "fill", heap)
	child := one(t, "fork", parent.id)
	equal(t, "the module that maps ahead", child.ask(t, "read", "sys/module/edera_swapin/initstate"), "live")

	read := child.vmstat(t, "pswpin")
	child.ask(t, "dirty")
	if read = child.vmstat(t, "pswpin") - read; read > pages/8 {
		t.Errorf("to write one page in a hundred, the child has read %d of %d", read, pages)
	}
	parent.ask(t, "dirty")
	waits := child.vmstat(t, "pgmajfault")
	equal(t, "the heap", child.ask(t, "sum"), parent.ask(t, "sum"))
	if waits = child.vmstat(t, "pgmajfault") - waits; waits > pages/16 {
		t.Errorf("a scan of %d pages has waited for the disk %d times", pages, waits)
	}
}
