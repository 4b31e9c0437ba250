package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	api "github.com/containerd/containerd/api/runtime/sandbox/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/zone"
)

// criPod is what CreateSandbox has planned. It never changes afterwards.
type criPod struct {
	config  config.Config
	plan    plan.Plan
	created time.Time
}

// podService implements containerd's Sandbox API. What containerd calls a sandbox is a CRI pod.
type podService struct{ *Service }

// CreateSandbox plans the pod. The zone does not boot before StartSandbox.
func (s podService) CreateSandbox(_ context.Context, r *api.CreateSandboxRequest) (*api.CreateSandboxResponse, error) {
	var podConfig cri.PodSandboxConfig
	if err := proto.Unmarshal(r.GetOptions().GetValue(), &podConfig); err != nil || podConfig.GetMetadata() == nil {
		return nil, plan.Unsupported("a pod whose options are not CRI's PodSandboxConfig")
	}
	c, err := s.options.Machine.LoadConfig()
	if err != nil {
		return nil, err
	}
	host, err := plan.ReadHost(c)
	if err != nil {
		return nil, err
	}
	p, err := plan.FromCRI(c.Zone, host, s.podRef(r.GetSandboxID()), &podConfig, r.GetNetnsPath())
	if err != nil {
		return nil, err
	}
	if c.Zone.Disk, err = s.diskFor(c, &podConfig); err != nil {
		return nil, err
	}
	if !s.criPod.CompareAndSwap(nil, &criPod{config: c, plan: p, created: time.Now()}) {
		return nil, fmt.Errorf("the pod of this shim: %w", errdefs.ErrAlreadyExists)
	}
	return &api.CreateSandboxResponse{}, nil
}

// diskFor returns the size of a pod's disk. That is zone.disk, unless the pod has asked its kubelet for more.
func (s podService) diskFor(c config.Config, pod *cri.PodSandboxConfig) (quantity.Bytes, error) {
	want, err := plan.StorageOf(c, pod)
	if err != nil {
		// The file's form is the kubelet's own affair. A change to it must not stop every pod of the node.
		log.G(s.ctx).WithError(err).Errorf("the pod's disk has only zone.disk, %v", c.Zone.Disk)
	}
	if want == 0 {
		return c.Zone.Disk, nil
	}
	store, _, err := s.options.Machine.Disks.Space(c.StoreDir())
	return plan.DiskFor(want, c.Zone.Disk, store), err
}

func (s podService) created() (*criPod, error) {
	if planned := s.criPod.Load(); planned != nil {
		return planned, nil
	}
	return nil, fmt.Errorf("the pod has not been created: %w", errdefs.ErrNotFound)
}

func (s podService) StartSandbox(ctx context.Context, _ *api.StartSandboxRequest) (*api.StartSandboxResponse, error) {
	planned, err := s.created()
	if err != nil {
		return nil, err
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if err := s.boot(ctx, planned.config, planned.plan); err != nil {
		return nil, err
	}
	// There is no pause container, but containerd wants a configuration to show NRI.
	spec, err := json.Marshal(specs.Spec{
		Version: specs.Version, Hostname: planned.plan.Hostname, Linux: &specs.Linux{},
	})
	return &api.StartSandboxResponse{
		Pid: uint32(os.Getpid()), CreatedAt: timestamppb.New(planned.created),
		Spec: &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Spec", Value: spec},
	}, err
}

func (podService) Platform(context.Context, *api.PlatformRequest) (*api.PlatformResponse, error) {
	return &api.PlatformResponse{Platform: &types.Platform{OS: "linux", Architecture: "amd64"}}, nil
}

func (s podService) StopSandbox(context.Context, *api.StopSandboxRequest) (*api.StopSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	return &api.StopSandboxResponse{}, p.Zone().Stop()
}

func (s podService) WaitSandbox(ctx context.Context, _ *api.WaitSandboxRequest) (*api.WaitSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	z, err := p.Wait(ctx)
	if err != nil {
		return nil, err
	}
	at, cause := z.Ended()
	resp := &api.WaitSandboxResponse{ExitedAt: timestamppb.New(at)}
	if !errors.Is(cause, zone.ErrStopped) {
		resp.ExitStatus = pod.LostStatus
	}
	return resp, nil
}

func (s podService) SandboxStatus(context.Context, *api.SandboxStatusRequest) (*api.SandboxStatusResponse, error) {
	planned, err := s.created()
	if err != nil {
		return nil, err
	}
	resp := &api.SandboxStatusResponse{
		SandboxID: planned.plan.Pod.ID, Pid: uint32(os.Getpid()), CreatedAt: timestamppb.New(planned.created),
		State: cri.PodSandboxState_SANDBOX_NOTREADY.String(),
	}
	// crictl inspectp shows this.
	info := map[string]string{
		"domain": planned.plan.Domain,
		"uuid":   planned.plan.Pod.UUID().String(),
	}
	if p := s.pod.Load(); p != nil {
		z, ended := p.Status()
		info["domain"], info["uuid"] = z.Plan().Domain, z.DomainID().String()
		info["phases"] = z.Phases.String()
		if pause := z.LastPause(); pause != nil {
			info["pause"] = pause.String()
		}
		if ended {
			at, cause := z.Ended()
			resp.ExitedAt = timestamppb.New(at)
			info["ended"] = cause.Error()
		} else {
			resp.State = cri.PodSandboxState_SANDBOX_READY.String()
		}
	}
	text, err := json.Marshal(info)
	resp.Info = map[string]string{"zone": string(text)}
	return resp, err
}

func (s podService) PingSandbox(ctx context.Context, _ *api.PingRequest) (*api.PingResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	return &api.PingResponse{}, p.Zone().Ping(ctx)
}

func (s podService) ShutdownSandbox(
	context.Context, *api.ShutdownSandboxRequest,
) (*api.ShutdownSandboxResponse, error) {
	if err := s.remove(); err != nil {
		return nil, err
	}
	s.exit()
	return &api.ShutdownSandboxResponse{}, nil
}

func (s podService) SandboxMetrics(
	ctx context.Context, r *api.SandboxMetricsRequest,
) (*api.SandboxMetricsResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	data, err := typeurl.MarshalAnyToProto(p.Stats(ctx))
	metric := &types.Metric{ID: r.GetSandboxID(), Timestamp: timestamppb.Now(), Data: data}
	return &api.SandboxMetricsResponse{Metrics: metric}, err
}

// UpdateSandbox implements CRI's UpdatePodSandboxResources. containerd passes the
// new resources in an extension.
func (s podService) UpdateSandbox(
	ctx context.Context, r *api.UpdateSandboxRequest,
) (*api.UpdateSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	var update struct{ Resources *cri.LinuxContainerResources }
	extension := r.GetSandbox().GetExtensions()["updated-resources"]
	if err := json.Unmarshal(extension.GetValue(), &update); err != nil {
		return nil, plan.Unsupported("updating anything but the resources of a pod")
	}
	defer p.Admit()()
	return &api.UpdateSandboxResponse{}, p.Zone().ResizePod(ctx, plan.CRIResources(update.Resources))
}
