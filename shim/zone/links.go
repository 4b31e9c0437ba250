package zone

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/network"
)

// connect sets up the host's ends of the domain's interfaces, and starts the servers
// that use them. The zone's teardown undoes all of it, even after a failure.
func (z *Zone) connect(ctx context.Context, info hypervisor.Info) (ControlLink, error) {
	control, err := z.node.Links.Control(ctx, info.NIC(agent.ControlNIC))
	if err != nil {
		return nil, err
	}
	z.resources.Push(control.Close)
	if err := z.serve(ctx, control, agent.ShareEndpoint, z.Shares.Serve); err != nil {
		return nil, err
	}
	ports, err := z.node.Sockets.Listen(ctx, record.PortSocket(z.node.Config, z.Plan.Pod.UUID()))
	if err != nil {
		return nil, err
	}
	z.background(func(ctx context.Context) { network.ServePorts(ctx, ports, control) })
	if z.issuer != nil {
		serve := func(ctx context.Context, l net.Listener) { z.node.Links.ServeIdentity(ctx, l, z.issuer) }
		if err := z.serve(ctx, control, agent.WorkloadAPIEndpoint, serve); err != nil {
			return nil, err
		}
	}
	if z.guestNetwork() == nil {
		return control, nil
	}
	if err := z.restrict(ctx, info.NIC(agent.PodNIC)); err != nil {
		return nil, err
	}
	if err := z.podLink.Route(ctx, info.NIC(agent.PodNIC), z.node.Config.Zone.LinkRate); err != nil {
		return nil, err
	}
	if z.Plan.Config == nil {
		return control, nil // Only a CRI pod has its loopback forwarded.
	}
	stop, err := z.podLink.Forward(control)
	if err != nil {
		return nil, err
	}
	z.resources.Push(stop)
	return control, nil
}

// serve runs a server on the control link, until the zone is torn down.
func (z *Zone) serve(
	ctx context.Context, control ControlLink, address netip.AddrPort, server func(context.Context, net.Listener),
) error {
	listener, err := control.Listen(ctx, address)
	if err != nil {
		return err
	}
	z.background(func(ctx context.Context) { server(ctx, listener) })
	return nil
}

// background runs a task in a goroutine. The zone's teardown cancels the task and waits for it.
func (z *Zone) background(task func(context.Context)) {
	ctx, stop := context.WithCancel(z.ctx)
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	z.resources.Push(func() error {
		stop()
		running.Wait()
		return nil
	})
}
