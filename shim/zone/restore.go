package zone

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// openOrigin opens the snapshot that a new pod is restored from, and fits the plan
// to it. The caller must close the snapshot.
func (s *site) openOrigin(p *plan.Plan) (*snapshot.Snapshot, error) {
	from, err := s.Snapshots().Open(p.Pod.Namespace, p.Snapshot)
	if errdefs.IsNotFound(err) && !p.Resume {
		// The pod may name a Snapshot resource.
		if name, aliasErr := s.Snapshots().ByAlias(p.Pod.Namespace, p.Snapshot); aliasErr == nil {
			from, err = s.Snapshots().Open(p.Pod.Namespace, name)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := p.FitTo(from.Manifest); err != nil {
		from.Close()
		return nil, originError(p, err)
	}
	for _, c := range from.Running() {
		p.Budget = p.Budget.WithContainer(c.Handle, plan.SavedResources(c))
	}
	return from, nil
}

func originError(p *plan.Plan, err error) error {
	return fmt.Errorf("snapshot %s/%s: %w", p.Pod.Namespace, p.Snapshot, err)
}

// cloneDisks gives the zone every disk that the saved kernel knows of. If one were
// missing, the restore would succeed but reads from that disk would hang.
func (z *Zone) cloneDisks(spec *hypervisor.Spec, s *snapshot.Snapshot) error {
	for _, saved := range s.Disks {
		saved.Sector = cmp.Or(saved.Sector, block.SmallSector)
		source := s.File(snapshot.DiskFile(saved.Number))
		if err := z.node.Disks.Clone(z.diskFile(saved.Number), source); err != nil {
			return err
		}
		if err := z.addDisk(spec, saved); err != nil {
			return err
		}
	}
	// A block volume gets its device later, when the container that uses it is created.
	for i, v := range s.Volumes {
		if v.Kind == snapshot.Block {
			if err := z.reserveMappings(1, 0); err != nil {
				return err
			}
			disk := hypervisor.Disk{Number: snapshot.VolumeDisk(uint32(i + 1)), ReadOnly: v.ReadOnly}
			spec.Disks = append(spec.Disks, disk)
		}
	}
	return nil
}

// restoreDomain creates the domain from the saved memory, and verifies that memory's
// checksum in parallel. The domain does not run before both have finished.
func (z *Zone) restoreDomain(spec hypervisor.Spec, s *snapshot.Snapshot) (hypervisor.Domain, error) {
	if z.beforeRestore != nil {
		if err := z.beforeRestore(); err != nil {
			return nil, err
		}
	}
	checked := make(chan error, 1)
	go func() { checked <- s.CheckRemainder() }()
	restore := z.node.Hypervisor.Restore
	if z.prepared != nil {
		restore = z.prepared.Restore
	}
	domain, err := restore(spec, s.File(snapshot.MemoryFile))
	if damage := <-checked; damage != nil {
		err = damage
	}
	if err != nil {
		return nil, originError(z.Plan(), err)
	}
	return domain, nil
}

// setUpRestored gives a restored guest its new identity, and tells it which containers to keep.
func (z *Zone) setUpRestored(ctx context.Context) error {
	request := &agent.RestoreRequest{}
	for _, c := range z.Origin.Running() {
		request.Keep = append(request.Keep, c.Handle)
	}
	z.memory.mu.Lock()
	err := z.awaitSize(ctx)
	z.memory.mu.Unlock()
	if err != nil {
		return err
	}
	if z.Plan().Resume {
		if err := z.checkRoomToResume(ctx); err != nil {
			return err
		}
	}
	// A quarter of the remaining time is kept for starting without the keeper.
	deadline, _ := ctx.Deadline()
	request.Loan = z.sharedMapping(ctx, time.Until(deadline)*3/4)
	z.borrows = request.Loan != nil
	if err := z.claimDomain(hypervisor.Spec{Borrowed: z.memory.shared}.LaterTables()); err != nil {
		return err
	}
	request.Identity = z.identity()
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.Restore, request)
	return err
}

// Restores returns how many restores the pod's processes have been through.
func (z *Zone) Restores() int {
	if z.Origin == nil {
		return 0
	}
	return z.Origin.Pod.Restores + 1
}

// files returns the contents of the files that are mounted into the pod's containers, by name.
func (z *Zone) files() map[string][]byte {
	if z.Plan().Files == nil {
		return nil
	}
	restored := map[string]any{"restores": z.Restores(), "pod": z.Plan().Pod.ID, "snapshot": z.Plan().Snapshot}
	text, _ := json.Marshal(restored) // Strings and numbers always encode.
	files := maps.Clone(z.Plan().Files)
	files["hosts"] = z.Plan().Hosts(z.guestNetwork().GetAddresses())
	files[plan.RestoredFile] = append(text, '\n')
	return files
}
