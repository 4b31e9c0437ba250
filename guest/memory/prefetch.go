package memory

import (
	"context"
	"slices"
)

const (
	// maxWorkingSet limits how much memory a restored zone prefetches from the swap disk.
	maxWorkingSet = 16 * mib
	// prefetchBatch is how much is prefetched between two looks at the zone's room.
	prefetchBatch = 16 * mib
)

// AfterSnapshot reads back, in the background, all that was in memory.
func (l *Layer) AfterSnapshot() {
	// A keeper's frame comes without a read, so there is no wait to spare the workload.
	l.tend(slices.Concat(l.working, l.resident), !l.Frames.attached.Load())
}

// AfterRestore reads back only what was in use during the snapshot. From now on, the zone sheds
// what it has read and no longer uses.
func (l *Layer) AfterRestore() {
	var total uint64
	spans := slices.DeleteFunc(l.working, func(s span) bool {
		total += s.length
		return total > maxWorkingSet
	})
	l.restored = true
	l.tend(spans, false)
}

// tend starts the work that goes on between snapshots.
func (l *Layer) tend(wanted []span, touch bool) {
	l.rest()
	l.resident, l.working = nil, nil
	ctx, cancel := context.WithCancel(context.Background())
	l.stopTending = cancel
	// Borrowed frames cost the zone nothing.
	sheds := l.restored && !l.Frames.attached.Load()
	l.tending.Go(func() {
		prefetch(ctx, wanted, touch, l.Balloon)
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
	var total uint64
	for _, s := range spans {
		total += s.length
	}
	// One large growth is much quicker than many small ones. If it fails, a smaller one may not.
	balloon.AwaitRoom(ctx, total)

	var reading []span
	for len(spans)+len(reading) > 0 && ctx.Err() == nil {
		var batch []span
		batch, spans = cutSpans(spans, prefetchBatch)
		if len(batch) > 0 && !balloon.AwaitRoom(ctx, prefetchBatch) {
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
