// Package policy decides what a set of capabilities allows. It touches nothing.
package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/edera-shim/edera/capability"
)

// Policy is immutable. Its methods take names as capability.HostName gives them.
type Policy struct {
	// Out and In are enforced on packets.
	Out, In []Route
	// NamedPorts go to the proxy unless Out has the address, and ReadPorts always.
	NamedPorts, ReadPorts Ports

	// names has the hosts of sites and of reads.
	names []names
	sites []site
	reads []read
	// ordinary has the addresses that a name may lead to, and public those that "*" may.
	ordinary, public *netipx.IPSet
}

// names are those that match a host. The ones that are granted by way of "*"
// lead only to public addresses.
type names struct {
	host   capability.Host
	public bool
}

// Ports lists ranges of ports.
type Ports []capability.Ports

// Has reports whether some range has the port.
func (p Ports) Has(port uint16) bool {
	return slices.ContainsFunc(p, func(r capability.Ports) bool { return r.Contains(port) })
}

// A Route allows connections with some peers. No ports stand for all, and with
// no protocol either, for every protocol.
type Route struct {
	Peers    *netipx.IPSet
	Ports    Ports
	Protocol capability.Protocol
}

// A site is some names on some ports, which are all if there are none.
type site struct {
	hosts  []capability.Host
	ports  Ports
	opaque bool
}

func (s site) has(t Target) bool {
	return (s.ports == nil || s.ports.Has(t.Port)) && slices.ContainsFunc(s.hosts, func(h capability.Host) bool { return h.Matches(t.Name) })
}

// A read is a site whose requests the proxy reads.
type read struct {
	site
	plaintext bool
	rules     []capability.Rule
	upstream  Upstream
}

// Target is where a connection says that it wants to go.
type Target struct {
	Name string
	Port uint16
	TLS  bool
}

// Upstream says how a request is passed on.
type Upstream struct {
	// CABundle is empty for the node's roots.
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

// reach returns the addresses that a name may lead to by itself, or nil if it is not granted.
func (p *Policy) reach(name string) (set *netipx.IPSet) {
	for _, n := range p.names {
		if n.host.Matches(name) && n.public {
			set = p.public
		} else if n.host.Matches(name) {
			return p.ordinary
		}
	}
	return set
}

// Resolves reports whether DNS answers for a name.
func (p *Policy) Resolves(name string) bool { return p.reach(name) != nil }

// Tells reports whether DNS may give an address for a name.
func (p *Policy) Tells(name string, address netip.Addr) bool {
	set := p.reach(name)
	return set != nil && (set.Contains(address) || slices.ContainsFunc(p.Out, func(r Route) bool { return r.Peers.Contains(address) }))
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

// Opaque lists the names that may be dialled on a port without saying so.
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

// Request decides on a request, whose path is as it was sent. Of the grants
// that allow it, the first with a credential counts.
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
		ok, upstream.CABundle = ok || allowed, cmp.Or(upstream.CABundle, r.upstream.CABundle)
	}
	return upstream, ok
}
