package zone

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// ErrReplaced is the cause that Err and Ended report for a zone whose pod has loaded a snapshot.
var ErrReplaced = fmt.Errorf("%w, because its pod has loaded a snapshot", ErrStopped)

// A Loading is the replacement of a pod's zone in progress. The caller sets up the containers of
// Next, and then calls Connect and Commit. Whether or not they succeed, it must call Close.
type Loading struct {
	// Next is the new zone. Its containers are paused, and it cannot reach the pod's network yet.
	Next *Zone

	old *Zone
	// rollback gives the pod its old zone back. Commit empties it.
	rollback  undo.Stack
	committed bool
}

// BeginLoad pauses the zone, and restores another for the same pod. p is the result of
// Plan.Loading, and claims the pod if it is a standby pod. handles maps the handle of each running
// container to the one that it has in the snapshot. After a failure the old zone goes on.
//
// The caller must keep snapshots, other loads and changes of the budget away until Close.
func (z *Zone) BeginLoad(
	ctx context.Context, p plan.Plan, from *snapshot.Snapshot, handles map[uint32]uint32,
) (_ *Loading, err error) {
	ctx, cancel := z.bind(ctx)
	defer cancel()
	l := &Loading{old: z}
	defer l.rollback.RunIf(&err)
	if z.Plan().Standby {
		if err := z.beginClaim(ctx, &p, &l.rollback); err != nil {
			return nil, err
		}
	}
	if err := l.shieldOld(ctx); err != nil {
		return nil, err
	}
	if err := l.addNext(ctx, p, from.Manifest, handles); err != nil {
		return nil, err
	}
	spec, err := l.Next.check()
	if err != nil {
		close(l.Next.ended)
		return nil, err
	}
	l.Next.beforeRestore = l.pauseOld
	err = l.Next.start(ctx, spec, from)
	l.Next.beforeRestore = nil // Otherwise each zone would keep all of its predecessors in memory.
	if err != nil {
		return nil, cmp.Or(z.Err(), err)
	}
	return l, nil
}

// shieldOld keeps other zones from asking the old one for memory, which a paused guest cannot give.
func (l *Loading) shieldOld(ctx context.Context) error {
	z := l.old
	if err := z.paging.LockContext(ctx); err != nil {
		return err
	}
	l.rollback.Push(func() error {
		z.paging.Unlock()
		return nil
	})
	var floor quantity.Bytes
	err := z.editClaimIfAlive(func(own *ledger.Holding) {
		floor = own.Floor
		own.Floor = max(own.Floor, own.Size)
	})
	l.rollback.Push(func() error {
		return z.editClaimIfAlive(func(own *ledger.Holding) { own.Floor = floor })
	})
	return err
}

// addNext records the new zone, so that it ends with the pod at the latest.
func (l *Loading) addNext(ctx context.Context, p plan.Plan, m *snapshot.Manifest, handles map[uint32]uint32) error {
	old := l.old
	if err := old.retireOther(); err != nil {
		return fmt.Errorf("remove the pod's previous zone: %w", err)
	}
	b, err := old.nextGeneration(m)
	if err != nil {
		return err
	}
	p.Domain = plan.DomainName(p.Pod.ID, b.number)
	next := old.newZone(p, m)
	next.id, next.generation, next.number = b.generation.ID, b.generation, b.number
	next.prepared, next.control, next.link = b.Blank, b.control, b.link
	next.resources.Push(b.resources.Run)
	next.Authority = old.Authority
	next.memory.budget = old.Budget().Renumbered(handles)
	next.tentative.Store(true)
	old.changeZones(func() {
		if err = cmp.Or(old.Err(), context.Cause(ctx)); err == nil {
			old.other = next
		}
	})
	if err != nil {
		return errors.Join(err, old.removeBlank(b))
	}
	l.Next = next
	l.rollback.Push(next.retire)
	return nil
}

// pauseOld stops the old zone. It is called once the new one has its memory and its disks.
func (l *Loading) pauseOld() error {
	z := l.old
	if err := z.hold(true); err != nil {
		return err
	}
	z.changeZones(func() { z.switching = true })
	l.rollback.Push(func() error {
		defer z.changeZones(func() { z.switching = false })
		err := z.hold(false)
		if z.Err() != nil {
			return nil
		}
		if err != nil {
			err = fmt.Errorf("the zone cannot go on after a failed load: %w", err)
			z.Kill(err)
		}
		return err
	})
	return nil
}

// Connect gives the pod's network and its record to the new zone.
func (l *Loading) Connect() error {
	old, next := l.old, l.Next
	r := old.record
	r.Generation, r.Domain, r.Mode = next.id, next.Plan().Domain, next.Plan().Mode
	if err := old.rewriteRecord(r, record.Write, &l.rollback); err != nil {
		return err
	}
	if next.link == nil {
		return nil
	}
	// The old zone's mutex keeps the site from being torn down.
	return old.change(func() error {
		if old.Filter != nil {
			old.Filter.Reset(next.Authority)
		}
		l.rollback.Push(l.reconnectOld)
		return next.link.Activate()
	})
}

// reconnectOld undoes the part of Connect that concerns the network.
func (l *Loading) reconnectOld() error {
	old := l.old
	// The new zone's containers may run, and must not reach the network beside the old ones.
	l.Next.Kill(ErrStopped)
	<-l.Next.ended
	return old.ifAlive(func() error {
		if old.Filter != nil {
			old.Filter.Reset(old.Authority)
		}
		if old.Plan().Standby {
			return nil
		}
		return old.link.Activate()
	})
}

// Commit makes the new zone the pod's, unless either zone has ended. It does not block.
func (l *Loading) Commit() (err error) {
	old, next := l.old, l.Next
	old.changeZones(func() {
		if err = cmp.Or(old.Err(), next.Err()); err == nil {
			old.current, old.other = next, old
			old.switching = false
			l.committed = true
			l.rollback = nil
		}
	})
	return err
}

// Close lets the old zone go on, or ends it if Commit has succeeded. It does not wait for that end.
func (l *Loading) Close() error {
	if !l.committed {
		return l.rollback.Run()
	}
	err := l.Next.inheritFloor()
	l.old.Kill(ErrReplaced)
	l.old.releaseClaim()
	l.old.paging.Unlock()
	go func() {
		endTurn := l.linger()
		defer endTurn()
		if err := l.old.retire(); err != nil {
			log.G(l.old.lasting).WithError(err).Error("remove the zone that a load has replaced")
		}
	}()
	if err != nil {
		log.G(l.old.lasting).WithError(err).Error("promise the new zone its request")
	}
	return nil
}

// inheritFloor promises a zone what the one that it has replaced had been promised. Until then it
// has only what it needs to start, so that a load does not need the pod's request twice.
func (z *Zone) inheritFloor() error {
	m := &z.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	z.tentative.Store(false)
	m.promised = z.bounds().floor
	return z.editClaimIfAlive(func(own *ledger.Holding) { own.Floor = m.promised })
}
