package zone

import (
	"context"
	"net"
	"net/netip"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/network"
)

// Node is what a zone uses of the node that it runs on.
type Node struct {
	Config config.Config
	// Hypervisor must stay open until the zone has been removed.
	Hypervisor hypervisor.Hypervisor
	Disks      host.Disks
	Sockets    host.Sockets
	Links      Links
}

// Links connects the host's ends of a zone's network interfaces.
type Links interface {
	// Control makes an interface the private link between a shim and its zone.
	Control(nic string) (ControlLink, error)
	// Pod opens the network namespace that CNI has set up for a pod.
	Pod(netns string) (PodLink, error)
}

// ControlLink is the private link between a shim and its zone.
type ControlLink interface {
	// Dial makes one attempt to connect to the agent.
	Dial(ctx context.Context) (net.Conn, error)
	network.Forwarder
	// Listen lets the zone connect to an address on the link.
	Listen(ctx context.Context, address netip.AddrPort) (net.Listener, error)
	Close() error
}

// PodLink connects a zone to its pod's network namespace.
type PodLink interface {
	// Mirror returns what the zone must configure to stand in for the pod, and
	// the pod's addresses. Both are nil if the pod has only loopback.
	Mirror() (*agent.Network, []netip.Addr)
	// Restrict blocks the zone's traffic until the filter is given a policy. It must
	// be called before Route. It ignores o.Network.
	Restrict(ctx context.Context, o egress.Options) (Filter, error)
	// Route connects the zone's interface to the pod's network.
	Route(ctx context.Context, nic string) error
	// Forward passes connections to the pod's loopback on to the zone's, until
	// stop is called.
	Forward(zone network.Forwarder) (stop func() error, err error)
	// Close gives the namespace its addresses and settings back.
	Close() error
}

// Filter enforces the policy of a restricted pod, as egress.Filter describes.
type Filter interface {
	Set(*policy.Policy) error
	Denials() (list []egress.Denial, total uint64)
	Close() error
}

// NativeLinks implements Links with the namespaces, routes and firewall of Linux.
type NativeLinks struct{}

// Control implements Links.
func (NativeLinks) Control(nic string) (ControlLink, error) {
	control, err := network.NewControl(nic)
	if err != nil {
		return nil, err
	}
	return control, nil
}

// Pod implements Links.
func (NativeLinks) Pod(netns string) (PodLink, error) {
	namespace, err := network.OpenNamespace(netns)
	if err != nil {
		return nil, err
	}
	return nativePodLink{namespace}, nil
}

type nativePodLink struct{ *network.Namespace }

func (l nativePodLink) Mirror() (*agent.Network, []netip.Addr) { return l.Guest, l.Addresses }

func (l nativePodLink) Restrict(ctx context.Context, o egress.Options) (Filter, error) {
	o.Network = l.Namespace
	filter, err := egress.Start(ctx, o)
	if err != nil {
		return nil, err
	}
	return filter, nil
}
