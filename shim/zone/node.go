package zone

import (
	"context"
	"net"
	"net/netip"
	"os"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/share"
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
	Control(ctx context.Context, nic string) (ControlLink, error)
	// Pod opens the network namespace that CNI has set up for a pod.
	Pod(netns string) (PodLink, error)
	// Shares returns a server for the host's files, which has none yet.
	Shares() Shares
	// ServeIdentity speaks the Workload API on a control link, until ctx ends.
	ServeIdentity(ctx context.Context, listener net.Listener, issuer identity.Issuer)
}

// Shares serves files of the host to a zone, as share.Server describes.
type Shares interface {
	Export(volume uint32, root *os.File, writable bool) (release func())
	Serve(ctx context.Context, listener net.Listener)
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
	// be called before Attach. It ignores o.Network.
	Restrict(ctx context.Context, o egress.Options) (Filter, error)
	// Attach takes a zone's interface, to which the pod's network may send rate bytes a second.
	Attach(ctx context.Context, nic string, rate quantity.Bytes) (Link, error)
	// Forward passes connections to the pod's loopback on to the zone's, until
	// stop is called.
	Forward(zone network.Destination) (stop func() error, err error)
	// Close gives the namespace its addresses and settings back.
	Close() error
}

// Link is a zone's interface in its pod's namespace, as network.ZoneLink describes.
type Link interface {
	// Activate makes this the interface that has the pod's addresses. No packet passes before.
	Activate() error
	Close() error
}

// Filter enforces the policy of a restricted pod, as egress.Filter describes.
type Filter interface {
	Set(*policy.Policy) error
	Reset(*pki.Authority)
	CutEarlier() error
	Denials() (list []egress.Denial, total uint64)
	Close() error
}

// NativeLinks implements Links with the namespaces, routes and firewall of Linux. What parses
// the bytes of a zone runs in confined processes.
type NativeLinks struct{}

// Control implements Links.
func (NativeLinks) Control(ctx context.Context, nic string) (ControlLink, error) {
	control, err := network.NewControl(ctx, nic)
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

// Shares implements Links.
func (NativeLinks) Shares() Shares { return &share.Confined{} }

// ServeIdentity implements Links.
func (NativeLinks) ServeIdentity(ctx context.Context, listener net.Listener, issuer identity.Issuer) {
	identity.ServeConfined(ctx, listener, issuer)
}

type nativePodLink struct{ *network.Namespace }

func (l nativePodLink) Mirror() (*agent.Network, []netip.Addr) { return l.Guest, l.Addresses }

func (l nativePodLink) Attach(ctx context.Context, nic string, rate quantity.Bytes) (Link, error) {
	link, err := l.Namespace.Attach(ctx, nic, rate)
	if err != nil {
		return nil, err
	}
	return link, nil
}

func (l nativePodLink) Restrict(ctx context.Context, o egress.Options) (Filter, error) {
	o.Network = l.Namespace
	filter, err := egress.Start(ctx, o)
	if err != nil {
		return nil, err
	}
	return filter, nil
}
