package memory

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
)

// maxWorkingSet bounds what a copy reads back without being asked.
const maxWorkingSet = 16 * mib

// Layer keeps a workload's anonymous memory on a swap disk. A snapshot of that
// disk is shared by all copies of the zone, and a page that has been read but
// not written keeps its place there, so the next snapshot need not write it.
//
// The host makes its calls one after another.
type Layer struct {
	Group   cgroup.Group
	Frames  *FrameSharing
	enabled bool
	// resident is what the workload had in memory before PageOut, and working
	// what it brought back between that and Seal.
	resident, working []span

	stopPrefetch func()
	prefetcher   sync.WaitGroup
}

// Enable starts swapping to a disk, unless the layer has one. With share, that
// is by way of Frames, if the kernel has the module.
func (l *Layer) Enable(disk string, share bool) error {
	if l.enabled {
		return nil
	}
	if share {
		if device, err := l.Frames.Load(disk, l.Group); err != nil {
			log.Printf("copies of this zone will share no frames: %v", err)
		} else {
			disk = device
		}
	}
	if err := swapOn(disk); err != nil {
		return fmt.Errorf("use %s for swap: %w", disk, err)
	}
	l.enabled = true
	return nil
}

// PageOut writes most of the running workload's memory to the swap disk.
// Frames must have been detached.
func (l *Layer) PageOut(ctx context.Context, room Room) error {
	l.cancelPrefetch()
	l.resident, l.working = residentSpans(l.Group), nil
	if err := l.giveBack(ctx, room); err != nil {
		return err
	}
	// What a busy workload keeps touching is left for Seal.
	return l.reclaim(ctx, 3)
}

// giveBack ends a loan of frames, with which the zone could not be saved. Each
// page passes through the zone's own memory, so it is done in pieces.
func (l *Layer) giveBack(ctx context.Context, room Room) (err error) {
	const piece = 8 * mib
	for err == nil && l.Frames.Borrowed() > 0 {
		room(ctx, piece) // Without any, the zone's reserve will do.
		_, err = l.Frames.command(giveBack, piece/pageSize)
		err = cmp.Or(err, l.reclaimSome(piece), ctx.Err())
	}
	return err
}

// Seal pages out the rest of a frozen workload, and drops all caches. It returns
// how much of what is on the disk can be shared.
func (l *Layer) Seal(ctx context.Context) (shareable uint64, err error) {
	l.working = residentSpans(l.Group)
	unix.Sync()
	if err := l.reclaim(ctx, 20); err != nil {
		return 0, err
	}
	if shareable, err = l.Frames.command(mark, 0); errors.Is(err, unix.EBUSY) {
		return 0, err
	} else if err != nil {
		log.Printf("copies of this snapshot will share no frames: %v", err)
	}
	debug.FreeOSMemory()
	return shareable, os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0)
}

// reclaimSome may fall short, as the kernel does while pages are being written.
func (l *Layer) reclaimSome(size uint64) error {
	if err := l.Group.Set("memory.reclaim", fmt.Sprintf("%d swappiness=200", size)); !errors.Is(err, unix.EAGAIN) {
		return err
	}
	return nil
}

// reclaim stops when a pass gains nothing. Locked pages stay where they are.
func (l *Layer) reclaim(ctx context.Context, passes int) error {
	pageable := func() uint64 {
		return l.Group.Counter("memory.stat", "active_anon") + l.Group.Counter("memory.stat", "inactive_anon")
	}
	for left, stalls := pageable(), 0; passes > 0 && left > 0 && stalls < 2; passes-- {
		// In pieces, so that a request can be given up.
		for asked := uint64(0); asked < left && ctx.Err() == nil; asked += 64 * mib {
			if err := l.reclaimSome(min(left-asked, 64*mib)); err != nil {
				return err
			}
		}
		if now := pageable(); now < left {
			left, stalls = now, 0
		} else {
			stalls++
			time.Sleep(50 * time.Millisecond)
		}
	}
	return ctx.Err()
}

func swapOn(path string) error {
	disk, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	// union swap_header of linux/swap.h: the version, the last page, the magic.
	header := make([]byte, pageSize)
	binary.NativeEndian.PutUint32(header[1024:], 1)
	binary.NativeEndian.PutUint32(header[1028:], uint32(size/pageSize-1))
	copy(header[pageSize-10:], "SWAPSPACE2")
	_, failure := disk.WriteAt(header, 0)
	if err := errors.Join(err, failure, disk.Sync(), disk.Close()); err != nil {
		return err
	}
	const discard, discardPages = 0x10000, 0x40000 // Freed slots go back to the node.
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_SWAPON, uintptr(unsafe.Pointer(name)), discard|discardPages, 0); errno != 0 {
		return errno
	}
	return nil
}

// Room waits until the zone can take that many more bytes, and reports whether it can.
type Room func(ctx context.Context, bytes uint64) bool

// PrefetchAll reads back, in the background, all that was in memory.
func (l *Layer) PrefetchAll(room Room) { l.prefetch(slices.Concat(l.working, l.resident), room) }

// PrefetchWorkingSet reads back only what was in use during the snapshot.
func (l *Layer) PrefetchWorkingSet(room Room) {
	var total uint64
	l.prefetch(slices.DeleteFunc(l.working, func(s span) bool {
		total += s.length
		return total > maxWorkingSet
	}), room)
}

func (l *Layer) prefetch(spans []span, room Room) {
	l.cancelPrefetch()
	l.resident, l.working = nil, nil
	ctx, cancel := context.WithCancel(context.Background())
	l.stopPrefetch = cancel
	l.prefetcher.Go(func() {
		const batch = 8 * mib
		var allowed uint64
		for _, s := range spans {
			if s.length > allowed {
				if allowed = batch; !room(ctx, batch) || ctx.Err() != nil {
					return
				}
			}
			allowed -= s.length
			s.willNeed()
		}
	})
}

func (l *Layer) cancelPrefetch() {
	if l.stopPrefetch != nil {
		l.stopPrefetch()
		l.prefetcher.Wait()
	}
}
