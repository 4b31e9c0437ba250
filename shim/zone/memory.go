package zone

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	// growStall is how long a growing guest may go without taking another leastStep.
	growStall = time.Minute
	// leastStep is the smallest growth that helps a guest.
	leastStep = 4 * quantity.MiB
	// resizePause separates resize requests, which bounds the work that a zone can cause with them.
	resizePause = 20 * time.Millisecond
	// slack is how far Xen's count of a zone's memory may differ from the guest's.
	slack = 2 * quantity.MiB
	// minSize is the size below which no resize request can shrink a zone.
	minSize = 64 * quantity.MiB
)

// memory holds a zone's size and the resources that bound it.
type memory struct {
	// claim is the zone's entry in the ledger.
	claim *ledger.Claim
	// shared is how much of a keeper's memory the zone may map in addition to size.
	// It does not change after the boot.
	shared quantity.Bytes
	// spareAtStart is what the node had left beside the zone when that started.
	spareAtStart quantity.Bytes

	// mu guards the fields below. It is held for a whole change, including the call that
	// reports the change to the guest, but never while another zone is waited for.
	mu broadcast.LongMutex
	// size is what the zone has now. peak is the most that it may ever have had, including shared.
	size, peak quantity.Bytes
	// promised is the size that the ledger has secured for the zone.
	promised quantity.Bytes
	// starved is set if the node had nothing for the latest resize request. The guest may then
	// keep swap on its swap disk.
	starved bool
	swap    quantity.Bytes
	// thawed is not nil while a snapshot holds the size fixed. It is closed when that ends.
	thawed chan struct{}
	budget plan.Budget
}

