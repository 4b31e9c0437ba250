package zone

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/network"
)

// connect sets up the host's ends of the domain's interfaces, and starts the servers
// that use them. The zone's teardown undoes all of it, even after a failure.
func (z *Zone) connect(ctx context.Context, info hypervisor.Info) (err error) {
	// A blank has both of its links already.
	if z.prepared == nil {
		z.control, err = z.node.Links.Control(ctx, info.NIC(agent.ControlNIC))
		if err != nil {
			return err
		}
		z.resources.Push(z.control.Close)
	}
	if err := z.serve(ctx, agent.ShareEndpoint, z.Shares.Serve); err != nil {
		return err
	}
	if err := z.serveIdentity(ctx); err != nil {
		return err
	}
	if z.generation == nil {
		if err := z.connectSite(ctx); err != nil {
			return err
		}
	}
	if z.guestNetwork() == nil || z.prepared != nil {
		return nil
	}
	z.link, err = z.podLink.Attach(ctx, info.NIC(agent.PodNIC), z.node.Config.Zone.LinkRate)
	if err != nil {
		return err
	}
	z.resources.Push(z.link.Close)
	if z.tentative.Load() || z.Plan().Standby {
		return nil
	}
	return z.link.Activate()
}

// connectSite starts the filter and the forwarding of ports, which serve all zones of the pod.
func (z *Zone) connectSite(ctx context.Context) error {
	s := z.site
	s.common.Push(s.discardBlank)
	ports, err := z.node.Sockets.Listen(ctx, record.PortSocket(z.node.Config, z.Plan().Pod.UUID()))
	if err != nil {
		return err
	}
	runUntilUndone(s.lasting, &s.common, func(ctx context.Context) { network.ServePorts(ctx, ports, s.forwardTo) })
	if z.guestNetwork() == nil {
		return nil
	}
	if err := z.restrict(ctx); err != nil {
		return err
	}
	if z.Plan().Config == nil {
		return nil // Only a CRI pod has its loopback forwarded.
	}
	stop, err := z.podLink.Forward(s.forwardTo)
	if err != nil {
		return err
	}
	s.common.Push(stop)
	return nil
}

// serveIdentity serves the Workload API, if the zone has an identity.
func (z *Zone) serveIdentity(ctx context.Context) error {
	if z.issuer == nil {
		return nil
	}
	return z.serve(ctx, agent.WorkloadAPIEndpoint, func(ctx context.Context, listener net.Listener) {
		z.node.Links.ServeIdentity(ctx, listener, z.issuer)
	})
}

// serve runs a server on the control link, until the zone is torn down.
func (z *Zone) serve(ctx context.Context, address netip.AddrPort, server func(context.Context, net.Listener)) error {
	listener, err := z.control.Listen(ctx, address)
	if err != nil {
		return err
	}
	z.background(func(ctx context.Context) { server(ctx, listener) })
	return nil
}

// background runs a task in a goroutine. The zone's teardown cancels the task and waits for it.
func (z *Zone) background(task func(context.Context)) { runUntilUndone(z.ctx, &z.resources, task) }

// runUntilUndone runs a task in a goroutine, and pushes what cancels the task and waits for it.
func runUntilUndone(ctx context.Context, stack *undo.Stack, task func(context.Context)) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stack.Push(func() error {
		stop()
		running.Wait()
		return nil
	})
}
