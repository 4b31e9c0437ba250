// Package memory keeps a zone as large as its workload needs, and moves the
// workload's memory to a disk for a snapshot, or when the node is short of memory.
package memory

import (
	"os"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/guest/cgroup"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	mib = 1 << 20
	// kernelMargin is the memory that is always kept for the kernel.
	kernelMargin = 10 * mib
	// frozenMargin is enough while the workload is frozen, since the kernel then has a swap disk too.
	frozenMargin = 4 * mib
	// overshoot is how far a workload may get beyond memory.high in a zone that cannot grow.
	overshoot = 4 * mib
	// pagingSlack is how much more than its snapshot had a workload may keep on the swap disk. It
	// is for the commands that are run in a restored zone.
	pagingSlack = 16 * mib
	// thrashRounds is how often a starved workload may read all of its memory back before paging
	// counts as having failed.
	thrashRounds = 4
)

// usage is the zone's memory at one moment, in bytes.
type usage struct {
	// size is what the zone holds of Xen's memory.
	size uint64
	// free leaves out the kernel's watermark, which rises as the zone grows.
	free uint64
	// idle is the workload's page cache that has been used only once.
	idle     uint64
	workload uint64
	// borrowed is the part of workload that is in a keeper's frames, and so not in size.
	borrowed uint64
	// borrowing is set if the workload can borrow more frames.
	borrowing bool
	// paged is the workload's memory that is only on the swap disk.
	paged uint64
	// refaulted is how much the workload has ever read back from there.
	refaulted uint64
	// margins are those that the zone keeps now.
	margins
}

// margins say how much free memory a zone keeps.
type margins struct {
	// kept, with a sixteenth of the zone, is the reserve.
	kept uint64
	// A zone is sized to leave its workload room, and grows if less than least of that is left.
	room, least uint64
	// surplus, with 1/32 of the zone, is how much more it may have before it shrinks.
	surplus uint64
}

var (
	awake = margins{kept: 22 * mib, room: 16 * mib, least: 8 * mib, surplus: 24 * mib}
	// resting is for a workload that has done next to nothing for a while. If it wakes and
	// allocates, it waits for one growth.
	resting = margins{kept: kernelMargin, room: 4 * mib, least: mib, surplus: 2 * mib}
)

func measure(workload cgroup.Group, frames *FrameSharing) usage {
	size, _ := os.ReadFile("/sys/bus/xen_memory/devices/xen_memory0/info/current_kb")
	u := usage{
		size:      kib(string(size)),
		workload:  workload.Number("memory.current"),
		idle:      workload.Counter("memory.stat", "inactive_file"),
		borrowed:  frames.Borrowed(),
		borrowing: frames.attached.Load(),
		margins:   awake,
	}
	if swapped := workload.Number("memory.swap.current"); swapped > 0 {
		u.paged = minus(swapped, workload.Counter("memory.stat", "swapcached"))
		u.refaulted = workload.Counter("memory.stat", "workingset_refault_anon") * pageSize
	}
	meminfo, _ := os.ReadFile("/proc/meminfo")
	watermark, _ := os.ReadFile("/proc/sys/vm/min_free_kbytes")
	for line := range strings.Lines(string(meminfo)) {
		if value, ok := strings.CutPrefix(line, "MemFree:"); ok {
			u.free = minus(kib(value), kib(string(watermark)))
		}
	}
	return u
}

func kib(text string) uint64 {
	n, _ := strconv.ParseUint(strings.Trim(text, " kB\n"), 10, 64)
	return n << 10
}

func minus(a, b uint64) uint64 { return a - min(a, b) }

// reserve is the memory that is kept from the workload while the zone can grow. It covers the
// kernel's tables for the next growth, and the amount by which a fast allocator overshoots
// memory.high.
func (m margins) reserve(size uint64) uint64 { return m.kept + size/16 }

func (u usage) with(m margins) usage {
	u.margins = m
	return u
}

// need is the memory that the zone uses, not counting idle cache.
func (u usage) need() uint64 { return minus(u.size, u.free+u.idle) }

// level is how much memory the workload may use in a zone of the given size, leaving a margin free.
func (u usage) level(size, margin uint64) uint64 {
	kernel := minus(u.size+u.borrowed, u.free+u.workload)
	return max(minus(min(size, u.size), kernel+margin), 4*mib) + u.borrowed
}

// fit returns a zone size that holds need and leaves the workload some room to grow.
func (m margins) fit(need uint64) uint64 {
	size := need + m.room + need/16
	return (size + m.reserve(size+m.reserve(size)) + mib - 1) / mib * mib
}

// tight reports whether the workload is close to its level.
func (u usage) tight(size uint64) bool { return u.need()+u.reserve(size)+u.least > size }

// grown is the size to request when the zone is tight. If again is set, the zone has just grown,
// and the step is larger because the workload is likely to keep allocating.
func (u usage) grown(size uint64, again bool) uint64 {
	if again {
		return max(awake.fit(u.need()), (size+size/2)/mib*mib)
	}
	return max(awake.fit(u.need()), size+32*mib)
}

// roomy reports whether the zone has enough to spare to be worth shrinking.
func (u usage) roomy(size uint64) bool { return size > u.fit(u.need())+u.surplus+size/32 }

// thrashing reports whether paging has failed for a workload that had read back since when it began.
func (u usage) thrashing(since uint64) bool {
	return minus(u.refaulted, since) > thrashRounds*(u.workload+u.paged)
}

// bounds are the settings that keep the workload within the zone.
type bounds struct {
	// The workload is throttled above high, and killed above limit. 0 means no bound.
	high, limit uint64
	// paging lets the kernel swap to meet the bounds.
	paging bool
	// noSwap keeps the kernel from swapping even if the whole zone is out of memory.
	noSwap bool
}

// bounds returns the bounds for a zone with the resources r. requested is the size in its open resize
// request, and saved is how much its latest snapshot has put on the swap disk. Either may be 0.
func (u usage) bounds(r *agent.Resources, requested, saved uint64) bounds {
	size := r.GetZoneBytes()
	b := bounds{limit: r.GetMemoryBytes()}
	shrinking := requested != 0 && requested < size
	if shrinking {
		size = requested
	}
	readingBack := saved > 0 && u.paged <= saved+pagingSlack
	b.paging = r.GetStarved() && (readingBack || u.paged < r.GetSwapBytes())
	// In a full zone, a workload that borrows frames has no memory.max to stop it. If it could
	// swap, it would be swapped out for ever rather than killed.
	b.noSwap = u.borrowing && r.GetCapped() && u.tight(size) && !b.paging
	switch {
	case shrinking || !r.GetCapped():
		// The reserve gives way to the request, so that no wait for growth begins below that.
		requested := min(r.GetRequestBytes(), u.level(size, kernelMargin+overshoot))
		b.high = max(u.level(size, u.reserve(size)), requested)
	case b.paging:
		// Unlike memory.max, memory.high does not kill when the swap disk is slow.
		b.high = u.level(size, kernelMargin+overshoot)
	case u.borrowing && u.free+u.idle > kernelMargin+overshoot:
		// A full zone can still borrow frames. The module raises memory.high as it does so.
		b.high = u.level(size, kernelMargin)
	default:
		// The zone cannot grow, so a workload that was throttled at memory.high would wait for ever.
		level := max(u.level(size, kernelMargin), u.workload)
		if b.limit == 0 || level < b.limit {
			b.limit = level
		}
	}
	return b
}
