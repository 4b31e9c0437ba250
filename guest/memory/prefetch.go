package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
)

const (
	// maxWorkingSet limits how much memory a restored zone prefetches from the swap disk.
	maxWorkingSet = 16 * mib
	// smallProcesses is how much of that may go to processes that were idle. Such a process, like a
	// shell or a sandbox's workspace, uses much of its memory as soon as it wakes.
	smallProcesses = 6 * mib
	// prefetchBatch is how much is prefetched between two looks at the zone's room.
	prefetchBatch = 16 * mib
)

// AfterSnapshot reads back, in the background, all that was in memory.
func (l *Layer) AfterSnapshot() {
	l.tend(slices.Concat(l.working, l.resident))
}

// AfterRestore reads back only the smallest processes, and what was in use during the snapshot.
// From now on, the zone sheds what it has read and no longer uses.
func (l *Layer) AfterRestore() {
	spans, _ := cutSpans(slices.Concat(ofSmallest(l.resident, smallProcesses), l.working), maxWorkingSet)
	l.restored = true
	l.tend(spans)
}

// ofSmallest returns the spans of as many whole processes as fit into size, the smallest first.
func ofSmallest(spans []span, size uint64) []span {
	sizes := map[uint32]uint64{}
	for _, s := range spans {
		sizes[s.pid] += s.length
	}
	chosen := map[uint32]bool{}
	bySize := func(a, b uint32) int { return cmp.Compare(sizes[a], sizes[b]) }
	for _, pid := range slices.SortedFunc(maps.Keys(sizes), bySize) {
		chosen[pid] = sizes[pid] <= size
		size = minus(size, sizes[pid])
	}
	return slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return !chosen[s.pid] })
}

// tend starts the work that goes on between snapshots.
func (l *Layer) tend(wanted []span) {
	l.rest()
	l.resident, l.working = nil, nil
	ctx, cancel := context.WithCancel(context.Background())
	l.stopTending = cancel
	// A keeper's frames come without a read, and cost the zone nothing.
	private := !l.Frames.attached.Load()
	sheds := l.restored && private
	l.tending.Go(func() {
		prefetch(ctx, wanted, private, l.Balloon)
		if sheds {
			shed(ctx, l.Group, l.Balloon)
		}
	})
}

// rest ends the work that tend has started.
func (l *Layer) rest() {
	if l.stopTending != nil {
		l.stopTending()
		l.tending.Wait()
	}
}

// prefetch reads spans from the swap disk, for as long as the zone can make room for them.
// With touch, it also maps them into their processes.
func prefetch(ctx context.Context, spans []span, touch bool, balloon *Balloon) {
	// One large growth is much quicker than many small ones. If it fails, a smaller one may not.
	balloon.AwaitRoom(ctx, sizeOf(spans))

	var reading []span
	for len(spans)+len(reading) > 0 && ctx.Err() == nil {
		var batch []span
		batch, spans = cutSpans(spans, prefetchBatch)
		if len(batch) > 0 && !balloon.AwaitRoom(ctx, sizeOf(batch)) {
			return
		}
		for _, s := range batch {
			s.willNeed()
		}
		// The disk works on this batch while the previous one is mapped.
		for _, s := range reading {
			s.touch()
		}
		reading = nil
		if touch {
			reading = batch
		}
	}
}

func sizeOf(spans []span) (size uint64) {
	for _, s := range spans {
		size += s.length
	}
	return size
}

// cutSpans splits spans after as many as fit into size, which is at least maxSpan.
func cutSpans(spans []span, size uint64) (first, rest []span) {
	for i, s := range spans {
		if s.length > size {
			return spans[:i], spans[i:]
		}
		size -= s.length
	}
	return spans, nil
}
