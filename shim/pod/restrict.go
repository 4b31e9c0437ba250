package pod

import (
	"context"

	"github.com/containerd/log"
)

// Restrict makes a running pod a restricted one that has no grant. It does nothing if the pod is restricted.
func (p *Pod) Restrict(ctx context.Context) error {
	if p.Zone().Plan().Restricted {
		return nil
	}
	if err := p.snapshotting.LockContext(ctx); err != nil {
		return err
	}
	defer p.snapshotting.Unlock()
	defer p.takeGate(wholeGate)()
	z := p.Zone()
	if z.Plan().Restricted {
		return nil
	}
	if err := z.Restrict(ctx); err != nil {
		return err
	}
	for _, c := range p.list() {
		var env []string
		p.update(func() { env = c.record.Process.Env })
		// A container that has exited has no roots left to add to.
		if err := z.Trust(ctx, c.First.handle(), env); err != nil {
			log.G(p.ctx).WithError(err).Warnf("container %.13s does not trust the pod's proxy", c.ID)
		}
	}
	return nil
}
