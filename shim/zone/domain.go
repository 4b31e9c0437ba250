package zone

import (
	"context"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// createDomain creates the zone's disks and its domain, which does not run yet.
func (z *Zone) createDomain(ctx context.Context, spec hypervisor.Spec, from *snapshot.Snapshot) (err error) {
	spec.UUID = z.Plan.Pod.UUID()
	spec.Name = z.Plan.Domain
	if err := z.createDisks(ctx, &spec, from); err != nil {
		return err
	}
	z.Phases.end("disks")
	floor, _ := z.bounds()
	need := max(floor, spec.Memory)
	// The lock is shared, so domains can be created in parallel. If they race for
	// the last memory, the loser fails cleanly.
	return z.withFreeMemory(flock.Shared, need, need, func(free quantity.Bytes) (err error) {
		if need > free {
			return z.notEnoughMemory(need, free)
		}
		z.memory.size = spec.Memory
		z.memory.peak = max(spec.Memory+spec.Borrowed, spec.Peak)
		if from == nil {
			z.domain, err = z.node.Hypervisor.Create(spec)
		} else {
			z.domain, err = z.restoreDomain(spec, from)
		}
		return err
	})
}
