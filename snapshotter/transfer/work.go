package transfer

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/internal/quantity"
)

// workers is how many packs a transfer works on at once. Each takes up to twice its size in memory.
const workers = 4

// inParallel calls work with each number below count, and stops at the first failure.
func inParallel(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for i := range count {
		group.Go(func() error {
			if working.Err() != nil {
				return context.Cause(working)
			}
			return work(working, i)
		})
	}
	return group.Wait()
}

// Progress is told how much of a snapshot's data has been dealt with so far. Its calls do not overlap.
type Progress func(done, total quantity.Bytes)

// counting returns a function with which workers add to what is done.
func (p Progress) counting(total quantity.Bytes) func(more quantity.Bytes) {
	var (
		mu   sync.Mutex
		done quantity.Bytes
	)
	return func(more quantity.Bytes) {
		mu.Lock()
		defer mu.Unlock()
		done += more
		p(done, total)
	}
}
