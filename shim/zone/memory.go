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
	// growTimeout bounds the wait for a guest to take one step's memory.
	growTimeout = time.Minute
	// wishPause bounds the work that a zone can cause by changing its mind.
	wishPause = 20 * time.Millisecond
	// slack is by how much Xen's count and the guest's may differ.
	slack = 2 * quantity.MiB
	// leastSize is what no wish can take a zone below.
	leastSize = 64 * quantity.MiB
)

// memory is a zone's size, and the limits that it follows from.
type memory struct {
	// mu lets one change be made at a time, with the call that tells the guest.
	mu         broadcast.LongMutex
	size, peak quantity.Bytes
	// borrowed is the most that it maps of a keeper's, beside size. It never changes.
	borrowed quantity.Bytes
	// short is set while Xen has had less to give than the zone wished for.
	short bool
	// thawed is set while a snapshot keeps the size as it is, and is closed afterwards.
	thawed chan struct{}

	pod        plan.Limits
	containers map[uint32]quantity.Bytes
}

// lockThawed takes mu at a moment when no snapshot keeps the size as it is.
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

// limit is what the workload's limits add up to. It is open if some container has none.
func (m *memory) limit() (total quantity.Bytes, open bool) {
	if m.pod.Memory > 0 {
		return m.pod.Memory, false
	}
	for _, limit := range m.containers {
		total, open = total+limit, open || limit == 0
	}
	return total, open
}

// bounds returns the sizes between which the zone may have what it wishes.
func (z *Zone) bounds() (floor, ceiling quantity.Bytes) {
	limit, open := z.memory.limit()
	ceiling = max(z.Plan.Memory, plan.MemoryFor(limit))
	switch {
	case z.Plan.Policy == plan.Static:
		return ceiling, ceiling
	case open:
		ceiling = max(ceiling, min(z.node.Config.Zone.MaxMemory, z.Plan.Reach()))
	}
	if z.Plan.ExactMemory {
		return z.Plan.Memory, ceiling
	}
	return leastSize, ceiling
}

// withFreeMemory runs take with what Xen has free, while no other zone grows.
// Xen itself would let a growing guest drain the host. Spares give way until
// as much is free as the caller wants, unless even the least would be too much.
func (z *Zone) withFreeMemory(lock func(string) (*os.File, error), least, want quantity.Bytes, take func(free quantity.Bytes) error) error {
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
		hopeless := host.Available+quantity.Bytes(z.node.Config.Pool.Size)*z.node.Config.Zone.Memory < least
		if hopeless || usable(host.Available) >= want || z.pool().Yield() != nil {
			return take(host.Available)
		}
	}
}

// usable leaves some free memory for a guest's paging pool and Xen's own tables.
func usable(free quantity.Bytes) quantity.Bytes {
	return free.Minus(8*quantity.MiB+free/128) / quantity.MiB * quantity.MiB
}

func (z *Zone) tooLittle(need, free quantity.Bytes) error {
	var why string
	if limit, _ := z.memory.limit(); limit > 0 && z.Plan.Policy == plan.Static {
		why = fmt.Sprintf(" for a memory limit of %v,", limit)
	}
	return fmt.Errorf("not enough memory: the zone needs %v%s and has %v, and Xen has %v free: %w",
		need, why, z.memory.size, free, errdefs.ErrResourceExhausted)
}

// changeMemory runs change and then resizes the zone to what that returns, as
// far as the bounds and Xen allow. Falling short of the floor is an error, after
// which revert runs.
func (z *Zone) changeMemory(ctx context.Context, change func(*memory) (want quantity.Bytes), revert func(*memory)) error {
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
	floor, ceiling := z.bounds()
	_, failure := channel.Call(ctx, z.Agent, agent.AgentService.SetResources, &agent.Resources{
		MemoryBytes: uint64(m.pod.Memory), MilliCpu: m.pod.MilliCPU,
		ZoneBytes: uint64(m.size), FloorBytes: uint64(floor), Capped: m.short || m.size >= ceiling,
	})
	if err != nil {
		return err
	}
	return failure
}

func (z *Zone) resize(ctx context.Context, want quantity.Bytes) error {
	m := &z.memory
	floor, ceiling := z.bounds()
	// Limits that are lowered take nothing away. The guest gives it back when it can.
	want = max(min(want, max(ceiling, m.size)).RoundUp(quantity.MiB), floor)
	if m.short = false; want < m.size {
		return z.setSize(want)
	}
	for m.size < want && !m.short {
		err := z.withFreeMemory(flock.Exclusive, floor.Minus(m.size), want-m.size, func(free quantity.Bytes) error {
			most := m.size + usable(free)
			if most < floor && m.size < floor {
				return z.tooLittle(floor, free)
			}
			// The kernel's tables for new memory come out of the old, so no
			// step may do more than double it.
			if err := z.setSize(min(want, 2*m.size, most)); err != nil {
				return err
			}
			m.short = m.size == most && most < want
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

// setSize gives the domain a new size. After a failure the zone counts with its
// old one, so that the change can be tried again. The caller holds memory.mu.
func (z *Zone) setSize(size quantity.Bytes) error {
	m := &z.memory
	// Even a call that fails may have let the guest grow.
	m.peak = max(m.peak, size+m.borrowed)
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

// followWishes resizes the zone at the guest's word, for as long as it lives.
func (z *Zone) followWishes() {
	for ; z.life.Err() == nil; time.Sleep(wishPause) {
		wish, err := channel.Poll(z.life, z.Agent, agent.AgentService.WaitMemory, &emptypb.Empty{})
		if err == nil {
			err = z.resizeFor(z.life, wish)
		}
		if err != nil && z.life.Err() == nil {
			log.G(z.life).WithError(err).Warn("resize the zone")
			time.Sleep(time.Second)
		}
	}
}

func (z *Zone) resizeFor(ctx context.Context, wish *agent.MemoryWish) error {
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		if quantity.Bytes(wish.GetFromBytes()) != m.size || wish.GetToBytes() == 0 {
			return m.size // Overtaken by another change.
		}
		return quantity.Bytes(wish.GetToBytes())
	}, nil)
}

// SetContainerLimit lets the zone hold the memory limit of a container.
func (z *Zone) SetContainerLimit(ctx context.Context, handle uint32, limit quantity.Bytes) error {
	var old quantity.Bytes
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		old, m.containers[handle] = m.containers[handle], limit
		return m.size
	}, func(m *memory) { m.containers[handle] = old })
}

// DropContainerLimit forgets a container.
func (z *Zone) DropContainerLimit(handle uint32) {
	z.memory.mu.Lock()
	defer z.memory.mu.Unlock()
	delete(z.memory.containers, handle)
}

// SetPodLimits changes the limits of the whole pod. Its vCPUs stay as they are.
func (z *Zone) SetPodLimits(ctx context.Context, limits plan.Limits) error {
	var old plan.Limits
	return z.changeMemory(ctx, func(m *memory) quantity.Bytes {
		old, m.pod = m.pod, limits
		return m.size
	}, func(m *memory) { m.pod = old })
}
