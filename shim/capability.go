package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/edera-shim/edera/internal/undo"
	api "github.com/edera-shim/edera/proto/capability/v1"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/zone"
)

// capabilityService is our own API for the grants of a restricted pod.
type capabilityService struct{ *Service }

// bootedPod returns the pod. It waits for a boot in progress, which may already have read
// the capabilities that the caller has just changed.
func (s capabilityService) bootedPod() (*pod.Pod, error) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	return s.livePod()
}

// restrictedPod is bootedPod, but fails unless the pod is restricted.
func (s capabilityService) restrictedPod() (*pod.Pod, error) {
	p, err := s.bootedPod()
	if err != nil {
		return nil, err
	}
	if !p.Zone().Plan().Restricted {
		return nil, fmt.Errorf("pod %.13s is not restricted: it was started without the annotation %s: %w",
			p.Zone().Plan().Pod.ID, plan.Capabilities, errdefs.ErrFailedPrecondition)
	}
	return p, nil
}

// change applies act to the pod's grants, logs what it did, and returns the new
// grants. The change takes effect at once, even during a snapshot.
func (s capabilityService) change(what string, act func(*egress.GrantSet) error) (*api.Grants, error) {
	p, err := s.restrictedPod()
	if err != nil {
		return nil, err
	}
	if p.Zone().Plan().Standby {
		return nil, zone.ErrStandby
	}
	_, ended := p.Status()
	if !ended {
		err = act(p.Zone().Grants)
	}
	// A suspend in progress may have saved the old grants. Wait for it, so that a
	// change that it has lost is not reported as a success.
	release := p.Admit()
	cause := p.Zone().Err()
	release()
	if cause != nil {
		return nil, fmt.Errorf("the pod has ended: %w: %w", cause, errdefs.ErrFailedPrecondition)
	}
	if err != nil {
		return nil, err
	}
	log.G(s.ctx).WithField("pod", p.Zone().Plan().Pod.ID).Info(what)
	return grantsOf(p), nil
}

func grantsOf(p *pod.Pod) *api.Grants {
	granted, held := p.Zone().Grants.List()
	return &api.Grants{Granted: granted, Held: held}
}

func (s capabilityService) List(context.Context, *emptypb.Empty) (*api.Grants, error) {
	p, err := s.restrictedPod()
	if err != nil {
		return nil, err
	}
	return grantsOf(p), nil
}

func (s capabilityService) Grant(ctx context.Context, r *api.Name) (*api.Grants, error) {
	return s.change("granted "+r.GetName(), func(g *egress.GrantSet) error { return g.Grant(ctx, r.GetName()) })
}

func (s capabilityService) Revoke(ctx context.Context, r *api.Name) (*api.Grants, error) {
	return s.change("revoked "+r.GetName(), func(g *egress.GrantSet) error { return g.Revoke(ctx, r.GetName()) })
}

func (s capabilityService) Declare(ctx context.Context, r *api.Declaration) (*api.Grants, error) {
	names, err := plan.ParseGrants(strings.Join(r.GetGrants(), ","))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", err, errdefs.ErrInvalidArgument)
	}
	p, err := s.bootedPod()
	if err != nil {
		return nil, err
	}
	if p.Zone().Plan().Config.GetMetadata().GetUid() != r.GetUid() || p.Zone().Err() != nil {
		return nil, fmt.Errorf("the shim runs no pod with the UID %.100q: %w", r.GetUid(), errdefs.ErrNotFound)
	}
	if err := p.Restrict(ctx); err != nil {
		return nil, err
	}
	return s.change(fmt.Sprintf("declared %q", names), func(g *egress.GrantSet) error { return g.Declare(ctx, names) })
}

func (s capabilityService) Reload(ctx context.Context, _ *emptypb.Empty) (*api.Grants, error) {
	p, err := s.restrictedPod()
	if err != nil {
		return nil, err
	}
	if err := p.Zone().Grants.Reload(ctx); err != nil && p.Zone().Err() == nil {
		return nil, err
	}
	return grantsOf(p), nil
}

// Hold grants each capability that the client names, until the stream ends.
func (s capabilityService) Hold(ctx context.Context, stream api.Capabilities_HoldServer) error {
	var releases undo.Stack
	err := s.hold(ctx, stream, &releases)
	return errgrpc.ToGRPC(errors.Join(err, releases.Run()))
}

// hold serves the stream, and pushes onto releases what undoes each of its grants.
func (s capabilityService) hold(ctx context.Context, stream api.Capabilities_HoldServer, releases *undo.Stack) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		grants, err := s.change("holding "+r.GetName(), func(g *egress.GrantSet) error {
			release, err := g.Hold(ctx, r.GetName())
			if err != nil {
				return err
			}
			releases.Push(release)
			return nil
		})
		if err != nil {
			return err
		}
		if err := stream.Send(grants); err != nil {
			return err
		}
	}
}

func (s capabilityService) ListDenials(context.Context, *emptypb.Empty) (*api.Denials, error) {
	p, err := s.restrictedPod()
	if err != nil {
		return nil, err
	}
	list, total := p.Zone().Filter.Denials()
	resp := &api.Denials{Total: total}
	for _, d := range list {
		resp.Denials = append(resp.Denials, &api.Denial{
			Kind: d.Kind, Target: d.Target, Reason: d.Reason, Count: d.Count,
			First: timestamppb.New(d.First), Last: timestamppb.New(d.Last),
		})
	}
	return resp, nil
}
