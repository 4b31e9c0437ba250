package zone

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/metrics"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A restored zone starts small, with its workload's memory on the swap disk, and grows as the
// workload reads that memory. This file deals with a node that has no room for that growth.

// pagingVersion is the first version of the protocol whose guests page by themselves when they are starved.
const pagingVersion = 2

// workloadMemory asks the guest how much of its workload is only on the swap disk, and how much more
// could be written there.
func (z *Zone) workloadMemory(ctx context.Context) (paged, pageable quantity.Bytes, err error) {
	stats, err := channel.Query(ctx, z.Agent, agent.AgentService.Stats, &agent.Ref{})
	if err != nil {
		return 0, 0, err
	}
	memory := metrics.Parse(stats.GetFiles()).GetMemory()
	paged = quantity.Bytes(metrics.Paged(stats.GetFiles()))
	pageable = quantity.Bytes(memory.GetActiveAnon() + memory.GetInactiveAnon())
	return paged, pageable, nil
}

// checkRoomToResume fails if Xen could make no room for the memory that a frozen zone has on its swap disk.
// A pod is better off suspended than paging from its first instruction. The children of a fork are
// not checked, because most of them read only a part of that memory.
func (z *Zone) checkRoomToResume(ctx context.Context) error {
	paged, _, err := z.workloadMemory(ctx)
	if err != nil {
		return err
	}
	m := &z.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	// The guest has reported paged, so it is bounded here.
	need := m.size + min(paged, min(m.peak, z.bounds().ceiling).Minus(m.size)).RoundUp(quantity.MiB)
	own, node, err := m.claim.Look()
	if err != nil {
		return err
	}
	if room := max(node.RoomAfterReclaim(own, z.inSpares()), m.promised, m.size); room < need {
		return fmt.Errorf("not enough memory: the zone needs %v to resume, and Xen can give it %v: %w",
			need, room, errdefs.ErrResourceExhausted)
	}
	return nil
}

// pageOutForGuest makes room in a starved zone whose guest is too old to page by itself. It reports
// whether it has done so. The caller holds memory.mu.
func (z *Zone) pageOutForGuest(ctx context.Context) bool {
	// To give back a keeper's frames, the guest would wait for the resize that the caller is in.
	if z.Origin == nil || z.Agent.Version() >= pagingVersion || z.memory.shared > 0 {
		return false
	}
	paged, pageable, err := z.workloadMemory(ctx)
	if err == nil {
		// The workload may use the disk for no more than the zone has once held.
		if paged == 0 || paged+pageable > z.memory.peak || pageable <= slack {
			return false
		}
		_, err = channel.Call(ctx, z.Agent, agent.AgentService.PageOut, &agent.PageOutRequest{Disk: snapshot.SwapDisk})
	}
	if err != nil {
		log.G(ctx).WithError(err).Warn("page out a zone that cannot grow")
	}
	return err == nil
}
