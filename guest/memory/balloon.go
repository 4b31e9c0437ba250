package memory

import (
	"context"
	"errors"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	// tick is how often a zone looks for memory to give back, which it does
	// with what it finds unused twice in a row. The kernel says when to grow.
	tick = 8 * time.Second
	// retry is how soon a zone that was refused asks again.
	retry = 2 * time.Second
	// burst is how soon after one growth another counts as part of it.
	burst = 3 * time.Second
	// kernelMargin is what the workload may never touch.
	kernelMargin = 10 * mib
)

// Prepare sets up the kernel's reclaim.
func Prepare() error {
	return errors.Join(
		// The swap disk is for snapshots alone. A container at its limit is killed.
		os.WriteFile("/proc/sys/vm/swappiness", []byte("0"), 0),
		os.WriteFile("/proc/sys/vm/page-cluster", []byte("5"), 0),
		// Free pages that a CPU keeps to itself do not count as free.
		os.WriteFile("/proc/sys/vm/percpu_pagelist_high_fraction", []byte("256"), 0),
		// No device needs low addresses. The pages kept for one would count as free, yet
		// be refused to the workload and to the balloon: 8 MiB for each GiB of growth.
		os.WriteFile("/proc/sys/vm/lowmem_reserve_ratio", []byte("0 0"), 0),
		os.WriteFile("/proc/sys/vm/watermark_boost_factor", []byte("0"), 0),
		// It would wake an idle zone twice a second. Compaction on demand remains.
		ignoreAbsent(os.WriteFile("/proc/sys/vm/compaction_proactiveness", []byte("0"), 0)),
		// With the classic lists, "inactive" means what usage.idle needs it to.
		ignoreAbsent(os.WriteFile("/sys/kernel/mm/lru_gen/enabled", []byte("n"), 0)),
		// A child would have to page in 2 MiB for each byte that it touches.
		ignoreAbsent(os.WriteFile("/sys/kernel/mm/transparent_hugepage/enabled", []byte("madvise"), 0)),
	)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		return nil
	}
	return err
}

// Balloon decides what size the zone should be. The host decides what it gets.
// Meanwhile memory.high holds back a workload that allocates faster than the
// zone grows.
type Balloon struct {
	workload cgroup.Group
	frames   *FrameSharing

	mu    broadcast.Mutex
	grant *agent.Resources
	// wish is the size that the host has yet to answer for, or 0.
	wish          uint64
	granted, grew time.Time
	// roomySince is zero unless the zone has memory to spare.
	roomySince time.Time
}

// NewBalloon starts watching the workload, until ctx ends.
func NewBalloon(ctx context.Context, workload cgroup.Group, frames *FrameSharing, events *cgroup.Watcher) *Balloon {
	b := &Balloon{workload: workload, frames: frames}
	go func() {
		for seen := uint64(0); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			wait, cancel := context.WithTimeout(ctx, tick)
			_ = events.Await(wait, func() bool {
				before := seen
				seen = workload.Counter("memory.events.local", "high") + workload.Counter("memory.events.local", "max")
				return seen != before
			})
			cancel()
			if err := b.Refresh(); err != nil {
				log.Printf("adjust the workload's memory: %v", err)
			}
		}
	}()
	return b
}

// Refresh looks at the zone now.
func (b *Balloon) Refresh() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.adjust()
}

// Grant takes the host's word on what the pod has.
func (b *Balloon) Grant(r *agent.Resources) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if r.GetZoneBytes() > b.grant.GetZoneBytes() && b.wish != 0 {
		b.grew = now
	}
	b.grant, b.wish, b.granted, b.roomySince = r, 0, now, time.Time{}
	return b.adjust()
}

// adjust makes a wish if there is cause, and sets the workload's bounds. The
// caller holds mu.
func (b *Balloon) adjust() error {
	if b.grant == nil {
		return nil
	}
	defer b.mu.Notify()
	u, size := measure(b.workload, b.frames), b.grant.GetZoneBytes()
	if !u.roomy(size) || size <= b.grant.GetFloorBytes() {
		b.roomySince = time.Time{}
	} else if b.roomySince.IsZero() {
		b.roomySince = time.Now()
	}
	switch {
	case b.wish != 0:
	case u.tight(size) && (!b.grant.GetCapped() || time.Since(b.granted) >= retry):
		b.wish = u.grown(size, time.Since(b.grew) < burst)
	case !b.roomySince.IsZero() && time.Since(b.roomySince) >= tick:
		b.wish = max(fit(u.need()), b.grant.GetFloorBytes())
	}
	return b.bound(u)
}

func (b *Balloon) bound(u usage) error {
	size, high, limit := b.grant.GetZoneBytes(), uint64(0), b.grant.GetMemoryBytes()
	shrinking := b.wish != 0 && b.wish < size
	if shrinking {
		size = b.wish
	}
	if shrinking || !b.grant.GetCapped() {
		high = u.level(size, reserve(size))
	} else if b.frames.lent.Load() && u.free+u.idle > kernelMargin+4*mib {
		// A full zone can still borrow. The module moves memory.high along with that.
		high = u.level(size, kernelMargin)
	} else if level := max(u.level(size, kernelMargin), u.workload); limit == 0 || level < limit {
		// Held at memory.high, the workload would now wait for ever.
		limit = level
	}
	// Without memory.max to stop it, a borrower in a full zone would be swapped out for ever rather than killed.
	swap := "max"
	if b.frames.lent.Load() && b.grant.GetCapped() && u.tight(size) {
		swap = "0"
	}
	return errors.Join(b.workload.Set("memory.max", orMax(limit)), b.workload.Set("memory.high", orMax(high)), b.workload.Set("memory.swap.max", swap))
}

func orMax(n uint64) string {
	if n == 0 {
		return "max"
	}
	return strconv.FormatUint(n, 10)
}

// Wish waits until the zone wants another size.
func (b *Balloon) Wish(ctx context.Context) (*agent.MemoryWish, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.mu.Await(ctx, func() bool { return b.wish != 0 })
	return &agent.MemoryWish{FromBytes: b.grant.GetZoneBytes(), ToBytes: b.wish}, err
}

// ShrinkNow wishes for what the zone needs, without the usual delay.
func (b *Balloon) ShrinkNow() (*agent.MemoryWish, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.roomySince = time.Now().Add(-tick)
	err := b.adjust()
	return &agent.MemoryWish{FromBytes: b.grant.GetZoneBytes(), ToBytes: b.wish}, err
}

// Bounds returns the least size of a frozen zone, and the size for it to go on with.
func (b *Balloon) Bounds() (least, working uint64) {
	u := measure(b.workload, b.frames)
	used := minus(u.size, u.free)
	return used + kernelMargin, fit(used)
}

// AwaitRoom waits until the zone has room for more that is about to be used,
// and reports whether it will get it.
func (b *Balloon) AwaitRoom(ctx context.Context, more uint64) (room bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	_ = b.mu.Await(ctx, func() bool {
		u, size := measure(b.workload, b.frames), b.grant.GetZoneBytes()
		u.free = minus(u.free, more)
		if room = !u.tight(size); !room && b.wish == 0 && !b.grant.GetCapped() {
			b.wish = u.grown(size, time.Since(b.grew) < burst)
			b.mu.Notify()
		}
		return room || b.grant.GetCapped()
	})
	return room
}
