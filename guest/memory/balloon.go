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
	// tick is how often a zone looks for memory to give back. It gives back memory that it finds
	// unused twice in a row. Growth does not wait for a tick, because the kernel reports the need.
	tick = 8 * time.Second
	// retry is how soon a zone that was refused asks again.
	retry = 2 * time.Second
	// burst is the time within which a second growth counts as part of the first.
	burst = 3 * time.Second
)

// Prepare configures the kernel's memory reclaim. It attempts every setting, and reports all
// failures.
func Prepare() error {
	return errors.Join(
		setPaging(false),
		// Neighbours in memory are neighbours on the swap disk, so Linux may read ahead by their place
		// there. That way it reads up to 1 MiB at a time, where by address it would stop at 128 KiB.
		os.WriteFile("/sys/kernel/mm/swap/vma_ra_enabled", []byte("false"), 0),
		os.WriteFile("/proc/sys/vm/page-cluster", []byte("8"), 0),
		// Free pages that a CPU keeps to itself do not count as free.
		os.WriteFile("/proc/sys/vm/percpu_pagelist_high_fraction", []byte("256"), 0),
		// No device needs low addresses. The pages kept for one would count as free, yet
		// be refused to the workload and to the balloon: 8 MiB for each GiB of growth.
		os.WriteFile("/proc/sys/vm/lowmem_reserve_ratio", []byte("0 0"), 0),
		os.WriteFile("/proc/sys/vm/watermark_boost_factor", []byte("0"), 0),
		// Proactive compaction would wake an idle zone twice a second. Compaction on demand
		// remains.
		ignoreAbsent(os.WriteFile("/proc/sys/vm/compaction_proactiveness", []byte("0"), 0)),
		// usage.idle relies on the meaning that "inactive" has with the classic LRU lists.
		ignoreAbsent(os.WriteFile("/sys/kernel/mm/lru_gen/enabled", []byte("n"), 0)),
		// With huge pages, a child would have to page in 2 MiB for each byte that it touches.
		ignoreAbsent(os.WriteFile("/sys/kernel/mm/transparent_hugepage/enabled", []byte("madvise"), 0)),
	)
}

// ShowLimit sets what the workload sees as the machine's memory. guest/frames/limit.c describes it.
// The initramfs of a kernel that the admin has added may lack that module.
func ShowLimit(bytes uint64) error {
	pages := strconv.FormatUint(bytes/pageSize, 10)
	return ignoreAbsent(os.WriteFile("/sys/module/edera_limit/parameters/pages", []byte(pages), 0))
}

// setPaging sets whether the kernel may swap by itself. While it may not, only the host has the swap
// disk used, and a container at its limit is killed.
func setPaging(on bool) error {
	swappiness := "0"
	if on {
		swappiness = "60"
	}
	return os.WriteFile("/proc/sys/vm/swappiness", []byte(swappiness), 0)
}

func ignoreAbsent(err error) error {
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		return nil
	}
	return err
}

// Balloon decides what size the zone should be, and makes resize requests. The host decides what
// size the zone gets. In the meantime, memory.high throttles a workload that allocates faster than
// the zone grows.
type Balloon struct {
	workload cgroup.Group
	frames   *FrameSharing

	mu broadcast.Mutex
	// resources is what the host last said that the pod has.
	resources *agent.Resources
	// requested is the size in the resize request that the host has yet to answer, or 0.
	requested uint64
	// answeredAt is when the host last set the resources.
	answeredAt time.Time
	// grewAt is when the host last enlarged the zone in answer to a request.
	grewAt time.Time
	// roomySince is zero unless the zone has memory to spare.
	roomySince time.Time
	// saved is how much of the workload the latest snapshot has put on the swap disk.
	saved uint64
	// paging is the latest argument of setPaging.
	paging bool
	// refaultedBefore is usage.refaulted from before the kernel was let page.
	refaultedBefore uint64
	// latest is what adjust has last measured.
	latest   usage
	activity activity
	// rests is set while the zone keeps the margins of a resting one.
	rests bool
}

