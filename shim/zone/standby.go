package zone

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
)

// The zone of a standby pod has no grants and no identity, and its link to the pod's network is
// down. It takes nothing from other zones, and ends as soon as one of them needs what it has.

// standbyHeadroom is how much memory must stay free beside a new standby pod. Without it, a pod
// that has just been dismissed would be replaced at once.
const standbyHeadroom = 256 * quantity.MiB

var errDismissed = fmt.Errorf("%w: the standby pod was dismissed", ErrStopped)

// Dismiss ends the pod if it is a standby pod that no sandbox has claimed, and reports whether it is.
func (s *site) Dismiss() (dismissed bool) {
	s.changeZones(func() {
		dismissed = s.unclaimed
		if dismissed {
			s.current.Kill(errDismissed)
		}
	})
	return dismissed
}

// dismissAnother ends one standby pod of the node, and reports whether there was one.
func (z *Zone) dismissAnother(ctx context.Context) bool {
	if z.Plan().Standby {
		return false
	}
	node, err := z.memoryLedger().Node()
	if err != nil {
		return false
	}
	for _, donor := range node.Standby() {
		if freed, _ := z.ask(ctx, donor, 0); freed > 0 { // A pod that does not answer is still starting.
			return true
		}
	}
	return false
}

// withStandbyRoom calls take again, with one standby pod fewer, for as long as the node lacks what it takes.
func (z *Zone) withStandbyRoom(take func() error) error {
	err := take()
	for errdefs.IsResourceExhausted(err) && z.dismissAnother(z.ctx) {
		err = take()
	}
	return err
}

// beginClaim gives a standby pod the name and the grants of a plan, and pushes what undoes that.
// Its zone sees neither.
func (z *Zone) beginClaim(ctx context.Context, p *plan.Plan, rollback *undo.Stack) (err error) {
	if err := z.checkGrants(p); err != nil {
		return err
	}
	z.changeZones(func() {
		err = z.Err()
		z.unclaimed = false
	})
	if err != nil {
		return fmt.Errorf("the standby pod has ended: %w: %w", err, errdefs.ErrFailedPrecondition)
	}
	rollback.Push(func() error {
		z.changeZones(func() { z.unclaimed = true })
		return z.editClaimIfAlive(func(own *ledger.Holding) { own.Standby = true })
	})
	err = z.editClaimIfAlive(func(own *ledger.Holding) {
		own.Standby = false
		noteAwaited(own, firstWork)
	})
	if err != nil {
		return err
	}
	if err := z.rewriteRecord(namedAs(z.record, p), record.Rename, rollback); err != nil {
		return err
	}
	rollback.Push(func() error { return z.ifAlive(func() error { return z.Grants.Begin(ctx, nil) }) })
	return z.Grants.Begin(ctx, p.Grants)
}

// Claim gives a standby pod's own zone to a sandbox, and thaws it. p is the result of Plan.Claimed.
// prepare is called once the zone has that plan. If the claim is refused, the pod stays as it
// was. After any later failure it ends, since its zone may have seen the sandbox.
//
// The caller must keep snapshots and loads away.
func (z *Zone) Claim(ctx context.Context, p plan.Plan, prepare func() error) error {
	var rollback undo.Stack
	if err := z.beginClaim(ctx, &p, &rollback); err != nil {
		rollback.RunIf(&err)
		return err
	}
	z.plan.Store(&p)
	err := z.wake(ctx, prepare)
	if err != nil {
		z.Kill(fmt.Errorf("the zone could not be given to its sandbox: %w", err))
	}
	return err
}

// wake does for a claimed zone what a start has left out for a standby pod.
func (z *Zone) wake(ctx context.Context, prepare func() error) error {
	err := z.change(func() error {
		if err := z.openIssuer(); err != nil {
			return err
		}
		if err := z.serveIdentity(ctx); err != nil {
			return err
		}
		return z.link.Activate()
	})
	if err != nil {
		return err
	}
	if err := z.shareCPU(func(*cpu) {}); err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	p := z.Plan()
	identity := &agent.Identity{
		Hostname: p.Hostname, Files: map[string][]byte{"hostname": p.Files["hostname"]}, Entropy: entropy(),
	}
	// A kubelet's pod has the kubelet's own file, which prepare has renewed.
	if !p.Kubelet() {
		identity.Files["hosts"] = z.files()["hosts"]
	}
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.Claim, identity)
	return err
}
