package zone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/shim/plan"
)

// SetContainerResources records the requests and limits of a new container. If the node cannot meet
// them, nothing changes.
func (z *Zone) SetContainerResources(ctx context.Context, handle uint32, r plan.Resources) error {
	return z.changeBudget(ctx, func(b plan.Budget) plan.Budget { return b.WithContainer(handle, r) })
}

// ResizeContainer is SetContainerResources for a container that exists. It refuses more CPU than the zone has.
func (z *Zone) ResizeContainer(ctx context.Context, handle uint32, r plan.Resources) error {
	if err := z.checkVCPUs(z.Budget().Container(handle), r); err != nil {
		return err
	}
	// containerd 2.3 does not pass on the resize of the pod, which the kubelet has made before this one.
	pod := z.Budget().Pod
	if raised := z.Plan().RaisedByKubelet(os.DirFS(plan.CgroupRoot), pod); raised != pod {
		if err := z.ResizePod(ctx, raised); err != nil {
			return err
		}
	}
	return z.SetContainerResources(ctx, handle, r)
}

// DropContainer forgets the resources of a container. The zone keeps its floor and its cap until
// the next change, because a container that exits is likely to be started again.
func (z *Zone) DropContainer(handle uint32) {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	z.memory.budget = z.memory.budget.WithoutContainer(handle)
}

// ResizePod changes the requests and limits of the whole pod. It refuses more CPU than the zone has.
func (z *Zone) ResizePod(ctx context.Context, r plan.Resources) error {
	if err := z.checkVCPUs(z.Budget().Pod, r); err != nil {
		return err
	}
	return z.changeBudget(ctx, func(b plan.Budget) plan.Budget { return b.WithPod(z.Plan().WithRequest(r)) })
}

// Budget returns the resources of the pod and its containers.
func (z *Zone) Budget() plan.Budget {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	return z.memory.budget
}

// checkVCPUs fails if a resize asks for vCPUs that a new pod would get, and this one cannot.
func (z *Zone) checkVCPUs(before, after plan.Resources) error {
	if need := min(after.VCPUs(), z.hostCPUs); need > max(z.vcpus, before.VCPUs()) {
		return plan.Unsupported("resizing a pod to %d CPUs, when its zone has booted with %d,", after.VCPUs(), z.vcpus)
	}
	return nil
}

// changeBudget secures the floor of an edited budget, and then puts that budget in force.
func (z *Zone) changeBudget(ctx context.Context, edit func(plan.Budget) plan.Budget) error {
	if err := z.budgetMu.LockContext(ctx); err != nil {
		return err
	}
	defer z.budgetMu.Unlock()
	ctx, cancel := z.bind(ctx)
	defer cancel()

	before := z.Budget()
	next := edit(before)
	limit, _ := next.Memory()
	if err := z.Plan().CheckLimit(limit); err != nil {
		return err
	}
	if err := z.secure(ctx, next, 0); err != nil {
		return cmp.Or(z.Err(), err)
	}
	m := &z.memory
	err := z.changeMemory(ctx, func(ctx context.Context) error {
		old := m.budget
		m.budget = edit(old)
		err := z.reachLeast(ctx)
		if err == nil {
			err = z.shareCPU(func(c *cpu) { c.wanted = m.budget.Total() })
		}
		if err != nil {
			m.budget = old
		}
		return err
	})
	if err != nil {
		return cmp.Or(z.Err(), errors.Join(err, z.lowerFloor(z.boundsOf(before).floor)))
	}
	return nil
}

// reachLeast grows the zone to its least size. The caller holds memory.mu.
func (z *Zone) reachLeast(ctx context.Context) error {
	m := &z.memory
	if err := z.resize(ctx, m.size); err != nil {
		return err
	}
	if least := z.bounds().least; m.size < least {
		return fmt.Errorf("not enough memory: the zone needs %v and has %v, and something outside the "+
			"runtime has taken the rest: %w", least, m.size, errdefs.ErrResourceExhausted)
	}
	return nil
}

// cpu holds a zone's share of the host's CPUs.
type cpu struct {
	// mu guards the other fields, and is held while Xen is told of them.
	mu     broadcast.LongMutex
	wanted plan.Resources
	// chores counts the work that the zone is doing for the node: its start, a snapshot, or paging.
	// Others wait for that, so the cap is at least one whole CPU meanwhile.
	chores int
	// inForce is what Xen was last told.
	inForce hypervisor.CPUShare
}

// shareCPU makes an edit, and tells Xen if that changes the zone's share. After a failure the
// zone wants what it wanted before.
func (z *Zone) shareCPU(edit func(*cpu)) error {
	c := &z.cpu
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.wanted
	edit(c)
	r := c.wanted
	if c.chores > 0 && r.CPULimit > 0 {
		r.CPULimit = max(r.CPULimit, 1000)
	}
	if c.chores > 0 {
		r.CPURequest = max(r.CPURequest, choreRequest)
	}
	if z.Plan().Standby {
		r.CPURequest = 0 // Nobody waits for a standby pod.
	}
	share := r.CPUShare(z.vcpus)
	if share == c.inForce {
		return nil
	}
	if err := z.domain.SetCPU(share); err != nil {
		c.wanted = before
		return err
	}
	c.inForce = share
	return nil
}

// choreRequest is the least CPU request, in thousandths, that a zone counts as having during a chore.
const choreRequest = 125

// chore gives the zone the CPU to work for the node, until end is called.
func (z *Zone) chore() (end func(), err error) {
	end = sync.OnceFunc(func() { z.insistOnCPU(func(c *cpu) { c.chores-- }) })
	if err := z.shareCPU(func(c *cpu) { c.chores++ }); err != nil {
		end()
		return nil, err
	}
	return end, nil
}

// hurryLimit bounds what a guest gains by drawing out the start of a container.
const hurryLimit = 10 * time.Second

// Hurry lets a zone with a low CPU limit set up a container at the speed of a chore, until end is
// called. Under runc, that work does not count towards the limit either.
func (z *Zone) Hurry() (end func()) {
	if z.Budget().Total().CPULimit == 0 {
		return func() {}
	}
	end, err := z.chore()
	if err != nil {
		return func() {} // The container only starts more slowly.
	}
	time.AfterFunc(hurryLimit, end)
	return end
}

// insistOnCPU is shareCPU for a change that must not be lost. It tries again each second.
func (z *Zone) insistOnCPU(edit func(*cpu)) {
	if err := z.shareCPU(edit); err != nil && z.Err() == nil {
		log.G(z.ctx).WithError(err).Error("give the zone its own CPU share again")
		time.AfterFunc(time.Second, func() { z.insistOnCPU(func(*cpu) {}) })
	}
}

// reserveMappings holds dom0's grant mappings for some devices, until the zone is torn down.
func (z *Zone) reserveMappings(disks, links int) error {
	var held io.Closer
	err := z.withStandbyRoom(func() (err error) {
		held, err = ledger.Mappings{Config: z.node.Config, Capacity: z.hostMappings}.Reserve(disks, links)
		return err
	})
	if err != nil {
		return err
	}
	z.resources.Push(held.Close)
	z.diskCount.Add(int32(disks))
	return nil
}
