// Package zone boots, replaces and destroys a pod's domain, with its disks and links. It
// knows nothing of containers.
package zone

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// ErrStopped is the cause that Err and Ended report for a zone that was stopped on purpose.
var ErrStopped = errors.New("the zone was stopped")

// consoleFlushDelay is how long xenconsoled gets to pass on what a dying kernel printed.
const consoleFlushDelay = time.Second

// Zone is a booted domain. It is safe for concurrent use.
type Zone struct {
	*site
	Agent *channel.Channel
	// Shares serves the host's files that the zone may use.
	Shares Shares
	// Phases records how long each phase of the boot took.
	Phases Phases
	// Origin is the snapshot that the zone came from, or nil.
	Origin *snapshot.Manifest
	// Adopted is set for a zone that was a spare of the pool.
	Adopted bool
	// Authority is nil unless the pod is restricted.
	Authority *pki.Authority

	// plan is replaced when a sandbox claims the zone.
	plan atomic.Pointer[plan.Plan]
	// id names the zone's directories, and its domain unless that was a spare.
	id uuid.UUID
	// number counts the pod's earlier zones. generation is nil if there were none.
	number     int
	generation *record.Generation
	// prepared is nil unless the zone is restored into a blank.
	prepared hypervisor.Blank
	// tentative is set until the zone has replaced the pod's previous one.
	tentative atomic.Bool
	// borrows is set during the start, if the guest has been given a keeper's frames.
	borrows bool
	// gaveWay is how long the start of a standby pod has waited for others, in nanoseconds.
	gaveWay atomic.Int64
	// beforeRestore, if set, is called just before the domain is restored.
	beforeRestore func() error

	domain  hypervisor.Domain
	control ControlLink
	link    Link            // nil if the pod has only loopback.
	issuer  identity.Issuer // nil unless the zone has an identity.
	// vcpus is how many the zone has, and hostCPUs how many it could have had.
	vcpus, hostCPUs int
	// hostMappings is hypervisor.Host.Mappings.
	hostMappings uint64

	// ctx is canceled, with the cause, when the zone is to be torn down.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// ended is the channel of Done.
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
	devices   devices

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

// Done is closed once the domain is gone, for whatever cause, or has been replaced and will never run again.
func (z *Zone) Done() <-chan struct{} { return z.ended }

// Ended returns when and why the zone ended. It may be called only after Done is closed.
func (z *Zone) Ended() (time.Time, error) { return z.endedAt, context.Cause(z.ctx) }

// Err returns why the zone is ending or has ended, or nil while it lives.
func (z *Zone) Err() error { return context.Cause(z.ctx) }

// Kill starts the zone's teardown and returns at once. Only the first cause is kept.
func (z *Zone) Kill(cause error) { z.cancel(cause) }

// Plan returns the zone's plan, which the caller must not change.
func (z *Zone) Plan() *plan.Plan { return z.plan.Load() }

// DomainID returns the UUID of the zone's domain.
func (z *Zone) DomainID() uuid.UUID { return record.DomainID(z.node.Config, z.id) }

func (z *Zone) dir() string { return record.Dir(z.node.Config, z.id) }

// supervise waits until the domain ends or the zone is killed, and then tears the zone down.
func (z *Zone) supervise() {
	go z.endIfHung()
	state, err := z.domain.Wait(z.ctx)
	switch {
	case err != nil:
		z.cancel(err)
	case state == hypervisor.Destroyed:
		z.cancel(fmt.Errorf("the zone's domain %s was destroyed from outside: %w",
			z.Plan().Domain, errdefs.ErrFailedPrecondition))
	default:
		time.Sleep(consoleFlushDelay)
		z.cancel(fmt.Errorf("the zone has %s (console: %s): %w",
			state, console.Cause(z.dir()), errdefs.ErrFailedPrecondition))
	}
	if cause := z.Err(); !errors.Is(cause, ErrStopped) {
		log.G(z.ctx).WithError(cause).Error("the zone has ended")
	}
	z.Agent.Close(z.Err())
	// A zone that has been replaced stays paused until it is retired.
	if !errors.Is(z.Err(), ErrReplaced) {
		if err := z.teardown(); err != nil {
			log.G(z.ctx).WithError(err).Error("tear down the zone")
		}
	}
	z.endedAt = time.Now()
	close(z.ended)
}

// teardown destroys the domain and frees what it used. If the zone is its pod's current one, the
// pod ends with it. It may be called more than once.
func (z *Zone) teardown() error {
	last := z.zone() == z
	if last {
		if err := z.retireOther(); err != nil {
			return err
		}
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	z.releaseClaim()
	if err := record.DestroyDomain(z.node.Hypervisor, z.node.Config, z.id); err != nil {
		return err
	}
	if !last {
		return z.resources.Run()
	}
	// The resources are freed even if the record cannot be updated.
	recordErr := record.End(z.node.Config, z.Plan().Pod.UUID())
	ownErr := z.resources.Run()
	return errors.Join(recordErr, ownErr, z.common.Run())
}

// removeGeneration deletes the directory of a zone that has been torn down, unless that is the pod's own.
func (z *Zone) removeGeneration() error {
	if z.generation == nil {
		return nil
	}
	return z.generation.Remove()
}

// ifAlive is change for a step that is needless once the zone has ended.
func (z *Zone) ifAlive(step func() error) error {
	err := z.change(step)
	if z.Err() != nil {
		return nil //nolint:nilerr // The zone's end is no failure of the step.
	}
	return err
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