// lockThawed waits until no snapshot holds the size fixed. If it returns nil, the caller holds mu.
func (m *memory) lockThawed(ctx context.Context) error {
	for {
		if err := m.mu.LockContext(ctx); err != nil {
			return err
		}
		thawed := m.thawed
		if thawed == nil {
			return nil
		}
		m.mu.Unlock()
		select {
		case <-thawed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// thaw lets the size change again. The caller holds mu.
func (m *memory) thaw() {
	if m.thawed != nil {
		close(m.thawed)
		m.thawed = nil
	}
}

// bounds are the sizes that a zone moves between.
type bounds struct {
	// least and ceiling are the smallest and the largest size that the zone may request.
	least, ceiling quantity.Bytes
	// floor is the size that it can always have.
	floor quantity.Bytes
}

// boundsOf returns the zone's bounds under a budget.
func (z *Zone) boundsOf(budget plan.Budget) bounds {
	devices := plan.DeviceMemory(z.vcpus, int(z.diskCount.Load()))
	limit, unlimited := budget.Memory()
	request := plan.MemoryFor(budget.Total().MemoryRequest) + devices
	b := bounds{least: minSize, ceiling: max(z.Plan().Memory, plan.MemoryFor(limit)+devices)}
	if unlimited || limit == 0 {
		b.ceiling = max(b.ceiling, request)
	}
	switch {
	case z.Plan().Policy == plan.Static:
		b.least = b.ceiling
	case z.Plan().ExactMemory:
		b.least = z.Plan().Memory
	}
	if unlimited && z.Plan().Policy != plan.Static {
		b.ceiling = max(b.ceiling, min(z.node.Config.Zone.MaxMemory, z.Plan().Reach()))
	}
	b.floor = max(b.least, min(request, b.ceiling))
	return b
}

// bounds returns the zone's bounds now. Once the zone runs, the caller holds memory.mu.
func (z *Zone) bounds() bounds { return z.boundsOf(z.memory.budget) }

// changeMemory calls change with memory.mu held. Whether or not that fails, it then tells the guest
// the limits and the size that apply.
func (z *Zone) changeMemory(ctx context.Context, change func(context.Context) error) error {
	ctx, cancel := z.bind(ctx)
	defer cancel()
	m := &z.memory
	if err := m.lockThawed(ctx); err != nil {
		return err
	}
	defer m.mu.Unlock()
	err := change(ctx)
	_, reportErr := channel.Call(ctx, z.Agent, agent.AgentService.SetResources, z.resourcesForGuest())
	if err != nil {
		return err
	}
	return reportErr
}

// resourcesForGuest says what the pod has. The caller holds memory.mu.
func (z *Zone) resourcesForGuest() *agent.Resources {
	m, b := &z.memory, z.bounds()
	pod, total := m.budget.PodLimits(), m.budget.Total()
	visible := total.MemoryLimit
	if visible == 0 {
		visible = plan.WorkloadIn(b.ceiling)
	}
	return &agent.Resources{
		MemoryBytes:  uint64(pod.MemoryLimit),
		MilliCpu:     pod.CPULimit,
		RequestBytes: uint64(total.MemoryRequest),
		VisibleBytes: uint64(visible),
		ZoneBytes:    uint64(m.size),
		FloorBytes:   uint64(b.least),
		Capped:       m.starved || m.size >= b.ceiling,
		Starved:      m.starved,
		SwapBytes:    uint64(m.swap),
	}
}

// within returns the size nearest to want that the zone may request. A lowered limit does not
// shrink the zone, since the guest gives memory back when it can.
func (b bounds) within(want, size quantity.Bytes) quantity.Bytes {
	return max(min(want, max(b.ceiling, size)).RoundUp(quantity.MiB), b.least)
}

// resize brings the zone as close to want as its bounds and the ledger allow. It takes nothing
// from other zones. The caller holds memory.mu.
func (z *Zone) resize(ctx context.Context, want quantity.Bytes) error {
	m := &z.memory
	want = z.bounds().within(want, m.size)
	if want < m.size {
		return z.setSize(want)
	}
	for m.size < want {
		// The kernel allocates the tables for new memory from the memory that it
		// already has, so one step may at most double the size.
		granted, err := z.claimGrowth(min(want, 2*m.size))
		if err != nil || granted == m.size {
			return err
		}
		if err := z.setSize(granted); err != nil {
			return err
		}
		if err := z.awaitSize(ctx); err != nil {
			return err
		}
	}
	return nil
}

// claimGrowth takes as much of a larger size from the ledger as it has, and returns that size.
// The caller holds memory.mu.
func (z *Zone) claimGrowth(want quantity.Bytes) (granted quantity.Bytes, err error) {
	m := &z.memory
	err = m.claim.Change(func(own *ledger.Holding, node ledger.Node) error {
		granted = max(min(want, attainable(*own, node, m.promised)), m.size)
		own.Size = granted
		own.ColdAt = max(own.ColdAt, time.Now().Add(busyAfterGrowth).Unix())
		return nil
	})
	return granted, err
}

// attainable is the largest size that a zone can have at once. What it has been promised is its
// own, even while others have been promised more than is free.
func attainable(own ledger.Holding, node ledger.Node, promised quantity.Bytes) quantity.Bytes {
	return max(node.Room(own), min(promised, node.Reach(own, 0).RoundDown(quantity.MiB)))
}

// setSize gives the domain a new size. After a failure memory.size keeps its old
// value, so that the change can be tried again. The caller holds memory.mu.
func (z *Zone) setSize(size quantity.Bytes) error {
	m := &z.memory
	// Even a call that fails may have let the guest grow.
	m.peak = max(m.peak, size+m.shared)
	err := z.domain.SetMemory(size, size)
	if err == nil {
		m.size = size
	}
	claimErr := m.claim.Edit(func(own *ledger.Holding) { own.Size = m.size })
	if err != nil {
		return err
	}
	return claimErr
}

// awaitSize waits for as long as the guest keeps taking its memory. The caller holds memory.mu.
func (z *Zone) awaitSize(ctx context.Context) error {
	size := z.memory.size
	for taken := quantity.Bytes(0); taken+slack < size; {
		next := min(taken+leastStep, size-slack)
		err := poll.Until(ctx, growStall, fmt.Sprintf("the zone to grow to %v", size), func() (bool, error) {
			info, err := z.domain.Info()
			taken = info.Memory
			return taken >= next, err
		})
		if err != nil {
			return err
		}
		if taken+slack < size {
			time.Sleep(resizePause)
		}
	}
	return nil
}

// serveResizeRequests resizes the zone whenever the guest asks, until the zone ends.
func (z *Zone) serveResizeRequests() {
	for z.ctx.Err() == nil {
		request, err := channel.Poll(z.ctx, z.Agent, agent.AgentService.WaitMemory, &emptypb.Empty{})
		if err == nil {
			err = z.serveResizeRequest(z.ctx, request)
		}
		if err != nil && z.ctx.Err() == nil {
			log.G(z.ctx).WithError(err).Warn("resize the zone")
			time.Sleep(time.Second)
		}
		time.Sleep(resizePause)
	}
}

// serveResizeRequest carries out one resize request of the guest. If the node has no memory for
// it, other zones are asked for theirs.
func (z *Zone) serveResizeRequest(ctx context.Context, request *agent.MemoryWish) error {
	swap, err := z.makeRoomToGrow(ctx, request)
	if err != nil {
		// The guest must get an answer all the same.
		log.G(ctx).WithError(err).Warn("find memory for the zone")
	}
	return z.resizeFor(ctx, request, swap)
}

// resizeFor answers a resize request with what the ledger has. If that is nothing, the guest may
// keep swap on its swap disk.
func (z *Zone) resizeFor(ctx context.Context, request *agent.MemoryWish, swap quantity.Bytes) error {
	m := &z.memory
	return z.changeMemory(ctx, func(ctx context.Context) error {
		before := m.size
		if quantity.Bytes(request.GetFromBytes()) != before || request.GetToBytes() == 0 {
			return nil // The request is empty, or another change has overtaken it.
		}
		want := z.bounds().within(quantity.Bytes(request.GetToBytes()), before)
		m.starved = false
		if err := z.resize(ctx, want); err != nil {
			return err
		}
		m.starved = m.size < min(want, before+leastStep) && !z.pageOutForGuest(ctx)
		m.swap = swap
		return z.notePaged(request)
	})
}

// notePaged records what the guest has on its swap disk. The caller holds memory.mu.
func (z *Zone) notePaged(request *agent.MemoryWish) error {
	paged := min(quantity.Bytes(request.GetPagedBytes()), z.bounds().ceiling)
	return z.memory.claim.Edit(func(own *ledger.Holding) { own.Paged = paged })
}
