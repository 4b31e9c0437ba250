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
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// ErrStopped is the cause that Err and Ended report for a zone that was stopped on purpose.
var ErrStopped = errors.New("the zone was stopped")

// consoleFlushDelay is how long xenconsoled gets to pass on what a dying kernel printed.
const consoleFlushDelay = time.Second

// Zone is a booted domain. It is safe for concurrent use.
type Zone struct {
	Plan  plan.Plan
	Agent *channel.Channel
	// Shares serves the host's files that the zone may use.
	Shares Shares
	// Phases records how long each phase of the boot took.
	Phases Phases
	// Origin is the snapshot that the zone came from, or nil.
	Origin *snapshot.Manifest
	// Adopted is set for a zone that was a spare of the pool.
	Adopted bool
	// Filter, Grants and Authority are nil unless the pod is restricted.
	Filter    Filter
	Grants    *egress.GrantSet
	Authority *pki.Authority

	node    Node
	store   *block.Store
	domain  hypervisor.Domain
	podLink PodLink         // nil if the pod has no network namespace.
	issuer  identity.Issuer // nil unless the pod has an identity.
	claim   *os.File        // Holds the lock on the zone's record.
	// vcpus is how many the zone has, and hostCPUs how many it could have had.
	vcpus, hostCPUs int
	// hostMappings is hypervisor.Host.Mappings.
	hostMappings uint64

	// ctx is canceled, with the cause, when the zone is to be torn down.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// ended is closed after the teardown.
	ended   chan struct{}
	endedAt time.Time

	// mu is held while the domain is being changed, but never across a call
	// to the guest.
	mu broadcast.LongMutex
	// resources are freed after the domain, which uses them.
	resources undo.Stack
	disks     []snapshot.Disk
	// diskCount includes the disks that have been lent. It can be read without mu.
	diskCount atomic.Int32

	// imageMu lets one image be added at a time. Both imageMu and memory.mu are
	// taken before mu.
	imageMu broadcast.LongMutex
	// budgetMu lets one change of the pod's resources run at a time. paging is held for a snapshot,
	// and while the zone gives memory back. Both are taken before memory.mu.
	budgetMu, paging broadcast.LongMutex
	// overdue is above 0 while the guest is late with memory that another zone has asked for.
	overdue atomic.Int32
	// swapping is set once the guest is known to use its swap disk.
	swapping atomic.Bool
	memory   memory
	cpu      cpu
	space    space
	// lastAsked is closed once the latest step of a Saving has ended in the guest. It may be nil.
	lastAsked chan struct{}
	// clockMu lets one correction of the guest's clock run at a time.
	clockMu broadcast.LongMutex

	lastPause atomic.Pointer[Phases]
}

// Done is closed once the domain is gone, for whatever cause.
func (z *Zone) Done() <-chan struct{} { return z.ended }

// Ended returns when and why the zone ended. It may be called only after Done is closed.
func (z *Zone) Ended() (time.Time, error) { return z.endedAt, context.Cause(z.ctx) }

// Err returns why the zone is ending or has ended, or nil while it lives.
func (z *Zone) Err() error { return context.Cause(z.ctx) }

// Kill starts the zone's teardown and returns at once. Only the first cause is kept.
func (z *Zone) Kill(cause error) { z.cancel(cause) }

// Stop destroys the domain and frees its disks. The record and the console log
// stay. After a failure it may be called again.
func (z *Zone) Stop() error {
	z.cancel(ErrStopped)
	<-z.ended
	return z.teardown()
}

// Remove stops the zone, and deletes its record and its console log.
func (z *Zone) Remove() error {
	if err := z.Stop(); err != nil {
		return err
	}
	defer z.claim.Close()
	return record.Remove(z.node.Config, z.Plan.Pod.UUID())
}

func (z *Zone) dir() string { return record.Dir(z.node.Config, z.Plan.Pod.UUID()) }

// supervise waits until the domain ends or the zone is killed, and then tears the zone down.
func (z *Zone) supervise() {
	state, err := z.domain.Wait(z.ctx)
	switch {
	case err != nil:
		z.cancel(err)
	case state == hypervisor.Destroyed:
		z.cancel(fmt.Errorf("the zone's domain %s was destroyed from outside: %w",
			z.Plan.Domain, errdefs.ErrFailedPrecondition))
	default:
		time.Sleep(consoleFlushDelay)
		z.cancel(fmt.Errorf("the zone has %s (console: %s): %w",
			state, console.Cause(z.dir()), errdefs.ErrFailedPrecondition))
	}
	if cause := z.Err(); !errors.Is(cause, ErrStopped) {
		log.G(z.ctx).WithError(cause).Error("the zone has ended")
	}
	z.Agent.Close(z.Err())
	if err := z.teardown(); err != nil {
		log.G(z.ctx).WithError(err).Error("tear down the zone")
	}
	z.endedAt = time.Now()
	close(z.ended)
}

// teardown destroys the domain and frees what it used. It may be called more than once.
func (z *Zone) teardown() error {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.releaseClaim()
	if err := record.DestroyDomain(z.node.Hypervisor, z.node.Config, z.Plan.Pod.UUID()); err != nil {
		return err
	}
	// The resources are freed even if the record cannot be updated.
	recordErr := record.End(z.node.Config, z.Plan.Pod.UUID())
	return errors.Join(recordErr, z.resources.Run())
}

// change runs step with mu held, so that it cannot overlap the teardown. If the zone
// has ended, it returns the cause instead.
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
	stop := context.AfterFunc(z.ctx, func() { cancel(z.Err()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