// NewBalloon starts watching the workload, until ctx ends.
func NewBalloon(ctx context.Context, workload cgroup.Group, frames *FrameSharing, events *cgroup.Watcher) *Balloon {
	b := &Balloon{workload: workload, frames: frames}
	go func() {
		for seen := uint64(0); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			wait, cancel := context.WithTimeout(ctx, tick)
			_ = events.Await(wait, func() bool {
				before := seen
				seen = workload.Counter("memory.events.local", "high")
				seen += workload.Counter("memory.events.local", "max")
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

// Refresh measures the zone's memory now, and adjusts the resize request and the workload's bounds.
func (b *Balloon) Refresh() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.adjust()
}

// Wake says that the workload is about to run. A zone that rests then asks to grow.
func (b *Balloon) Wake() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.activity = activity{}
	if !b.rests {
		return
	}
	if err := b.adjust(); err != nil {
		log.Printf("wake the zone: %v", err)
	}
}

// SetResources records what the host has given the pod, which answers any open resize request.
func (b *Balloon) SetResources(r *agent.Resources) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if r.GetZoneBytes() > b.resources.GetZoneBytes() && b.requested != 0 {
		b.grewAt = now
	}
	if b.requested == 0 {
		b.activity = activity{} // The pod is changing, and a new container or disk needs room.
	}
	b.resources = r
	b.requested = 0
	b.answeredAt = now
	b.roomySince = time.Time{}
	return b.adjust()
}

// adjust makes a resize request if the zone is too small or too large, and sets the workload's
// bounds. The caller holds mu.
func (b *Balloon) adjust() error {
	if b.resources == nil {
		return nil
	}
	defer b.mu.Notify()
	u := measure(b.workload, b.frames)
	b.latest = u
	size := b.resources.GetZoneBytes()
	used := time.Duration(b.workload.Counter("cpu.stat", "usage_usec")) * time.Microsecond
	b.activity.sample(time.Now(), used)
	if u.with(resting).tight(size) {
		b.activity = activity{}
	}
	if b.activity.quiet() {
		u = u.with(resting)
	}
	if !u.roomy(size) || size <= b.resources.GetFloorBytes() {
		b.roomySince = time.Time{}
	} else if b.roomySince.IsZero() {
		b.roomySince = time.Now()
	}
	switch {
	case b.requested != 0:
	case u.tight(size) && (!b.resources.GetCapped() || time.Since(b.answeredAt) >= retry):
		b.requested = u.grown(size, time.Since(b.grewAt) < burst)
	case !b.roomySince.IsZero() && time.Since(b.roomySince) >= tick:
		b.requested = max(u.fit(u.need()), b.resources.GetFloorBytes())
	}
	// A zone that wakes keeps the smaller reserve until it has grown. The larger one would have to be
	// taken from the workload.
	b.rests = b.activity.quiet() || b.rests && b.requested > size
	if b.rests {
		u = u.with(resting)
	}
	return b.bound(u)
}

// bound applies the workload's bounds. The caller holds mu.
func (b *Balloon) bound(u usage) error {
	want := u.bounds(b.resources, b.requested, b.saved)
	swap := "max"
	if want.noSwap {
		swap = "0"
	}
	// Every file is written, even if an earlier write fails. Paging comes first, so that the
	// kernel can meet the other bounds.
	var pagingErr error
	if want.paging != b.paging {
		b.paging = want.paging
		b.refaultedBefore = u.refaulted
		pagingErr = setPaging(want.paging)
	}
	swapErr := b.workload.Set("memory.swap.max", swap)
	limitErr := b.workload.Set("memory.max", orMax(want.limit))
	highErr := b.workload.Set("memory.high", orMax(want.high))
	return errors.Join(pagingErr, swapErr, limitErr, highErr)
}

// AllowPaging notes how much of the workload is on the swap disk now. A zone shrinks for a snapshot,
// and Xen may have no memory when it wants to grow again. It may then keep that much on the disk.
func (b *Balloon) AllowPaging() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.saved = b.workload.Number("memory.swap.current")
}

func orMax(n uint64) string {
	if n == 0 {
		return "max"
	}
	return strconv.FormatUint(n, 10)
}

// AwaitResizeRequest waits until the zone needs a different size, and returns the request.
func (b *Balloon) AwaitResizeRequest(ctx context.Context) (*agent.MemoryWish, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.mu.Await(ctx, func() bool { return b.requested != 0 })
	return b.wish(), err
}

// wish returns the open resize request. The caller holds mu.
func (b *Balloon) wish() *agent.MemoryWish {
	return &agent.MemoryWish{
		FromBytes:  b.resources.GetZoneBytes(),
		ToBytes:    b.requested,
		PagedBytes: b.latest.paged,
		Thrashing:  b.paging && b.latest.thrashing(b.refaultedBefore),
	}
}

// ShrinkNow makes a resize request for the size that the zone needs, without the usual delay.
func (b *Balloon) ShrinkNow() (*agent.MemoryWish, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.roomySince = time.Now().Add(-tick)
	err := b.adjust()
	return b.wish(), err
}

// Bounds returns the smallest size that a frozen zone can have, and the size that it needs to run
// again.
func (b *Balloon) Bounds() (least, working uint64) {
	u := measure(b.workload, b.frames)
	used := minus(u.size, u.free)
	return used + frozenMargin, awake.fit(used)
}

// aboveRequest returns how much of its memory the zone could give back without taking from what the
// workload has requested.
func (b *Balloon) aboveRequest() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.resources
	return min(minus(b.workload.Number("memory.current"), r.GetRequestBytes()), minus(r.GetZoneBytes(), r.GetFloorBytes()))
}

// AwaitRoom waits until the zone has room for the given number of additional bytes, and asks the
// host to enlarge the zone if necessary. It returns false if the zone cannot grow or ctx ends.
func (b *Balloon) AwaitRoom(ctx context.Context, more uint64) (room bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// The room is about to be used, so none of it is given back.
	b.activity = activity{}
	b.roomySince = time.Time{}
	_ = b.mu.Await(ctx, func() bool {
		u := measure(b.workload, b.frames)
		size := b.resources.GetZoneBytes()
		u.free = minus(u.free, more)
		room = !u.tight(size)
		if !room && b.requested == 0 && !b.resources.GetCapped() {
			b.requested = u.grown(size, time.Since(b.grewAt) < burst)
			b.mu.Notify()
		}
		return room || b.resources.GetCapped()
	})
	return room
}
