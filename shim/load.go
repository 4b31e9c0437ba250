package shim

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/telemetry"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
)

func (s snapshotService) Load(ctx context.Context, r *api.LoadRequest) (*api.Loaded, error) {
	return s.load("load", "load a snapshot into", func(p *pod.Pod) error {
		return p.Load(ctx, r.GetName(), r.GetToken())
	})
}

func (s snapshotService) Claim(ctx context.Context, r *api.ClaimRequest) (*api.Loaded, error) {
	claim := plan.Claim{
		Name: r.GetName(), Hostname: r.GetHostname(), Labels: r.GetLabels(),
		Grants: r.GetGrants(), SuspendTo: r.GetSuspendTo(),
	}
	return s.load("claim", "claim", func(p *pod.Pod) error {
		return p.Claim(ctx, claim, r.GetSnapshot(), r.GetResume())
	})
}

// load runs a load or a claim, and reports it to the log and the metrics. origin is its label there.
func (s *Service) load(origin, action string, act func(*pod.Pod) error) (*api.Loaded, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	before, planBefore := p.Zone(), p.Zone().Plan()
	if err := act(p); err != nil {
		s.config.Telemetry().Send(telemetry.StartFailure, origin, 1)
		return nil, fmt.Errorf("%s pod %.13s: %w", action, planBefore.Pod.ID, err)
	}
	z := p.Zone()
	loaded := &api.Loaded{}
	if z.Plan() == planBefore {
		return loaded, nil // The call was a repetition.
	}
	if z != before {
		loaded.Phases = z.Phases.String()
	}
	s.config.Telemetry().Send(telemetry.Start, origin, time.Since(start).Seconds())
	log.G(s.ctx).WithField("pod", planBefore.Pod.ID).WithField("domain", z.Plan().Domain).
		Infof("finished a %s in %v: %s", origin, time.Since(start).Round(time.Millisecond), loaded.GetPhases())
	return loaded, nil
}
