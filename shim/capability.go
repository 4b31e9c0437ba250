package shim

import (
	"context"
	"errors"
	"fmt"
	"io"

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
)

// capabilityService is our own API for the grants of a restricted pod.
type capabilityService struct{ *Service }

// restricted waits for a pod that is booting, which may have read the store already.
func (s capabilityService) restricted() (*pod.Pod, error) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	p, err := s.livePod()
	if err == nil && p.Zone.Grants == nil {
		err = fmt.Errorf("pod %.13s is not restricted: it was started without the annotation %s: %w",
			p.Zone.Plan.Pod.ID, plan.Capabilities, errdefs.ErrFailedPrecondition)
	}
	return p, err
}

// change makes a change at once, and returns the grants after it.
func (s capabilityService) change(what string, act func(*egress.GrantSet) error) (*api.Grants, error) {
	p, err := s.restricted()
	if err != nil {
		return nil, err
	}
	if err = p.Zone.Err(); err == nil {
		err = act(p.Zone.Grants)
	}
	// A suspend that is under way may have saved the grants as they were.
	if p.Admit()(); p.Zone.Err() != nil {
		return nil, fmt.Errorf("the pod has ended: %w: %w", p.Zone.Err(), errdefs.ErrFailedPrecondition)
	} else if err != nil {
		return nil, err
	}
	log.G(s.ctx).WithField("pod", p.Zone.Plan.Pod.ID).Info(what)
	return grantsOf(p), nil
}

func grantsOf(p *pod.Pod) *api.Grants {
	granted, held := p.Zone.Grants.List()
	return &api.Grants{Granted: granted, Held: held}
}

func (s capabilityService) List(context.Context, *emptypb.Empty) (*api.Grants, error) {
	p, err := s.restricted()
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

func (s capabilityService) Reload(ctx context.Context, _ *emptypb.Empty) (*api.Grants, error) {
	p, err := s.restricted()
	if err != nil {
		return nil, err
	}
	if err := p.Zone.Grants.Reload(ctx); err != nil && p.Zone.Err() == nil {
		return nil, err
	}
	return grantsOf(p), nil
}

func (s capabilityService) Hold(ctx context.Context, stream api.Capabilities_HoldServer) error {
	var releases undo.Stack
	err := s.hold(ctx, stream, &releases)
	return errgrpc.ToGRPC(errors.Join(err, releases.Run()))
}

func (s capabilityService) hold(ctx context.Context, stream api.Capabilities_HoldServer, releases *undo.Stack) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		grants, err := s.change("holding "+r.GetName(), func(g *egress.GrantSet) error {
			release, err := g.Hold(ctx, r.GetName())
			if err == nil {
				releases.Push(release)
			}
			return err
		})
		if err == nil {
			err = stream.Send(grants)
		}
		if err != nil {
			return err
		}
	}
}

func (s capabilityService) ListDenials(context.Context, *emptypb.Empty) (*api.Denials, error) {
	p, err := s.restricted()
	if err != nil {
		return nil, err
	}
	list, total := p.Zone.Filter.Denials()
	resp := &api.Denials{Total: total}
	for _, d := range list {
		resp.Denials = append(resp.Denials, &api.Denial{
			Kind: d.Kind, Target: d.Target, Reason: d.Reason, Count: d.Count, First: timestamppb.New(d.First), Last: timestamppb.New(d.Last),
		})
	}
	return resp, nil
}
