package xen

import (
	"fmt"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// libxc's work on a domain grows with the highest frame that the domain names, however few
// frames it has. A guest's kernel, or a stream, chooses that number.

// bounds limit the helper program in which libxc saves or restores one domain.
type bounds struct {
	// frames is above the number of every frame of an honest guest.
	frames uint64
	// memory is what the helper may allocate, and file what it may write.
	memory, file quantity.Bytes
	// time is how long it may take. If it waits for its stream, only its CPU time counts.
	time  time.Duration
	waits bool
}

// boundsFor returns the bounds for a domain that has size now and has had peak, on a host of the given size.
func boundsFor(size, peak, host quantity.Bytes) bounds {
	const (
		// gaps allows for the holes in a PC's address space.
		gaps = 8 * quantity.GiB
		// larger allows for a guest that has grown on a larger host.
		larger = 24 * quantity.GiB
		// The helper's tables take this much for each frame, and a stream that much.
		tableBytes, streamBytes = 16, 9
		// fixed is for the helper's buffers, and for the records of a stream that hold no pages.
		fixed = 48 * quantity.MiB
		// slowestDisk is how much a save may take a second for.
		slowestDisk = 2 * quantity.MiB
	)
	// Linux keeps 1/64 of its peak for tables, so a small guest cannot have been very large.
	span := min(2*max(size, peak), 96*size, 2*host+larger) + gaps
	frames := span / hypervisor.PageSize
	return bounds{
		frames: uint64(frames),
		memory: fixed + frames*tableBytes,
		file:   size + fixed/4 + frames*streamBytes,
		time:   2*time.Minute + time.Duration(size/slowestDisk)*time.Second,
	}
}

// terms returns the bounds as helper.c reads them. lastFrame is the host's.
func (b bounds) terms(lastFrame uint64) string {
	// The helper also maps its libraries, a batch of the guest's pages and, for PV, Xen's table of all frames.
	addresses := b.memory + 64*quantity.MiB + quantity.Bytes(lastFrame)*8
	clock := "wall"
	if b.waits {
		clock = "cpu"
	}
	return fmt.Sprintf("%d %d %d %.0f %s", b.memory, addresses, b.file, b.time.Seconds(), clock)
}
