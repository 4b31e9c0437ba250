package zone

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Part of a load goes to making a domain, its devices and its links. A pod that is likely to load
// a snapshot does that ahead. It is an optimization, so no error in making a blank fails a pod.

// A blank is a generation of a pod's zone that has a domain with no memory yet.
type blank struct {
	hypervisor.Blank
	spec       hypervisor.Spec
	generation *record.Generation
	number     int
	control    ControlLink
	link       Link // nil if the pod has only loopback.
	// resources are freed after the domain.
	resources undo.Stack
}

// ExpectLoad has the pod make a blank in the background, unless it has one. That waits until the node
// is not busy with starts.
func (z *Zone) ExpectLoad() {
	if z.Plan().Mode != hypervisor.PV {
		return // A PVH domain's tables depend on its snapshot.
	}
	ceiling := z.boundsOf(z.Budget()).ceiling
	_ = z.change(func() error { // A zone that has ended needs none.
		z.background(func(ctx context.Context) {
			if err := z.keepBlank(ctx, ceiling); err != nil && ctx.Err() == nil {
				log.G(ctx).WithError(err).Warn("prepare a domain for the pod's next load")
			}
		})
		return nil
	})
}

// keepBlank gives the pod a blank for zones of up to a size. The zone's teardown waits for it, so it
// must take neither mu nor memory.mu.
func (z *Zone) keepBlank(ctx context.Context, size quantity.Bytes) error {
	pause := firstWork
	if z.Plan().Standby {
		pause = quietPoll
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
		return nil
	}
	if err := z.awaitQuiet(ctx); err != nil {
		return err
	}
	// A load holds this lock too, so it finds a whole blank or none.
	if err := z.paging.LockContext(ctx); err != nil {
		return err
	}
	defer z.paging.Unlock()
	var b *blank
	z.changeZones(func() { b = z.blank })
	if b != nil || ctx.Err() != nil {
		return nil
	}
	b = &blank{number: z.number + 1}
	if err := z.makeBlank(ctx, b, size); err != nil {
		return errors.Join(err, z.removeBlank(b))
	}
	z.changeZones(func() { z.blank = b })
	return nil
}

// makeBlank fills in b. After a failure the caller must remove it.
func (z *Zone) makeBlank(ctx context.Context, b *blank, size quantity.Bytes) error {
	p := z.Plan()
	host, err := z.node.Hypervisor.Host()
	if err != nil {
		return err
	}
	b.generation, err = record.NewGeneration(z.node.Config, p.Pod.UUID())
	if err != nil {
		return err
	}
	b.spec = p.Spec(z.node.Config.Zone, host, z.guestNetwork() != nil)
	b.spec.UUID = b.generation.ID
	b.spec.Name = plan.DomainName(p.Pod.ID, b.number)
	b.spec.Peak = size
	// Every snapshot of a pod with a container has these.
	b.spec.Disks = []hypervisor.Disk{
		{Number: snapshot.DataDisk}, {Number: snapshot.SwapDisk}, {Number: snapshot.FirstImageDisk, ReadOnly: true},
	}
	b.Blank, err = z.node.Hypervisor.Prepare(b.spec)
	if err != nil {
		return err
	}
	b.resources.Push(b.Close)
	info, err := b.Info()
	if err != nil {
		return err
	}
	b.control, err = z.node.Links.Control(ctx, info.NIC(agent.ControlNIC))
	if err != nil {
		return err
	}
	b.resources.Push(b.control.Close)
	if z.guestNetwork() == nil {
		return nil
	}
	b.link, err = z.podLink.Attach(ctx, info.NIC(agent.PodNIC), z.node.Config.Zone.LinkRate)
	if err != nil {
		return err
	}
	b.resources.Push(b.link.Close)
	return nil
}

// nextGeneration returns the pod's blank if a snapshot fits into it, and otherwise one that has only
// a new generation. The caller owns the result, and holds paging.
func (z *Zone) nextGeneration(m *snapshot.Manifest) (b *blank, err error) {
	z.changeZones(func() { b, z.blank = z.blank, nil })
	if b != nil {
		// Its domain may have been destroyed from outside.
		_, err := b.Info()
		if err == nil && b.holds(m) {
			return b, nil
		}
		if errdefs.IsNotFound(err) {
			err = nil
		}
		if err := errors.Join(err, z.removeBlank(b)); err != nil {
			return nil, err
		}
	}
	b = &blank{number: z.number + 1}
	return b, z.change(func() error {
		b.generation, err = record.NewGeneration(z.node.Config, z.Plan().Pod.UUID())
		return err
	})
}

func (b *blank) holds(m *snapshot.Manifest) bool {
	wanted := b.spec
	wanted.Mode, wanted.VCPUs = m.Zone.Mode, m.Zone.VCPUs
	wanted.Memory, wanted.Peak = m.Zone.Memory, m.Zone.Peak
	wanted.Disks = nil
	for _, disk := range m.Disks {
		wanted.Disks = append(wanted.Disks, hypervisor.Disk{Number: disk.Number})
	}
	return b.spec.Holds(wanted)
}

// discardBlank removes the pod's blank, if it has one.
func (s *site) discardBlank() error {
	var b *blank
	s.changeZones(func() { b, s.blank = s.blank, nil })
	if b == nil {
		return nil
	}
	return s.removeBlank(b)
}

// removeBlank removes a blank that may be only partly made.
func (s *site) removeBlank(b *blank) error {
	if b.generation == nil {
		return nil
	}
	destroyErr := record.DestroyDomain(s.node.Hypervisor, s.node.Config, b.generation.ID)
	freeErr := b.resources.Run()
	if destroyErr != nil {
		// The node collects a generation that nobody holds.
		return errors.Join(destroyErr, freeErr, b.generation.Close())
	}
	return errors.Join(freeErr, b.generation.Remove())
}
