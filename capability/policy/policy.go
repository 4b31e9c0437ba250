// Package policy decides what a set of capabilities allows. It does no I/O, and other packages enforce its decisions.
package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/edera-shim/edera/capability"
)

// Policy is what one pod may do. It is immutable. Its methods take names in the
// form that capability.HostName returns.
type Policy struct {
	// Out and In are enforced on packets.
	Out, In []Route
	// A connection to one of NamedPorts goes to the proxy unless Out allows its address.
	// A connection to one of ReadPorts always goes to the proxy.
	NamedPorts, ReadPorts Ports

	// names holds the hosts of both sites and reads.
	names []names
	sites []site
	reads []read
	// ordinary holds the addresses that a granted name may resolve to. public holds
	// those for a name that is granted only through "*".
	ordinary, public *netipx.IPSet

	source Source
}

// names stands for the DNS names that match host. public is set if they are granted
// through "*", and then they may resolve only to public addresses.
type names struct {
	host   capability.Host
	public bool
}

// Ports lists ranges of ports.
type Ports []capability.Ports

// Has reports whether one of the ranges contains the port.
func (p Ports) Has(port uint16) bool {
	return slices.ContainsFunc(p, func(r capability.Ports) bool { return r.Contains(port) })
}

// A Route allows connections with some peers. Without Ports, it allows every port.
// Without both Ports and Protocol, it allows every IP protocol.
type Route struct {
	Peers    *netipx.IPSet
	Ports    Ports
	Protocol capability.Protocol
}

// A site is a set of hosts and ports. If ports is nil, it includes every port.
type site struct {
	hosts  []capability.Host
	ports  Ports
	opaque bool
}

func (s site) has(t Target) bool {
	if s.ports != nil && !s.ports.Has(t.Port) {
		return false
	}
	return slices.ContainsFunc(s.hosts, func(h capability.Host) bool { return h.Matches(t.Name) })
}

// A read is a site whose requests the proxy reads.
type read struct {
	site
	plaintext bool
	rules     []capability.Rule
	upstream  Upstream
}

// Target is the destination that a connection asks for.
type Target struct {
	Name string
	Port uint16
	TLS  bool
}

// Upstream says how a request is passed on.
type Upstream struct {
	// CABundle verifies the server. If it is empty, the node's roots do.
	CABundle string
	// Header and Value are the credential, if there is one, and Source is its secret.
	Header, Value string
	Source        capability.SecretKeyRef
}

func allows(routes []Route, peer netip.Addr, port uint16) bool {
	return slices.ContainsFunc(routes, func(r Route) bool {
		return r.Protocol != capability.UDP && r.Peers.Contains(peer) && (r.Ports == nil || r.Ports.Has(port))
	})
}

// Routes reports whether a CIDR allows a TCP connection from the pod.
func (p *Policy) Routes(to netip.AddrPort) bool { return allows(p.Out, to.Addr(), to.Port()) }

// Admits reports whether a peer may connect to a TCP port of the pod.
func (p *Policy) Admits(peer netip.Addr, port uint16) bool { return allows(p.In, peer, port) }

// reach returns the addresses that a name may resolve to without the help of a CIDR.
// It returns nil if the name is not granted.
func (p *Policy) reach(name string) (set *netipx.IPSet) {
	for _, n := range p.names {
		if !n.host.Matches(name) {
			continue
		}
		if !n.public {
			return p.ordinary
		}
		set = p.public
	}
	return set
}

// Resolves reports whether DNS answers for a name.
func (p *Policy) Resolves(name string) bool { return p.reach(name) != nil }

// Tells reports whether DNS may give an address for a name.
func (p *Policy) Tells(name string, address netip.Addr) bool {
	set := p.reach(name)
	hasAddress := func(r Route) bool { return r.Peers.Contains(address) }
	return set != nil && (set.Contains(address) || slices.ContainsFunc(p.Out, hasAddress))
}

// Reaches reports whether the proxy may dial an address that a name has resolved to.
func (p *Policy) Reaches(name string, to netip.AddrPort) bool {
	set := p.reach(name)
	return set != nil && (set.Contains(to.Addr()) || p.Routes(to))
}

// Passes reports whether anything at all may be sent to a target.
func (p *Policy) Passes(t Target) bool {
	return slices.ContainsFunc(p.sites, func(s site) bool { return s.has(t) })
}

// Opaque lists the hosts that the pod may reach on a port without naming them in TLS or HTTP.
func (p *Policy) Opaque(port uint16) (names []string) {
	for _, s := range p.sites {
		if s.opaque && s.ports.Has(port) {
			for _, h := range s.hosts {
				names = append(names, string(h))
			}
		}
	}
	return names
}

func (r read) has(t Target) bool { return r.site.has(t) && r.plaintext != t.TLS }

// Reads reports whether a target has HTTP rules.
func (p *Policy) Reads(t Target) bool {
	return slices.ContainsFunc(p.reads, func(r read) bool { return r.has(t) })
}

// Request reports whether a request is allowed. path must be as the pod sent it.
// If several grants allow the request, the first one with a credential is used.
func (p *Policy) Request(t Target, method capability.Method, path string) (upstream Upstream, ok bool) {
	if !method.Grantable() {
		return Upstream{}, false
	}
	matches := func(r capability.Rule) bool {
		return (r.Methods == nil || slices.Contains(r.Methods, method)) &&
			(r.Paths == nil || slices.ContainsFunc(r.Paths, func(p capability.Path) bool { return p.Matches(path) }))
	}
	ok = p.Passes(t)
	for _, r := range p.reads {
		if !r.has(t) {
			continue
		}
		allowed := r.rules == nil || slices.ContainsFunc(r.rules, matches)
		if allowed && r.upstream.Header != "" {
			return r.upstream, true
		}
		ok = ok || allowed
		upstream.CABundle = cmp.Or(upstream.CABundle, r.upstream.CABundle)
	}
	return upstream, ok
}
