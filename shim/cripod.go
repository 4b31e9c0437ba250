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
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/zone"
)

// criPod is a pod between CreateSandbox and its boot, and ever after.
type criPod struct {
	config  config.Config
	plan    plan.Plan
	created time.Time
}

// sandboxService is containerd's Sandbox API.
type sandboxService struct{ *Service }

func (s sandboxService) CreateSandbox(_ context.Context, r *api.CreateSandboxRequest) (*api.CreateSandboxResponse, error) {
	var podConfig cri.PodSandboxConfig
	if err := proto.Unmarshal(r.GetOptions().GetValue(), &podConfig); err != nil || podConfig.GetMetadata() == nil {
		return nil, plan.Unsupported("a sandbox whose options are not CRI's PodSandboxConfig")
	}
	c, err := s.options.Machine.LoadConfig()
	if err != nil {
		return nil, err
	}
	host, err := plan.ReadHost()
	if err != nil {
		return nil, err
	}
	p, err := plan.FromCRI(c.Zone, host, s.name(r.GetSandboxID()), &podConfig, r.GetNetnsPath())
	if err != nil {
		return nil, err
	}
	if !s.criPod.CompareAndSwap(nil, &criPod{config: c, plan: p, created: time.Now()}) {
		return nil, fmt.Errorf("the sandbox of this shim: %w", errdefs.ErrAlreadyExists)
	}
	return &api.CreateSandboxResponse{}, nil
}

func (s sandboxService) created() (*criPod, error) {
	if sb := s.criPod.Load(); sb != nil {
		return sb, nil
	}
	return nil, fmt.Errorf("the sandbox has not been created: %w", errdefs.ErrNotFound)
}

func (s sandboxService) StartSandbox(ctx context.Context, _ *api.StartSandboxRequest) (*api.StartSandboxResponse, error) {
	sb, err := s.created()
	if err != nil {
		return nil, err
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if err := s.boot(ctx, sb.config, sb.plan); err != nil {
		return nil, err
	}
	// There is no pause container, but containerd wants a configuration to show NRI.
	spec, err := json.Marshal(specs.Spec{Version: specs.Version, Hostname: sb.plan.Hostname, Linux: &specs.Linux{}})
	return &api.StartSandboxResponse{
		Pid: uint32(os.Getpid()), CreatedAt: timestamppb.New(sb.created),
		Spec: &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Spec", Value: spec},
	}, err
}

func (sandboxService) Platform(context.Context, *api.PlatformRequest) (*api.PlatformResponse, error) {
	return &api.PlatformResponse{Platform: &types.Platform{OS: "linux", Architecture: "amd64"}}, nil
}

func (s sandboxService) StopSandbox(context.Context, *api.StopSandboxRequest) (*api.StopSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	return &api.StopSandboxResponse{}, p.Zone.Stop()
}

func (s sandboxService) WaitSandbox(ctx context.Context, _ *api.WaitSandboxRequest) (*api.WaitSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	select {
	case <-p.Zone.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	at, cause := p.Zone.Ended()
	resp := &api.WaitSandboxResponse{ExitedAt: timestamppb.New(at)}
	if !errors.Is(cause, zone.ErrStopped) {
		resp.ExitStatus = pod.LostStatus
	}
	return resp, nil
}

func (s sandboxService) SandboxStatus(context.Context, *api.SandboxStatusRequest) (*api.SandboxStatusResponse, error) {
	sb, err := s.created()
	if err != nil {
		return nil, err
	}
	resp := &api.SandboxStatusResponse{
		SandboxID: sb.plan.Pod.ID, Pid: uint32(os.Getpid()), CreatedAt: timestamppb.New(sb.created),
		State: cri.PodSandboxState_SANDBOX_NOTREADY.String(),
	}
	// crictl inspectp shows this.
	info := map[string]string{"domain": sb.plan.Domain, "uuid": record.DomainID(sb.config, sb.plan.Pod.UUID()).String()}
	if p := s.pod.Load(); p != nil {
		info["phases"] = p.Zone.Phases.String()
		if pause := p.Zone.LastPause(); pause != nil {
			info["pause"] = pause.String()
		}
		select {
		case <-p.Zone.Done():
			at, cause := p.Zone.Ended()
			resp.ExitedAt, info["ended"] = timestamppb.New(at), cause.Error()
		default:
			resp.State = cri.PodSandboxState_SANDBOX_READY.String()
		}
	}
	text, err := json.Marshal(info)
	resp.Info = map[string]string{"zone": string(text)}
	return resp, err
}

func (s sandboxService) PingSandbox(ctx context.Context, _ *api.PingRequest) (*api.PingResponse, error) {
	p, err := s.livePod()
	if err == nil {
		_, err = p.Stats(ctx)
	}
	return &api.PingResponse{}, err
}

func (s sandboxService) ShutdownSandbox(context.Context, *api.ShutdownSandboxRequest) (*api.ShutdownSandboxResponse, error) {
	if err := s.remove(); err != nil {
		return nil, err
	}
	s.exit()
	return &api.ShutdownSandboxResponse{}, nil
}

func (s sandboxService) SandboxMetrics(ctx context.Context, r *api.SandboxMetricsRequest) (*api.SandboxMetricsResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	stats, err := p.Stats(ctx)
	if err != nil {
		return nil, err
	}
	data, err := typeurl.MarshalAnyToProto(stats)
	return &api.SandboxMetricsResponse{Metrics: &types.Metric{ID: r.GetSandboxID(), Timestamp: timestamppb.Now(), Data: data}}, err
}

// UpdateSandbox carries CRI's UpdatePodSandboxResources, in an extension.
func (s sandboxService) UpdateSandbox(ctx context.Context, r *api.UpdateSandboxRequest) (*api.UpdateSandboxResponse, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	var update struct{ Resources *cri.LinuxContainerResources }
	if err := json.Unmarshal(r.GetSandbox().GetExtensions()["updated-resources"].GetValue(), &update); err != nil {
		return nil, plan.Unsupported("an update of a sandbox other than of its resources")
	}
	return &api.UpdateSandboxResponse{}, p.Zone.SetPodLimits(ctx, plan.CRILimits(update.Resources))
}
