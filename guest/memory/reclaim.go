package memory

import (
	"context"
	"time"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	// reclaimStep is how much is paged out between two looks at the workload.
	reclaimStep = 16 * mib
	// reclaimStalls is how many steps in a row may gain nothing. A step gains nothing while its
	// pages are being written, or if all that it has found was in use a moment ago.
	reclaimStalls = 5
	reclaimPause  = 50 * time.Millisecond
	// reclaimTime is well below the time after which the host takes a zone for defiant.
	reclaimTime = 15 * time.Second
)

// Reclaim pages out the workload's least recently used memory until the zone could be smaller by
// most, and returns a request for the size that it then needs. It leaves the workload its request.
// It stops early on a slow disk and, with coldOnly, if the workload reads its memory back.
func (b *Balloon) Reclaim(ctx context.Context, most uint64, coldOnly bool) (*agent.MemoryWish, error) {
	b.mu.Lock()
	resources := b.resources
	b.mu.Unlock()
	goal := minus(resources.GetZoneBytes(), most)

	ctx, cancel := context.WithTimeout(ctx, reclaimTime)
	defer cancel()
	first := measure(b.workload, b.frames)
	u, least := first, first.need()
	for stalls := 0; stalls < reclaimStalls && ctx.Err() == nil; {
		step := u.reclaimable(goal, resources.GetRequestBytes())
		if step == 0 || coldOnly && u.wantsBack(first) {
			break
		}
		if err := reclaim(b.workload, step, evenly); err != nil {
			return nil, err
		}
		u = measure(b.workload, b.frames)
		if u.need()+step/8 < least {
			least = u.need()
			stalls = 0
		} else {
			stalls++
			time.Sleep(reclaimPause)
		}
	}
	return b.shrinkTo(goal)
}

// reclaimable returns how much to page out next, so that the zone will fit into goal.
func (u usage) reclaimable(goal, request uint64) uint64 {
	aboveRequest := minus(u.workload, u.idle+request)
	return min(minus(awake.fit(u.need()), goal), aboveRequest, reclaimStep)
}

// wantsBack reports whether the workload has read back a notable part of what it has lost since before.
func (u usage) wantsBack(before usage) bool {
	return minus(u.refaulted, before.refaulted) > mib+minus(before.need(), u.need())/8
}

// shrinkTo makes a resize request for goal, or for the size that the zone needs if that is more.
// It makes none unless the zone would shrink.
func (b *Balloon) shrinkTo(goal uint64) (*agent.MemoryWish, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	u := measure(b.workload, b.frames)
	size := max(awake.fit(u.need()), goal, b.resources.GetFloorBytes())
	if size >= b.resources.GetZoneBytes() {
		return &agent.MemoryWish{FromBytes: b.resources.GetZoneBytes(), PagedBytes: u.paged}, nil
	}
	b.requested = size
	err := b.adjust()
	return b.wish(), err
}
