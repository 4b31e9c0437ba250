package zone

import (
	"context"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Sharing frames is an optimization, so no error in this file fails a pod. A child
// without a keeper reads the same bytes from its swap disk.

func (z *Zone) keepers() keeper.Keepers {
	return keeper.Keepers{Hypervisor: z.node.Hypervisor, Config: z.node.Config, Disks: z.node.Disks}
}

// mayShare reports whether the zone can share frames, as a parent or as a child.
func (z *Zone) mayShare() bool {
	return z.node.Config.Sharing.Enabled && z.Plan().Mode == hypervisor.PVH
}

// sizeToShare returns how much of a keeper's memory the zone will map, or 0 for none.
func (z *Zone) sizeToShare() quantity.Bytes {
	// A resumed pod has no siblings, and a static one has all of its memory anyway.
	if z.Origin == nil || z.Plan().Resume || z.Plan().Policy == plan.Static || !z.mayShare() {
		return 0
	}
	// The parent's guest reported this size, so it must not lift the child above its limit.
	size := z.Origin.Zone.Shareable
	if size > z.bounds().ceiling || !keeper.Worthwhile(z.node.Config.Sharing, size) {
		return 0
	}
	return size
}

// joinKeeper registers the zone with the keeper of its snapshot, and starts that
// keeper if there is none. The keeper boots and loads its frames while the zone is restored.
func (z *Zone) joinKeeper(ctx context.Context, from *snapshot.Snapshot) {
	err := z.keepers().Join(from, z.id, func(spec hypervisor.Spec) error {
		// A keeper saves memory only in the long run, so no zone gives way to it.
		if err := z.yieldSpares(spec.Memory + spec.Tables()); err != nil {
			return err
		}
		return z.memoryLedger().Create(spec)
	})
	if err != nil {
		log.G(ctx).WithError(err).Warn("start the keeper")
	}
}

// admitToKeeper tells the zone's keeper, if it has one, of the zone's domain.
func (z *Zone) admitToKeeper(ctx context.Context, domain uint32) {
	if err := z.keepers().Admit(z.id, domain); err != nil {
		log.G(ctx).WithError(err).Warn("ask the keeper for its frames")
	}
}

// sharedMapping returns what the guest needs to map its keeper's frames. It returns
// nil if the zone has no keeper, or if the keeper is not ready within limit.
func (z *Zone) sharedMapping(ctx context.Context, limit time.Duration) *agent.Loan {
	if z.memory.shared == 0 {
		return nil
	}
	mapping, err := z.keepers().Loan(ctx, z.id, limit)
	if err != nil {
		log.G(ctx).WithError(err).Warn("the zone shares no frames")
	}
	return mapping
}

// renewedMapping is sharedMapping for a zone that goes on after a snapshot. A guest learns which frames
// its keeper holds only at its start. If it had no keeper then, it may still know an ancestor's, and
// would map the wrong frames.
func (z *Zone) renewedMapping(ctx context.Context) *agent.Loan {
	if !z.borrows {
		return nil
	}
	return z.sharedMapping(ctx, 0)
}
