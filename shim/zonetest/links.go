package zonetest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/egress"
	"github.com/edera-shim/edera/shim/identity"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/share"
	"github.com/edera-shim/edera/shim/zone"
)

// Links implements zone.Links in memory.
type Links struct {
	node *Node

	// attached has the *podLink of each *hypervisortest.Domain that has one.
	attached sync.Map

	mu   sync.Mutex
	pods int
}

// step takes a step that opens something, and returns what closes that.
func (l *Links) step(ctx context.Context, name string) (closer, error) {
	if err := l.node.Faults.Reach(ctx, "link."+name); err != nil {
		return nil, err
	}
	return l.node.open.add("link." + name), nil
}

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

// domainAt finds the domain at the other end of an interface. A blank has no guest yet.
func (l *Links) domainAt(nic string, index int) (*hypervisortest.Domain, error) {
	for _, d := range l.node.Xen.Domains() {
		if index < len(d.Spec.NICs) && (hypervisor.Info{ID: d.ID}).NIC(index) == nic {
			return d, nil
		}
	}
	return nil, fmt.Errorf("no zone has %s as its interface %d", nic, index)
}

// Control implements zone.Links.
func (l *Links) Control(_ context.Context, nic string) (zone.ControlLink, error) {
	domain, err := l.domainAt(nic, agent.ControlNIC)
	if err != nil {
		return nil, err
	}
	closer, err := l.step(context.Background(), "Control")
	if err != nil {
		return nil, err
	}
	return &controlLink{closer, l, domain}, nil
}

// Shares implements zone.Links, with a server in this process.
func (*Links) Shares() zone.Shares { return &share.Server{} }

// ServeIdentity implements zone.Links, with a server in this process.
func (*Links) ServeIdentity(ctx context.Context, listener net.Listener, issuer identity.Issuer) {
	identity.Serve(ctx, listener, issuer)
}

type controlLink struct {
	closer
	links  *Links
	domain *hypervisortest.Domain
}

func (c *controlLink) guest() *Guest { return c.domain.Guest().(*Guest) }

func (c *controlLink) dial(ctx context.Context, to *listener) (net.Conn, error) {
	if c.domain.State() != hypervisor.Running {
		return nil, syscall.EHOSTUNREACH
	}
	return to.dial(ctx)
}

func (c *controlLink) Dial(ctx context.Context) (net.Conn, error) {
	return c.dial(ctx, c.guest().agent)
}

func (c *controlLink) DialForwarder(ctx context.Context) (net.Conn, error) {
	return c.dial(ctx, c.guest().forwarder)
}

func (c *controlLink) Listen(ctx context.Context, _ netip.AddrPort) (net.Listener, error) {
	closer, err := c.links.step(ctx, "Listen")
	if err != nil {
		return nil, err
	}
	return newListener(closer), nil
}

// Pod implements zone.Links. Each pod gets an address of its own, whatever its namespace.
func (l *Links) Pod(string) (zone.PodLink, error) {
	closer, err := l.step(context.Background(), "Pod")
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pods++
	address := netip.AddrFrom4([4]byte{10, 88, byte(l.pods >> 8), byte(l.pods)})
	return &podLink{closer: closer, links: l, address: address}, nil
}

type podLink struct {
	closer
	links   *Links
	address netip.Addr

	// active is the domain that has the pod's address. policy and authority are nil unless the pod is restricted.
	active    atomic.Pointer[hypervisortest.Domain]
	policy    atomic.Pointer[policy.Policy]
	authority atomic.Pointer[pki.Authority]
}

func (p *podLink) Mirror() (*agent.Network, []netip.Addr) {
	return &agent.Network{Mtu: 1500, Addresses: []string{p.address.String() + "/16"}}, []netip.Addr{p.address}
}

func (p *podLink) Restrict(ctx context.Context, o egress.Options) (zone.Filter, error) {
	closer, err := p.links.step(ctx, "Restrict")
	if err != nil {
		return nil, err
	}
	p.policy.Store(&policy.Policy{})
	p.authority.Store(o.Authority)
	return filter{closer, p}, nil
}

func (p *podLink) Attach(ctx context.Context, nic string, _ quantity.Bytes) (zone.Link, error) {
	domain, err := p.links.domainAt(nic, agent.PodNIC)
	if err != nil {
		return nil, err
	}
	closer, err := p.links.step(ctx, "Attach")
	if err != nil {
		return nil, err
	}
	p.links.attached.Store(domain, p)
	return zoneLink{closer, p, domain}, nil
}

func (p *podLink) Forward(network.Destination) (stop func() error, err error) {
	closer, err := p.links.step(context.Background(), "Forward")
	return closer.Close, err
}

type zoneLink struct {
	closer
	pod    *podLink
	domain *hypervisortest.Domain
}

func (l zoneLink) Activate() error {
	// As with a real link, a failure may come after the addresses have moved.
	l.pod.active.Store(l.domain)
	return l.pod.links.node.Faults.Reach(context.Background(), "link.Activate")
}

// filter keeps its policy with the pod's link, for Guest.CanReach.
type filter struct {
	closer
	pod *podLink
}

func (f filter) Set(p *policy.Policy) error {
	err := f.pod.links.node.Faults.Reach(context.Background(), "link.SetPolicy")
	if err != nil {
		p = &policy.Policy{}
	}
	f.pod.policy.Store(p)
	return err
}

func (f filter) Reset(authority *pki.Authority) { f.pod.authority.Store(authority) }

func (f filter) CutEarlier() error {
	return f.pod.links.node.Faults.Reach(context.Background(), "link.CutEarlier")
}

func (filter) Denials() ([]egress.Denial, uint64) { return nil, 0 }

// Connected reports whether the zone is the one that has its pod's address.
func (g *Guest) Connected() bool {
	pod := g.network()
	return pod != nil && pod.active.Load() == g.Domain
}

// CanReach reports whether the host would route the zone's packets to an address.
func (g *Guest) CanReach(address string) bool {
	if !g.Connected() {
		return false
	}
	p := g.network().policy.Load()
	return p == nil || p.Routes(netip.MustParseAddrPort(address))
}

// ProxyAuthority returns the certificate authority with which the proxy of the zone's pod signs.
func (g *Guest) ProxyAuthority() *pki.Authority { return g.network().authority.Load() }

// network returns the link of the guest's pod, or nil.
func (g *Guest) network() *podLink {
	attached, _ := g.links.attached.Load(g.Domain)
	pod, _ := attached.(*podLink)
	return pod
}
