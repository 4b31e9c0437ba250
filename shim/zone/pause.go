package zone

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/broadcast"
)

// stuckAfter is how long a pause must have lasted before callers stop waiting for its end.
const stuckAfter = 10 * time.Second

// ErrStuck says that a zone cannot answer for now.
var ErrStuck = fmt.Errorf("the zone is paused until the node's store has room for its writes: %w",
	errdefs.ErrResourceExhausted)

// pause is the state of a zone that may have to wait for room in the store.
type pause struct {
	// changing is held while the domain is paused or unpaused. It is taken before mu.
	changing broadcast.LongMutex
	// saving is set while the guest suspends itself, and held while a load keeps the domain
	// paused. Both are guarded by changing.
	saving, held bool

	mu sync.Mutex
	// timer runs during a pause, and closes stuck. It is nil while the zone runs.
	timer *time.Timer
	stuck chan struct{}
	// ended is when the latest pause ended.
	ended time.Time
}

// A verdict says whether a zone may run.
type verdict int

const (
	mayRun verdict = iota
	// endangered is for a zone that has done no harm, but whose next write might fail.
	endangered
	// overdrawn is for a zone that writes without an allowance.
	overdrawn
)

// enforce pauses the domain, or lets it go on. It does not take z.mu, which slow changes hold.
func (z *Zone) enforce(ctx context.Context, v verdict) error {
	p := &z.space.pause
	p.changing.Lock()
	defer p.changing.Unlock()
	// A pause would make a save fail, and a guest that is frozen for one has nothing to write.
	paused := v == overdrawn || v == endangered && !p.saving
	if paused == p.isPaused() {
		return nil
	}
	if err := z.setPaused(paused || p.held); err != nil {
		return err
	}
	if paused {
		log.G(ctx).Warn(ErrStuck)
	} else {
		log.G(ctx).Info("the store has room again, and the zone goes on")
	}
	p.record(paused)
	return nil
}

// hold pauses the domain for a load, or ends that pause.
func (z *Zone) hold(held bool) error {
	p := &z.space.pause
	p.changing.Lock()
	defer p.changing.Unlock()
	if err := z.setPaused(held || p.isPaused()); err != nil {
		return err
	}
	p.held = held
	return nil
}

func (z *Zone) setPaused(paused bool) error {
	if paused {
		return z.domain.Pause()
	}
	return z.domain.Unpause()
}

func (p *pause) record(paused bool) {
	stuck := p.whenStuck()
	p.mu.Lock()
	defer p.mu.Unlock()
	if paused {
		p.timer = time.AfterFunc(stuckAfter, func() { close(stuck) })
		return
	}
	if !p.timer.Stop() {
		p.stuck = nil
	}
	p.timer = nil
	p.ended = time.Now()
}

// whenStuck returns a channel that is closed once the zone has been paused for stuckAfter.
func (p *pause) whenStuck() chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stuck == nil {
		p.stuck = make(chan struct{})
	}
	return p.stuck
}

// isOurs reports whether the shim keeps the domain paused, for the store or for a load.
func (p *pause) isOurs() bool {
	p.changing.Lock()
	defer p.changing.Unlock()
	return p.held || p.isPaused()
}

func (p *pause) isPaused() bool { return p.runningFor() < 0 }

// runningFor returns the time since the latest pause, which is negative during a pause.
func (p *pause) runningFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		return -1
	}
	return time.Since(p.ended)
}

// beginSave keeps a zone that does not write from being paused until end is called.
// It fails if the zone is paused already.
func (p *pause) beginSave() (end func(), err error) {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.isPaused() {
		return nil, ErrStuck
	}
	p.saving = true
	return func() {
		p.changing.Lock()
		defer p.changing.Unlock()
		p.saving = false
	}, nil
}

// Waiting reports whether the zone is paused for lack of room in the store.
func (z *Zone) Waiting() bool { return z.space.pause.isPaused() }

// UnlessStuck returns the result of call, which waits for the guest. If the zone stays
// paused for lack of room in the store, it returns ErrStuck and lets the call go on.
func (z *Zone) UnlessStuck(call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-z.space.pause.whenStuck():
		return ErrStuck
	}
}

// withinRunning returns a context that ends with the zone, or once the zone has run for
// limit without a pause.
func (z *Zone) withinRunning(limit time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(z.ctx)
	go func() {
		for ran := time.Duration(0); ran < limit; ran = z.space.pause.runningFor() {
			select {
			case <-time.After(limit - ran):
			case <-ctx.Done():
				return
			}
		}
		cancel(fmt.Errorf("the zone did not answer within %v: %w", limit, context.DeadlineExceeded))
	}()
	return ctx, func() { cancel(nil) }
}
