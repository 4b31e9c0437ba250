// Package memory keeps a zone as large as its workload needs, and moves the
// workload's memory to a disk for a snapshot.
package memory

import (
	"os"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/guest/cgroup"
)

const mib = 1 << 20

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
}

func measure(workload cgroup.Group, frames *FrameSharing) usage {
	size, _ := os.ReadFile("/sys/bus/xen_memory/devices/xen_memory0/info/current_kb")
	u := usage{
		size:     kib(string(size)),
		workload: workload.Number("memory.current"),
		idle:     workload.Counter("memory.stat", "inactive_file"),
		borrowed: frames.Borrowed(),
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
func reserve(size uint64) uint64 { return 22*mib + size/16 }

// need is the memory that the zone uses, not counting idle cache.
func (u usage) need() uint64 { return minus(u.size, u.free+u.idle) }

// level is how much memory the workload may use in a zone of the given size, leaving a margin free.
func (u usage) level(size, margin uint64) uint64 {
	kernel := minus(u.size+u.borrowed, u.free+u.workload)
	return max(minus(min(size, u.size), kernel+margin), 4*mib) + u.borrowed
}

// fit returns a zone size that holds need and leaves the workload some room to grow.
func fit(need uint64) uint64 {
	size := need + 16*mib + need/16
	return (size + reserve(size+reserve(size)) + mib - 1) / mib * mib
}

// tight reports whether the workload is close to its level.
func (u usage) tight(size uint64) bool { return u.need()+reserve(size)+8*mib > size }

// grown is the size to request when the zone is tight. If again is set, the zone has just grown,
// and the step is larger because the workload is likely to keep allocating.
func (u usage) grown(size uint64, again bool) uint64 {
	if again {
		return max(fit(u.need()), (size+size/2)/mib*mib)
	}
	return max(fit(u.need()), size+32*mib)
}

// roomy reports whether the zone has enough to spare to be worth shrinking.
func (u usage) roomy(size uint64) bool { return size > fit(u.need())+24*mib+size/32 }
