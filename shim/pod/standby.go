package pod

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
)

// standBy freezes a container of a standby pod that has just started.
func (c *Container) standBy(ctx context.Context) error {
	request := &agent.StandByRequest{}
	c.pod.update(func() { request.Workspace = c.isWorkspace() })
	z := c.pod.Zone()
	if _, err := channel.Call(ctx, z.Agent, agent.AgentService.StandBy, request); err != nil {
		return err
	}
	z.ExpectLoad()
	return nil
}

// Claim gives a standby pod to a sandbox, and thaws it. If name is not empty, the pod loads that
// snapshot, as the same sandbox if resume is set. A refusal leaves the pod as it was. Claim does
// nothing if the pod has been claimed in the same way before.
func (p *Pod) Claim(ctx context.Context, claim plan.Claim, name string, resume bool) error {
	if resume && name == "" {
		return fmt.Errorf("a resume needs a snapshot: %w", errdefs.ErrInvalidArgument)
	}
	if err := p.snapshotting.LockContext(ctx); err != nil {
		return err
	}
	defer p.snapshotting.Unlock()
	now := p.Zone().Plan()
	if now.StandbyName != "" && now.Pod.Name == claim.Name && now.SuspendTo == claim.SuspendTo {
		return nil
	}
	claimed, err := now.Claimed(claim)
	if err != nil {
		return err
	}
	if name != "" {
		err = p.load(ctx, claimed, name, resume)
	} else {
		err = p.claimZone(ctx, claimed)
	}
	if err != nil {
		return err
	}
	for _, c := range p.list() {
		c.First.noteStart()
	}
	// Many children of a fork live only briefly, so they are not worth a blank.
	if resume {
		p.Zone().ExpectLoad()
	}
	return nil
}

// claimZone gives a sandbox the zone that stands by. The caller holds snapshotting.
func (p *Pod) claimZone(ctx context.Context, claimed plan.Plan) error {
	defer p.takeGate(wholeGate)()
	containers := p.list()
	var running bool
	p.update(func() { running = len(containers) > 0 && containers[0].First.started() })
	if !running {
		return fmt.Errorf("the standby pod has no running container: %w", errdefs.ErrFailedPrecondition)
	}
	return p.Zone().Claim(ctx, claimed, func() error { return p.volumes.RenewHosts(ctx, containers[0].needs) })
}
