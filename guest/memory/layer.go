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
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/module"
)

// Layer keeps a workload's anonymous memory on a swap disk. A snapshot of that
// disk is shared by all copies of the zone, and a page that has been read but
// not written keeps its place there, so the next snapshot need not write it.
//
// The host makes its calls one after another.
type Layer struct {
	Group   cgroup.Group
	Frames  *FrameSharing
	Balloon *Balloon
	enabled bool
	// resident is what the workload had in memory before PageOut. working is what the workload read
	// back between PageOut and Seal.
	resident, working []span

	// restored is set in a zone that has been restored from a snapshot.
	restored bool
	// tending prefetches and sheds pages between snapshots, until stopTending is called.
	tending     sync.WaitGroup
	stopTending func()
}

// Enable starts swapping to a disk, unless the layer already has one. If share is set and the
// kernel has the module, the swapping goes through Frames.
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
	if err := module.Load(swapInModule, ""); err != nil {
		log.Printf("pages will come back from the swap disk one by one: %v", err)
	}
	return nil
}

// PageOut writes most of the running workload's memory to the swap disk.
// Frames must have been detached.
func (l *Layer) PageOut(ctx context.Context) error {
	l.rest()
	l.resident = residentSpans(l.Group)
	l.working = nil
	if err := l.giveBack(ctx); err != nil {
		return err
	}
	pageOutInitramfs()
	// This is quicker than reclaim, which finds each page's owner and gives it a second chance.
	// It also keeps neighbours together on the disk, so they come back in large reads.
	for _, s := range l.resident {
		if ctx.Err() == nil {
			s.pageOut()
		}
	}
	// What a busy workload keeps touching is left for Seal.
	if err := l.drain(ctx, 3); err != nil {
		return err
	}
	return forgetInitramfs(l.Group)
}

// giveBack returns all borrowed frames to the keeper, because a zone that maps them cannot be
// saved. Each page passes through the zone's own memory, so the work is done in pieces.
func (l *Layer) giveBack(ctx context.Context) (err error) {
	const piece = 8 * mib
	for err == nil && l.Frames.Borrowed() > 0 {
		l.Balloon.AwaitRoom(ctx, piece) // If there is no room, the zone's reserve is enough for one piece.
		_, commandErr := l.Frames.command(giveBack, piece/pageSize)
		reclaimErr := reclaim(l.Group, piece, anonymousFirst)
		err = cmp.Or(commandErr, reclaimErr, ctx.Err())
	}
	return err
}

// Seal pages out the rest of a frozen workload, and drops all caches. It returns
// how much of what is on the disk can be shared.
func (l *Layer) Seal(ctx context.Context) (shareable uint64, err error) {
	l.working = residentSpans(l.Group)
	unix.Sync()
	if err := l.drain(ctx, 20); err != nil {
		return 0, err
	}
	shareable, err = l.Frames.command(mark, 0)
	if errors.Is(err, unix.EBUSY) {
		return 0, err
	}
	if err != nil {
		log.Printf("copies of this snapshot will share no frames: %v", err)
	}
	debug.FreeOSMemory()
	return shareable, os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0)
}

// These say how the kernel chooses between anonymous memory and the page cache.
const (
	evenly         = 100
	anonymousFirst = 200
)

// reclaim asks the kernel to take size bytes from a group. It is not an error if the kernel takes
// less, which happens while pages are being written.
func reclaim(group cgroup.Group, size uint64, swappiness int) error {
	err := group.Set("memory.reclaim", fmt.Sprintf("%d swappiness=%d", size, swappiness))
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

// drain pages out the workload's anonymous memory in at most the given number of passes. It stops
// early when two passes in a row gain nothing. Locked pages stay in memory.
func (l *Layer) drain(ctx context.Context, passes int) error {
	pageable := func() uint64 {
		return l.Group.Counter("memory.stat", "active_anon") + l.Group.Counter("memory.stat", "inactive_anon")
	}
	left := pageable()
	stalls := 0
	for ; passes > 0 && left > 0 && stalls < 2; passes-- {
		// Reclaim in pieces, so that the caller can cancel between them.
		for asked := uint64(0); asked < left && ctx.Err() == nil; asked += 64 * mib {
			if err := reclaim(l.Group, min(left-asked, 64*mib), anonymousFirst); err != nil {
				return err
			}
		}
		if now := pageable(); now < left {
			left = now
			stalls = 0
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
	size, seekErr := disk.Seek(0, io.SeekEnd)
	// The header is union swap_header of linux/swap.h: the version, the last page and the magic string.
	header := make([]byte, pageSize)
	binary.NativeEndian.PutUint32(header[1024:], 1)
	binary.NativeEndian.PutUint32(header[1028:], uint32(size/pageSize-1))
	copy(header[pageSize-10:], "SWAPSPACE2")
	_, writeErr := disk.WriteAt(header, 0)
	syncErr := disk.Sync()
	closeErr := disk.Close()
	if err := errors.Join(seekErr, writeErr, syncErr, closeErr); err != nil {
		return err
	}
	const discard, discardPages = 0x10000, 0x40000 // Freed slots go back to the node.
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_SWAPON, uintptr(unsafe.Pointer(name)), discard|discardPages, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
