// Package zone boots and destroys a pod's domain, with its disks and links. It
// knows nothing of containers.
package zone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/share"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// ErrStopped is the cause of the end of a zone that was told to stop.
var ErrStopped = errors.New("the zone was stopped")

// lastWords is how long xenconsoled gets to pass on what a dying kernel printed.
const lastWords = time.Second

// Zone is a booted domain. It is safe for concurrent use.
type Zone struct {
	Plan  plan.Plan
	Agent *channel.Channel
	// Shares is what the zone can use of the host's files.
	Shares share.Server
	Phases Phases
	// Origin is the snapshot that the zone came from, or nil.
	Origin *snapshot.Manifest
	// Adopted is set for a zone that was a spare of the pool.
	Adopted bool
	// These three are nil unless the pod is restricted.
	Filter    Filter
	Grants    *egress.GrantSet
	Authority *pki.Authority

	node    Node
	store   *block.Store
	domain  hypervisor.Domain
	podLink PodLink         // nil for loopback alone.
	issuer  identity.Issuer // nil unless the pod has an identity.
	claim   *os.File

	// life ends, with the cause, when the zone is to be torn down.
	life context.Context
	end  context.CancelCauseFunc
	// ended is closed once that is done.
	ended   chan struct{}
	endedAt time.Time

	// mu is held while the domain is being changed, but never across a call
	// to the guest.
	mu broadcast.LongMutex
	// resources are freed after the domain, which uses them.
	resources undo.Stack
	disks     []snapshot.Disk

	// imageMu lets one image be added at a time. It is taken before mu, as is
	// the lock of memory.
	imageMu broadcast.LongMutex
	memory  memory

	lastPause atomic.Pointer[Phases]
}

// Done is closed once the domain is gone, for whatever cause.
func (z *Zone) Done() <-chan struct{} { return z.ended }

// Ended returns why and when the zone ended. It may be called after Done.
func (z *Zone) Ended() (time.Time, error) { return z.endedAt, context.Cause(z.life) }

// Err returns why the zone is ending or has ended, or nil while it lives.
func (z *Zone) Err() error { return context.Cause(z.life) }

// Kill ends the zone, without waiting for that.
func (z *Zone) Kill(cause error) { z.end(cause) }

// Stop destroys the domain and frees its disks. The record and the console log
// stay. After a failure it may be called again.
func (z *Zone) Stop() error {
	z.end(ErrStopped)
	<-z.ended
	return z.teardown()
}

// Remove stops the zone and forgets it.
func (z *Zone) Remove() error {
	if err := z.Stop(); err != nil {
		return err
	}
	defer z.claim.Close()
	return record.Remove(z.node.Config, z.Plan.Pod.UUID())
}

func (z *Zone) dir() string { return record.Dir(z.node.Config, z.Plan.Pod.UUID()) }

// supervise waits for the end of the domain or of the zone's life, and tears
// the zone down.
func (z *Zone) supervise() {
	state, err := z.domain.Wait(z.life)
	switch {
	case err != nil:
		z.end(err)
	case state == hypervisor.Destroyed:
		z.end(fmt.Errorf("the zone's domain %s was destroyed from outside: %w", z.Plan.Domain, errdefs.ErrFailedPrecondition))
	default:
		time.Sleep(lastWords)
		z.end(fmt.Errorf("the zone has %s (console: %s): %w", state, console.Cause(z.dir()), errdefs.ErrFailedPrecondition))
	}
	if cause := z.Err(); !errors.Is(cause, ErrStopped) {
		log.G(z.life).WithError(cause).Error("the zone has ended")
	}
	z.Agent.Close(z.Err())
	if err := z.teardown(); err != nil {
		log.G(z.life).WithError(err).Error("tear down the zone")
	}
	z.endedAt = time.Now()
	close(z.ended)
}

func (z *Zone) teardown() error {
	z.mu.Lock()
	defer z.mu.Unlock()
	if err := record.DestroyDomain(z.node.Hypervisor, z.node.Config, z.Plan.Pod.UUID()); err != nil {
		return err
	}
	return errors.Join(record.End(z.node.Config, z.Plan.Pod.UUID()), z.resources.Run())
}

// change runs a step that adds to the domain, unless the zone has ended.
func (z *Zone) change(step func() error) error {
	z.mu.Lock()
	defer z.mu.Unlock()
	if err := z.Err(); err != nil {
		return err
	}
	return step()
}

// bind returns a context that also ends with the zone.
func (z *Zone) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(z.life, func() { cancel(z.Err()) })
	return ctx, func() { stop(); cancel(nil) }
}
