package zone

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
)

// ErrStandby refuses what only a sandbox may do with a standby pod.
var ErrStandby = fmt.Errorf("it is a standby pod, which no sandbox has claimed: %w", errdefs.ErrFailedPrecondition)

// A site is what a pod keeps when its zone is replaced: its record, its network and its grants.
// It ends with the zone that the pod has last.
type site struct {
	// Filter and Grants are nil unless the pod's plan is restricted, which is what to check first.
	Filter Filter
	Grants *egress.GrantSet

	node    Node
	store   *block.Store
	podLink PodLink // nil if the pod has no network namespace.
	// lasting has the logger, and never ends.
	lasting context.Context
	// record changes with each load or claim, of which only one runs at a time.
	record     record.Record
	recordLock *os.File
	// common holds what is freed after the last zone. Only the first zone's start and Restrict add to it.
	common undo.Stack

	// retiring is held while a zone is retired. It is taken before zonesMu.
	retiring broadcast.LongMutex
	// zonesMu guards the fields below.
	zonesMu broadcast.Mutex
	// current is the pod's zone. other is the one that is to replace it, or that it has replaced, or nil.
	current, other *Zone
	// blank is nil unless the pod has one that no load has taken.
	blank *blank
	// switching is set while current is paused for other.
	switching bool
	// unclaimed is set for a standby pod, until a claim begins.
	unclaimed bool
}

// openNetwork opens the network namespace of a pod, if it has one.
func (s *site) openNetwork(p *plan.Plan) (err error) {
	if p.NetNS == "" {
		return nil
	}
	s.podLink, err = s.node.Links.Pod(p.NetNS)
	if err != nil {
		return err
	}
	s.common.Push(s.podLink.Close)
	return nil
}

// claimRecord writes the record by which the rest of the node finds the pod and its shim.
func (s *site) claimRecord(p *plan.Plan, shim string) (err error) {
	s.record = record.Record{
		Shim:       shim,
		Domain:     p.Domain,
		Mode:       p.Mode,
		Created:    time.Now(),
		Restricted: p.Restricted,
	}
	s.record = namedAs(s.record, p)
	s.record.Kubelet = p.Kubelet()
	if s.podLink != nil {
		_, s.record.Addresses = s.podLink.Mirror()
	}
	s.recordLock, err = record.Claim(s.node.Config, s.record)
	return err
}

// namedAs returns a record with the fields that a claim changes taken from a plan.
func namedAs(r record.Record, p *plan.Plan) record.Record {
	r.PodRef = p.Pod
	r.Sandbox = p.Sandbox
	r.Standby = p.Standby
	r.StandbyName = p.StandbyName
	r.SuspendTo = p.SuspendTo
	return r
}

// rewriteRecord replaces the record by means of write, and pushes what puts the old one back.
func (z *Zone) rewriteRecord(
	r record.Record, write func(config.Config, record.Record) error, rollback *undo.Stack,
) error {
	before := z.record
	return z.change(func() error {
		if err := write(z.node.Config, r); err != nil {
			return err
		}
		z.record = r
		rollback.Push(func() error {
			z.record = before
			// The record is gone if the pod has been removed meanwhile.
			if err := record.Write(z.node.Config, before); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
		return nil
	})
}

// zone returns the zone that the pod has now.
func (s *site) zone() *Zone {
	s.zonesMu.Lock()
	defer s.zonesMu.Unlock()
	return s.current
}

// changeZones runs change with zonesMu held.
func (s *site) changeZones(change func()) {
	s.zonesMu.Lock()
	defer s.zonesMu.Unlock()
	change()
	s.zonesMu.Notify()
}

// forwardTo is the pod's network.Destination. A connection that arrives during a load waits for its end.
func (s *site) forwardTo(ctx context.Context, use func(context.Context, network.Forwarder) error) error {
	s.zonesMu.Lock()
	err := s.zonesMu.Await(ctx, func() bool { return !s.switching })
	z := s.current
	s.zonesMu.Unlock()
	if err != nil {
		return err
	}
	if z.Plan().Standby {
		return ErrStandby
	}
	ctx, cancel := z.bind(ctx)
	defer cancel()
	return use(ctx, z.control)
}

// retireOther removes all that is left of the zone that is not the pod's current one, if there
// is such a zone. After a failure it may be called again.
func (s *site) retireOther() error {
	var z *Zone
	s.changeZones(func() { z = s.other })
	if z == nil {
		return nil
	}
	return z.retire()
}

// retire removes all that is left of a zone that is not its pod's current one. It may be called more than once.
func (z *Zone) retire() error {
	z.retiring.Lock()
	defer z.retiring.Unlock()
	z.Kill(ErrStopped)
	<-z.ended
	if err := z.teardown(); err != nil {
		return err
	}
	if err := z.removeGeneration(); err != nil {
		return err
	}
	z.changeZones(func() {
		if z.other == z {
			z.other = nil
		}
	})
	return nil
}

// Stop destroys the pod's domain and frees its disks. The record and the console log
// stay. After a failure it may be called again.
func (s *site) Stop() error {
	var z *Zone
	// The lock keeps a load from replacing the zone that is being stopped.
	s.changeZones(func() {
		z = s.current
		z.Kill(ErrStopped)
	})
	<-z.ended
	return z.teardown()
}

// Remove stops the pod's zone, and deletes its record and its console log.
func (s *site) Remove() error {
	if err := s.Stop(); err != nil {
		return err
	}
	if err := s.zone().removeGeneration(); err != nil {
		return err
	}
	defer s.recordLock.Close()
	return record.Remove(s.node.Config, s.zone().Plan().Pod.UUID())
}
