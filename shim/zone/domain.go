package zone

import (
	"context"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// createDomain creates the zone's disks and its domain, which does not run yet.
func (z *Zone) createDomain(ctx context.Context, spec hypervisor.Spec, from *snapshot.Snapshot) (err error) {
	spec.UUID = z.id
	spec.Name = z.Plan().Domain
	// The memory comes first, so that a refusal is quick.
	if err := z.claimDomain(spec.Tables()); err != nil {
		return err
	}
	if err := z.secure(ctx, z.memory.budget, spec.Memory); err != nil {
		return err
	}
	z.memory.size = spec.Memory
	z.memory.peak = max(spec.Memory+spec.Borrowed, spec.Peak)
	if spec.Borrowed > 0 {
		z.joinKeeper(ctx, from)
	}
	if err := z.createDisks(ctx, &spec, from); err != nil {
		return err
	}
	z.Phases.end("disks")
	if from == nil {
		z.domain, err = z.node.Hypervisor.Create(spec)
	} else {
		z.domain, err = z.restoreDomain(spec, from)
	}
	if err != nil {
		return err
	}
	return z.claimDomain(spec.Tables() - spec.PagingPool())
}
