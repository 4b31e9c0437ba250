package zone

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// openOrigin opens the snapshot that the zone is to come from, and fits the
// plan to it. The caller closes it.
func (z *Zone) openOrigin() (*snapshot.Snapshot, error) {
	s, err := z.Snapshots().Open(z.Plan.Pod.Namespace, z.Plan.Snapshot)
	if err != nil {
		return nil, err
	}
	if err := z.Plan.FitTo(s.Manifest); err != nil {
		s.Close()
		return nil, z.aboutOrigin(err)
	}
	z.Origin = s.Manifest
	for _, c := range z.Origin.Running() {
		z.memory.containers[c.Handle] = c.MemoryLimit
	}
	return s, nil
}

func (z *Zone) aboutOrigin(err error) error {
	return fmt.Errorf("snapshot %s/%s: %w", z.Plan.Pod.Namespace, z.Plan.Snapshot, err)
}

// cloneDisks gives the zone every disk that the saved kernel knows of. With one
// missing, the restore would succeed and its reads hang.
func (z *Zone) cloneDisks(spec *hypervisor.Spec, s *snapshot.Snapshot) error {
	for _, saved := range s.Disks {
		if err := z.node.Disks.Clone(z.diskFile(saved.Number), s.File(snapshot.DiskFile(saved.Number))); err != nil {
			return err
		}
		if err := z.addDisk(spec, saved.Number, saved.Image); err != nil {
			return err
		}
	}
	// The devices of block volumes come with the containers that have them.
	for i, v := range s.Volumes {
		if v.Kind == snapshot.Block {
			spec.Disks = append(spec.Disks, hypervisor.Disk{Number: snapshot.VolumeDisk(uint32(i + 1)), ReadOnly: v.ReadOnly})
		}
	}
	return nil
}

// restoreDomain checks the saved memory while libxl reads it. The domain does
// not run before both are done.
func (z *Zone) restoreDomain(spec hypervisor.Spec, s *snapshot.Snapshot) (hypervisor.Domain, error) {
	verdict := make(chan error, 1)
	go func() { verdict <- s.CheckRemainder() }()
	domain, err := z.node.Hypervisor.Restore(spec, s.File(snapshot.MemoryFile))
	if damage := <-verdict; damage != nil {
		err = damage
	}
	if err != nil {
		return nil, z.aboutOrigin(err)
	}
	return domain, nil
}

// become tells a restored guest which pod it is now.
func (z *Zone) become(ctx context.Context) error {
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
	// The rest of the time is for a start without the keeper.
	deadline, _ := ctx.Deadline()
	request.Loan = z.loan(ctx, time.Until(deadline)*3/4)
	request.Identity = z.identity()
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.Restore, request)
	return err
}

// Restores counts those that the pod's processes have been through.
func (z *Zone) Restores() int {
	if z.Origin == nil {
		return 0
	}
	return z.Origin.Pod.Restores + 1
}

// files returns what the pod's containers find mounted, by name.
func (z *Zone) files() map[string][]byte {
	files := maps.Clone(z.Plan.Files)
	if files != nil {
		text, _ := json.Marshal(map[string]any{"restores": z.Restores(), "pod": z.Plan.Pod.ID, "snapshot": z.Plan.Snapshot})
		files[plan.RestoredFile] = append(text, '\n')
	}
	return files
}
