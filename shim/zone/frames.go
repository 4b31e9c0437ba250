package zone

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Nothing here fails a pod: a child without a keeper reads the same bytes from its swap disk.

func (z *Zone) keepers() keeper.Keepers {
	return keeper.Keepers{Hypervisor: z.node.Hypervisor, Config: z.node.Config, Disks: z.node.Disks}
}

// mayShare reports whether the zone's snapshots are to be made ready for sharing.
func (z *Zone) mayShare() bool { return z.node.Config.Sharing.Enabled && z.Plan.Mode == hypervisor.PVH }

// toBorrow is how much of a keeper's memory the zone is to have the use of.
func (z *Zone) toBorrow() quantity.Bytes {
	// A resumed pod has no siblings, and a static one has all of its memory anyway.
	if z.Origin == nil || z.Plan.Resume || z.Plan.Policy == plan.Static || !z.mayShare() {
		return 0
	}
	// A zone has named that size, and must not get more by it than its limit allows.
	size := z.Origin.Zone.Shareable
	if _, ceiling := z.bounds(); size > ceiling || !keeper.Worthwhile(z.node.Config.Sharing, size) {
		return 0
	}
	return size
}

// join finds the zone a keeper, which loads while the zone resumes.
func (z *Zone) join(ctx context.Context, from *snapshot.Snapshot, domain uint32) {
	err := z.keepers().Join(from, z.Plan.Pod.UUID(), domain, func(spec hypervisor.Spec) error {
		return z.withFreeMemory(flock.Shared, spec.Memory, spec.Memory, func(free quantity.Bytes) error {
			if spec.Memory > free {
				return fmt.Errorf("a keeper needs %v, and Xen has %v free", spec.Memory, free)
			}
			_, err := z.node.Hypervisor.Create(spec)
			return err
		})
	})
	if err != nil {
		log.G(ctx).WithError(err).Warn("start the keeper")
	}
}

// loan returns nil for a zone that has no keeper, or whose keeper is not ready in time.
func (z *Zone) loan(ctx context.Context, limit time.Duration) *agent.Loan {
	if z.memory.borrowed == 0 {
		return nil
	}
	loan, err := z.keepers().Loan(ctx, z.Plan.Pod.UUID(), limit)
	if err != nil {
		log.G(ctx).WithError(err).Warn("the zone shares no frames")
	}
	return loan
}
