package guest

import (
	"context"
	"errors"
	"log"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/guest/container"
	"github.com/edera-shim/edera/guest/memory"
	"github.com/edera-shim/edera/guest/pod"
	"github.com/edera-shim/edera/guest/session"
	"github.com/edera-shim/edera/guest/volume"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// service adds the calls that concern the whole pod to those of containers and volumes.
type service struct {
	*container.Manager
	*volume.Volumes
	forwarder *pod.Forwarder
	session   session.Session
	balloon   *memory.Balloon
	layer     memory.Layer
}

func (s *service) Hello(_ context.Context, r *agent.HelloRequest) (*agent.HelloResponse, error) {
	s.session.Begin(r.GetEpoch(), func() {
		s.Reset()
		s.forwarder.Reset()
	})
	return &agent.HelloResponse{Version: min(agent.Version, r.GetVersion())}, nil
}

func (s *service) SetupPod(ctx context.Context, r *agent.SetupPodRequest) (*emptypb.Empty, error) {
	err := pod.Setup(ctx, r)
	if err == nil && r.GetWorkloadApi() {
		err = s.forwarder.ServeWorkloadAPI()
	}
	return &emptypb.Empty{}, err
}

func (*service) ListConnections(context.Context, *emptypb.Empty) (*agent.Connections, error) {
	return pod.Connections()
}

func (*service) Abort(_ context.Context, r *agent.Connections) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, pod.Abort(r)
}

func (s *service) SetResources(_ context.Context, r *agent.Resources) (*emptypb.Empty, error) {
	// All three steps run, even if one fails.
	memoryErr := s.balloon.SetResources(r)
	viewErr := memory.ShowLimit(r.GetVisibleBytes())
	cpuErr := pod.LimitCPU(r.GetMilliCpu())
	return &emptypb.Empty{}, errors.Join(memoryErr, viewErr, cpuErr)
}

func (s *service) Exec(ctx context.Context, r *agent.ExecRequest) (*agent.Started, error) {
	s.balloon.Wake()
	return s.Manager.Exec(ctx, r)
}

func (s *service) WaitMemory(ctx context.Context, _ *emptypb.Empty) (*agent.MemoryWish, error) {
	return s.balloon.AwaitResizeRequest(ctx)
}

func (*service) LimitDisk(_ context.Context, r *agent.DiskLimit) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, pod.LimitDisk(r.GetRoomBytes())
}

func (*service) MeasureDisk(ctx context.Context, _ *emptypb.Empty) (*agent.DiskUsage, error) {
	return pod.MeasureDisk(ctx, agent.DataDir)
}

func (*service) ReadClock(context.Context, *emptypb.Empty) (*agent.ClockReading, error) {
	return &agent.ClockReading{UnixNanos: time.Now().UnixNano()}, nil
}

func (s *service) AdjustClock(_ context.Context, r *agent.ClockAdjustment) (*emptypb.Empty, error) {
	err := pod.AdjustClock(time.Duration(r.GetOffsetNanos()), r.GetGradual())
	for _, h := range s.Histories() {
		h.ClockSet(time.Now())
	}
	return &emptypb.Empty{}, err
}

func (*service) MountImage(ctx context.Context, r *agent.MountImageRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, pod.MountImage(ctx, r)
}

func (s *service) PageOut(ctx context.Context, r *agent.PageOutRequest) (*agent.MemoryWish, error) {
	reclaim := r.GetReclaim()
	if !reclaim.GetWithoutDisk() {
		disk, err := pod.OpenDisk(ctx, r.GetDisk())
		if err != nil {
			return nil, err
		}
		disk.Close()
		if err := s.layer.Enable(disk.Name(), r.GetShareFrames()); err != nil {
			return nil, err
		}
	}
	if reclaim != nil {
		return s.balloon.Reclaim(ctx, reclaim.GetBytes(), reclaim.GetColdOnly())
	}
	// Both steps run, even if one fails.
	detachErr := s.layer.Frames.Detach()
	refreshErr := s.balloon.Refresh()
	if err := errors.Join(detachErr, refreshErr); err != nil {
		return nil, err
	}
	if err := s.layer.PageOut(ctx); err != nil {
		return nil, err
	}
	s.balloon.AllowPaging()
	return s.balloon.ShrinkNow()
}

func (s *service) Freeze(ctx context.Context, r *agent.FreezeRequest) (*agent.Frozen, error) {
	if err := pod.Cgroup.Freeze(ctx, true); err != nil {
		return nil, err
	}
	containers := s.Describe()
	// This writes to the disk, so it comes before Seal.
	for _, h := range s.Histories() {
		h.Frozen(r.GetSnapshot())
	}
	shareable, err := s.layer.Seal(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.Drain(ctx); err != nil {
		return nil, err
	}
	s.balloon.AllowPaging()
	least, working := s.balloon.Bounds()
	return &agent.Frozen{
		LeastBytes:     least,
		WorkingBytes:   working,
		Containers:     containers,
		ShareableBytes: shareable,
	}, nil
}

func (s *service) Thaw(ctx context.Context, r *agent.ThawRequest) (*emptypb.Empty, error) {
	logSharingFailure(s.layer.Frames.Reattach(r.GetLoan()))
	s.balloon.Wake()
	// The workload's bounds were set while the zone was at its smallest, so they need a refresh.
	refreshErr := s.balloon.Refresh()
	s.layer.AfterSnapshot()
	// The workload is thawed even if the refresh has failed.
	thawErr := pod.Cgroup.Freeze(ctx, false)
	return &emptypb.Empty{}, errors.Join(refreshErr, thawErr)
}

func (s *service) Restore(ctx context.Context, r *agent.RestoreRequest) (*emptypb.Empty, error) {
	// All three steps run, even if one fails.
	limitErr := pod.LiftDiskLimit()
	keepErr := s.Keep(ctx, r.GetKeep())
	identityErr := pod.Become(ctx, r.GetIdentity())
	if err := errors.Join(limitErr, keepErr, identityErr); err != nil {
		return nil, err
	}
	for _, h := range s.Histories() {
		h.Restored()
		h.ClockSet(time.Now())
	}
	logSharingFailure(s.layer.Frames.Attach(r.GetLoan()))
	s.balloon.Wake()
	s.layer.AfterRestore()
	return &emptypb.Empty{}, pod.Cgroup.Freeze(ctx, false)
}

func (*service) StandBy(ctx context.Context, r *agent.StandByRequest) (*emptypb.Empty, error) {
	if r.GetWorkspace() {
		if err := pod.AwaitWorkspace(ctx); err != nil {
			return nil, err
		}
	}
	return &emptypb.Empty{}, pod.Cgroup.Freeze(ctx, true)
}

func (s *service) Claim(ctx context.Context, id *agent.Identity) (*emptypb.Empty, error) {
	s.balloon.Wake()
	if err := pod.Become(ctx, id); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, pod.Cgroup.Freeze(ctx, false)
}

// logSharingFailure logs a failure to map a keeper's frames. The failure is not fatal, because the
// zone then reads the same pages from its swap disk.
func logSharingFailure(err error) {
	if err != nil {
		log.Printf("this zone shares no frames: %v", err)
	}
}
