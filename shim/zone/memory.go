package zone

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	// growTimeout bounds the wait for a guest to take the memory of one step of growth.
	growTimeout = time.Minute
	// resizePause separates resize requests, which bounds the work that a zone can cause with them.
	resizePause = 20 * time.Millisecond
	// slack is how far Xen's count of a zone's memory may differ from the guest's.
	slack = 2 * quantity.MiB
	// minSize is the size below which no resize request can shrink a zone.
	minSize = 64 * quantity.MiB
)

// memory holds a zone's size and the limits that bound it.
type memory struct {
	// mu guards the other fields. It is held for a whole change, including the
	// call that reports the change to the guest.
	mu broadcast.LongMutex
	// size is what the zone has now. peak is the most that it may ever have had, including shared.
	size, peak quantity.Bytes
	// shared is how much of a keeper's memory the zone may map in addition to size.
	// It does not change after the boot.
	shared quantity.Bytes
	// starved is set if Xen could not fully meet the latest resize request.
	starved bool
	// thawed is not nil while a snapshot holds the size fixed. It is closed when that ends.
	thawed chan struct{}

	pod plan.Limits
	// containers holds the memory limit of each container by handle. 0 means no limit.
	containers map[uint32]quantity.Bytes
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

// limit returns the pod's memory limit, or else the sum of its containers' limits.
// unlimited is true if the pod has no limit and some container has none either.
func (m *memory) limit() (total quantity.Bytes, unlimited bool) {
	if m.pod.Memory > 0 {
		return m.pod.Memory, false
	}
	for _, limit := range m.containers {
		total += limit
		if limit == 0 {
			unlimited = true
		}
	}
	return total, unlimited
}

// bounds returns the smallest and the largest size that the zone may request.
// Once the zone runs, the caller holds memory.mu.
func (z *Zone) bounds() (floor, ceiling quantity.Bytes) {
	limit, unlimited := z.memory.limit()
	ceiling = max(z.Plan.Memory, plan.MemoryFor(limit))
	switch {
	case z.Plan.Policy == plan.Static:
		return ceiling, ceiling
	case unlimited:
		ceiling = max(ceiling, min(z.node.Config.Zone.MaxMemory, z.Plan.Reach()))
	}
	if z.Plan.ExactMemory {
		return z.Plan.Memory, ceiling
	}
	return minSize, ceiling
}

// withFreeMemory calls take with the amount of memory that Xen has free. It holds
// the node's memory lock so that no other zone grows meanwhile, because Xen itself
// would let a growing guest drain the host.
//
// First it destroys spares until want is free. It leaves them alone if even the
// whole pool would not free least.
func (z *Zone) withFreeMemory(
	lock func(string) (*os.File, error), least, want quantity.Bytes, take func(free quantity.Bytes) error,
) error {
	held, err := lock(z.node.Config.StateDir)
	if err != nil {
		return err
	}
	defer held.Close()
	for {
		host, err := z.node.Hypervisor.Host()
		if err != nil {
			return err
		}
		inPool := quantity.Bytes(z.node.Config.Pool.Size) * z.node.Config.Zone.Memory
		if host.Available+inPool < least || usable(host.Available) >= want {
			return take(host.Available)
		}
		if err := z.pool().Yield(); err != nil {
			// No spare could be destroyed, so no more memory will become free.
			return take(host.Available)
		}
	}
}

// usable returns how much of the free memory a zone may take. The rest is left for
// the guest's paging pool and Xen's own tables.
func usable(free quantity.Bytes) quantity.Bytes {
	return free.Minus(8*quantity.MiB+free/128) / quantity.MiB * quantity.MiB
}

func (z *Zone) notEnoughMemory(need, free quantity.Bytes) error {
	var why string
	if limit, _ := z.memory.limit(); limit > 0 && z.Plan.Policy == plan.Static {
		why = fmt.Sprintf(" for a memory limit of %v,", limit)
	}
	return fmt.Errorf("not enough memory: the zone needs %v%s and has %v, and Xen has %v free: %w",
		need, why, z.memory.size, free, errdefs.ErrResourceExhausted)
}

// changeMemory calls change and resizes the zone to the size that it returns, as
// far as the bounds and Xen's free memory allow. It is an error if the zone cannot
// reach its floor. After an error it calls revert, unless that is nil. In either
// case it tells the guest the limits and the size that now apply.
func (z *Zone) changeMemory(ctx context.Context, change func(*memory) quantity.Bytes, revert func(*memory)) error {
	ctx, cancel := z.bind(ctx)
	defer cancel()
	m := &z.memory
	if err := m.lockThawed(ctx); err != nil {
		return err
	}
	defer m.mu.Unlock()
	want := change(m)
	limit, _ := m.limit()
	err := z.Plan.CheckLimit(limit)
	if err == nil {
		err = z.resize(ctx, want)
	}
	if err != nil && revert != nil {
		revert(m)
	}
	if m.starved && z.pageOutForGuest(ctx) {
		m.starved = false
	}
	floor, ceiling := z.bounds()
	_, reportErr := channel.Call(ctx, z.Agent, agent.AgentService.SetResources, &agent.Resources{
		MemoryBytes: uint64(m.pod.Memory),
		MilliCpu:    m.pod.MilliCPU,
		ZoneBytes:   uint64(m.size),
		FloorBytes:  uint64(floor),
		Capped:      m.starved || m.size >= ceiling,
		Starved:     m.starved,
	})
	if err != nil {
		return err
	}
	return reportErr
}

// resize brings the zone as close to want as its bounds and Xen's free memory
// allow. The caller holds memory.mu.
func (z *Zone) resize(ctx context.Context, want quantity.Bytes) error {
	m := &z.memory
	floor, ceiling := z.bounds()
	// A lowered limit does not shrink the zone. The guest gives memory back when it can.
	ceiling = max(ceiling, m.size)
	want = min(want, ceiling).RoundUp(quantity.MiB)
	want = max(want, floor)
	m.starved = false
	if want < m.size {
		return z.setSize(want)
	}
	for m.size < want && !m.starved {
		err := z.withFreeMemory(flock.Exclusive, floor.Minus(m.size), want-m.size, func(free quantity.Bytes) error {
			most := m.size + usable(free)
			if most < floor && m.size < floor {
				return z.notEnoughMemory(floor, free)
			}
			// The kernel allocates the tables for new memory from the memory that it
			// already has, so one step may at most double the size.
			if err := z.setSize(min(want, 2*m.size, most)); err != nil {
				return err
			}
			m.starved = m.size == most && most < want
			return nil
		})
		if err != nil {
			return err
		}
		if err := z.awaitSize(ctx); err != nil {
			return err
		}
	}
	return nil
}

// setSize gives the domain a new size. After a failure memory.size keeps its old
// value, so that the change can be tried again. The caller holds memory.mu.
func (z *Zone) setSize(size quantity.Bytes) error {
	m := &z.memory
	// Even a call that fails may have let the guest grow.
	m.peak = max(m.peak, size+m.shared)
	if err := z.domain.SetMemory(size, size); err != nil {
		return err
	}
	m.size = size
	return nil
}

// awaitSize waits until the guest has taken its memory. The caller holds memory.mu.
func (z *Zone) awaitSize(ctx context.Context) error {
	return poll.Until(ctx, growTimeout, fmt.Sprintf("the zone to grow to %v", z.memory.size), func() (bool, error) {
		info, err := z.domain.Info()
		return info.Memory+slack >= z.memory.size, err
	})
}

// serveResizeRequests resizes the zone whenever the guest asks, until the zone ends.
func (z *Zone) serveResizeRequests() {
	for z.ctx.Err() == nil {
		request, err := channel.Poll(z.ctx, z.Agent, agent.AgentService.WaitMemory, &emptypb.Empty{})
		if err == nil {
			err = z.resizeFor(z.ctx, request)
		}
		if err != nil && z.ctx.Err() == nil {
			log.G(z.ctx).WithError(err).Warn("resize the zone")
			time.Sleep(time.Second)
		}
		time.Sleep(resizePause)
	}
}

// resizeFor carries out one resize request of the guest.
func (z *Zone) resizeFor(ctx context.Context, request *agent.MemoryWish) error {
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		if quantity.Bytes(request.GetFromBytes()) != m.size || request.GetToBytes() == 0 {
			return m.size // The request is empty, or another change has overtaken it.
		}
		return quantity.Bytes(request.GetToBytes())
	}, nil)
}

// SetContainerLimit records the memory limit of a container, and grows the zone if
// the limit raises its floor. If the zone cannot hold the limit, the old one stays.
func (z *Zone) SetContainerLimit(ctx context.Context, handle uint32, limit quantity.Bytes) error {
	var old quantity.Bytes
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		old = m.containers[handle]
		m.containers[handle] = limit
		return m.size
	}, func(m *memory) { m.containers[handle] = old })
}

// DropContainerLimit forgets the memory limit of a container. It does not resize the zone.
func (z *Zone) DropContainerLimit(handle uint32) {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	delete(z.memory.containers, handle)
}

// SetPodLimits changes the limits of the whole pod. The number of vCPUs stays the same.
func (z *Zone) SetPodLimits(ctx context.Context, limits plan.Limits) error {
	var old plan.Limits
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		old = m.pod
		m.pod = limits
		return m.size
	}, func(m *memory) { m.pod = old })
}
