package shim

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/telemetry"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

// snapshotService is the shim's own API for snapshots, which CRI does not have.
type snapshotService struct{ *Service }

func (s snapshotService) Take(ctx context.Context, r *api.TakeRequest, stream api.Snapshots_TakeServer) error {
	result, err := s.takeSnapshot(ctx, r, func(step string) {
		_ = stream.Send(&api.Progress{Step: step}) // A client that has gone cancels ctx.
	})
	if err != nil {
		return errgrpc.ToGRPC(err)
	}
	return stream.Send(&api.Progress{Result: result})
}

// suspend suspends the pod when no client has asked for it.
func (s *Service) suspend(ctx context.Context, name string) error {
	request := &api.TakeRequest{Destination: &api.TakeRequest_Name{Name: name}, Suspend: true}
	_, err := s.takeSnapshot(ctx, request, func(string) {})
	return err
}

func (s *Service) takeSnapshot(ctx context.Context, r *api.TakeRequest, step func(string)) (*api.Result, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	c := s.config
	containerd, err := s.options.Machine.DialGRPC(c.ContainerdAddress)
	if err != nil {
		return nil, err
	}
	defer containerd.Close()

	options := pod.SnapshotOptions{
		Name: r.GetName(), Suspend: r.GetSuspend(), Step: step,
		Keep: (*snapshot.Draft).Commit, Inspect: inspector{cri.NewRuntimeServiceClient(containerd)}.inspect,
	}
	if archive := r.GetArchive(); archive != "" {
		if !filepath.IsAbs(archive) {
			return nil, fmt.Errorf("%q is not an absolute path: %w", archive, errdefs.ErrInvalidArgument)
		}
		options.Name = fmt.Sprintf("checkpoint-%.13s", p.Zone().Plan().Pod.ID)
		options.Keep = func(_ *snapshot.Draft, s *snapshot.Snapshot) error {
			return transfer.Export(ctx, p.Zone().Snapshots(), s, archive, func(_, _ quantity.Bytes) {})
		}
	}
	start := time.Now()
	m, pause, err := p.Snapshot(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("snapshot pod %.13s: %w", p.Zone().Plan().Pod.ID, err)
	}
	kind := "snapshot"
	if m.Suspended {
		kind = "suspend"
	}
	c.Telemetry().Send(telemetry.Snapshot, kind, time.Since(start).Seconds())
	c.Telemetry().Send(telemetry.Pause, kind, pause.Seconds())
	log.G(s.ctx).WithField("pod", m.Pod.ID).
		Infof("took snapshot %s, with a remainder of %v and a pause of %v", m.Name, m.Zone.Remainder, pause)
	return &api.Result{Id: m.ID, PauseNanos: pause.Nanoseconds(), RemainderBytes: uint64(m.Zone.Remainder)}, nil
}

// inspector asks CRI for a container's configuration. A shim is given only the OCI
// configuration, but a restore needs CRI's to create the container again.
type inspector struct{ cri.RuntimeServiceClient }

func (i inspector) inspect(ctx context.Context, id string) (*cri.ContainerConfig, string, error) {
	resp, err := i.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return nil, "", err
	}
	var info struct{ Config *cri.ContainerConfig }
	if err := json.Unmarshal([]byte(resp.GetInfo()["info"]), &info); err != nil {
		return nil, "", err
	}
	// CRI returns the configuration as it was at creation, and the resources may have changed since.
	if now := resp.GetStatus().GetResources().GetLinux(); now != nil && info.Config.GetLinux() != nil {
		info.Config.Linux.Resources = now
	}
	return info.Config, resp.GetStatus().GetImageId(), nil
}
