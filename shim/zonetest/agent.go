package zonetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// The sizes that a guest reports for a snapshot.
const (
	// FrozenSize is the least that it can be while it is frozen.
	FrozenSize = 96 * quantity.MiB
	// WorkingSize is what it needs to go on after that.
	WorkingSize = 160 * quantity.MiB
	// ShareableSize is what a keeper could hold for its children.
	ShareableSize = 64 * quantity.MiB
)

// agentService has the calls that concern the whole pod. processes.go has the rest.
type agentService struct{ *Guest }

// call is the shape of a call that returns nothing.
func (s agentService) call(ctx context.Context, act func(*memory) error) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.do(ctx, func() error { return act(&s.memory) })
}

func (s agentService) Hello(ctx context.Context, r *agent.HelloRequest) (*agent.HelloResponse, error) {
	s.session.Begin(r.GetEpoch(), func() { s.update(s.dropLastEpoch) })
	response := &agent.HelloResponse{}
	return response, s.do(ctx, func() error {
		s.memory.Epoch = r.GetEpoch()
		response.Version = s.memory.Version
		return nil
	})
}

func (s agentService) dropLastEpoch() {
	maps.DeleteFunc(s.memory.Processes, func(_ uint32, p *process) bool { return !p.first() })
	for _, p := range s.memory.Processes {
		p.Stdout = ""
	}
}

func (s agentService) SetupPod(ctx context.Context, r *agent.SetupPodRequest) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		if m.Identity != nil {
			return errors.New("the pod has been set up already")
		}
		m.Identity = r.GetIdentity()
		return nil
	})
}

func (s agentService) SetResources(ctx context.Context, r *agent.Resources) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		m.Resources = r
		return nil
	})
}

func (s agentService) WaitMemory(ctx context.Context, _ *emptypb.Empty) (*agent.MemoryWish, error) {
	request := &agent.MemoryWish{}
	return request, s.when(ctx, func() bool { return s.memory.WantedBytes > 0 }, func() error {
		request.FromBytes = s.memory.Resources.GetZoneBytes()
		request.ToBytes = s.memory.WantedBytes
		request.PagedBytes = s.memory.PagedBytes
		request.Thrashing = s.memory.Thrashing
		s.memory.WantedBytes = 0
		return nil
	})
}

func (s agentService) needDisk(number uint32) error {
	if disk, _ := s.Domain.Disk(number); disk.Device == "" {
		return fmt.Errorf("the zone has no disk %d", number)
	}
	return nil
}

func (s agentService) MountImage(ctx context.Context, r *agent.MountImageRequest) (*emptypb.Empty, error) {
	if err := s.needDisk(r.GetDisk()); err != nil {
		return nil, err
	}
	return s.call(ctx, func(m *memory) error {
		m.Images[r.GetDisk()] = true
		return nil
	})
}

// The guest has no volumes. It accepts the calls for them, so that a pod can have some.

func (agentService) MountVolume(context.Context, *agent.MountVolumeRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

func (agentService) MountShares(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

func (agentService) Fill(context.Context, *agent.FillRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

func (s agentService) FindDisk(_ context.Context, r *agent.Ref) (*agent.Device, error) {
	return &agent.Device{Major: 202, Minor: 16 * r.GetHandle()}, s.needDisk(r.GetHandle())
}

func (s agentService) ListConnections(ctx context.Context, _ *emptypb.Empty) (*agent.Connections, error) {
	list := &agent.Connections{}
	return list, s.do(ctx, func() error {
		list.Connections = slices.Clone(s.memory.Connections)
		return nil
	})
}

func (s agentService) Abort(ctx context.Context, r *agent.Connections) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		for _, aborted := range r.GetConnections() {
			m.Connections = slices.DeleteFunc(m.Connections, func(c *agent.Connection) bool {
				return c.GetPeer() == aborted.GetPeer()
			})
		}
		return nil
	})
}

func (s agentService) PageOut(ctx context.Context, r *agent.PageOutRequest) (*agent.MemoryWish, error) {
	if r.GetReclaim().GetWithoutDisk() {
		return s.reclaim(ctx, &agent.Reclaim{})
	}
	if err := s.needDisk(r.GetDisk()); err != nil {
		return nil, err
	}
	if r.GetReclaim() != nil && peek(s.Guest, func(m *memory) uint32 { return m.Version }) >= 3 {
		return s.reclaim(ctx, r.GetReclaim())
	}
	request := &agent.MemoryWish{ToBytes: uint64(WorkingSize)}
	return request, s.do(ctx, func() error {
		s.memory.Sharing = r.GetShareFrames()
		s.memory.PagedBytes += s.memory.HeapBytes
		s.memory.HeapBytes = 0
		request.FromBytes = s.memory.Resources.GetZoneBytes()
		return nil
	})
}

// reclaim pages out a part of the heap, and asks to be smaller by that much.
func (s agentService) reclaim(ctx context.Context, r *agent.Reclaim) (*agent.MemoryWish, error) {
	request := &agent.MemoryWish{}
	return request, s.do(ctx, func() error {
		m := &s.memory
		pageable := m.HeapBytes
		if r.GetColdOnly() {
			pageable -= min(pageable, m.HotBytes)
		}
		paged := min(r.GetBytes(), pageable)
		m.HeapBytes -= paged
		m.PagedBytes += paged
		request.FromBytes = m.Resources.GetZoneBytes()
		request.ToBytes = request.GetFromBytes() - paged
		request.PagedBytes = m.PagedBytes
		return nil
	})
}

func (s agentService) Freeze(ctx context.Context, _ *agent.FreezeRequest) (*agent.Frozen, error) {
	frozen := &agent.Frozen{
		LeastBytes:   uint64(FrozenSize),
		WorkingBytes: uint64(WorkingSize),
		Containers:   map[uint32]*agent.FrozenContainer{},
	}
	return frozen, s.do(ctx, func() error {
		s.memory.Frozen = true
		if s.memory.Sharing {
			frozen.ShareableBytes = uint64(ShareableSize)
		}
		for handle, p := range s.memory.Processes {
			if p.first() {
				frozen.Containers[handle] = &agent.FrozenContainer{Exited: p.Exited, Exit: p.exit()}
			}
		}
		return nil
	})
}

func (s agentService) Thaw(ctx context.Context, r *agent.ThawRequest) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		m.Frozen = false
		m.Loan = r.GetLoan()
		return nil
	})
}

func (s agentService) Restore(ctx context.Context, r *agent.RestoreRequest) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		if !m.Frozen {
			return errors.New("the zone is not a copy of a frozen one")
		}
		// A real kernel would hang at its first read of a disk that is missing.
		for number := range m.Images {
			if err := s.needDisk(number); err != nil {
				return err
			}
		}
		maps.DeleteFunc(m.Processes, func(handle uint32, _ *process) bool { return !slices.Contains(r.GetKeep(), handle) })
		for _, p := range m.Processes {
			p.Paused = true
		}
		m.Frozen = false
		m.Identity = r.GetIdentity()
		m.Loan = r.GetLoan()
		return nil
	})
}

func (s agentService) StandBy(ctx context.Context, _ *agent.StandByRequest) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		m.Frozen = true
		return nil
	})
}

func (s agentService) Claim(ctx context.Context, id *agent.Identity) (*emptypb.Empty, error) {
	return s.call(ctx, func(m *memory) error {
		id.Network = m.Identity.GetNetwork()
		m.Identity = id
		m.Frozen = false
		return nil
	})
}
