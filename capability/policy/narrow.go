package policy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/edera-shim/edera/capability"
)

// addNarrowed adds what a capability allows at the grant's destination. It
// intersects the two. Substituting the grant's destination would allow too much, because
// naming a reserved address opens it, while a wider range that contains it does not.
func (p *Policy) addNarrowed(
	namespace *capability.Namespace, spec capability.Spec, g capability.Grant, node []netip.Prefix,
) error {
	only := []capability.Host{g.Host}
	for _, e := range spec.Egress {
		if g.CIDR.IsValid() {
			if set := within(peers(e, node), g.CIDR); len(set.Ranges()) > 0 {
				p.Out = append(p.Out, Route{Peers: set, Ports: e.Ports, Protocol: e.Protocol})
			}
		} else if n, ok := narrowNames(hostsOf(e), g.Host); ok {
			p.addSite(site{hosts: only, ports: e.Ports, opaque: e.Opaque && !n.public})
			p.names = append(p.names, n)
		}
	}
	for _, h := range spec.HTTP {
		if n, ok := narrowNames(h.Hosts, g.Host); ok {
			h.Hosts = only
			p.names = append(p.names, n)
			if err := p.addHTTP(namespace, h); err != nil {
				return err
			}
		}
	}
	return nil
}

func hostsOf(e capability.Egress) []capability.Host {
	if e.Internet && e.Protocol != capability.UDP {
		return append(slices.Clip(e.Hosts), capability.AnyHost)
	}
	return e.Hosts
}

// narrowNames reports whether one of hosts matches every name that only matches.
// The result is public if "*" is the only host that does.
func narrowNames(hosts []capability.Host, only capability.Host) (n names, ok bool) {
	n = names{host: only, public: true}
	for _, h := range hosts {
		if only != "" && h.Matches(string(only)) {
			n.public = n.public && h == capability.AnyHost
			ok = true
		}
	}
	return n, ok
}

func within(set *netipx.IPSet, cidr netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	b.AddPrefix(cidr)
	b.Intersect(set)
	result, _ := b.IPSet() // Only an invalid prefix causes an error.
	return result
}

// Covers reports whether a capability allows the whole of a grant's destination, on at least one port.
func Covers(spec capability.Spec, g capability.Grant) bool {
	var hosts []capability.Host
	var open netipx.IPSetBuilder
	for _, e := range spec.Egress {
		hosts = append(hosts, hostsOf(e)...)
		open.AddSet(peers(e, nil))
	}
	for _, h := range spec.HTTP {
		hosts = append(hosts, h.Hosts...)
	}
	if _, ok := narrowNames(hosts, g.Host); ok || !g.CIDR.IsValid() {
		return ok
	}
	set, _ := open.IPSet()
	wanted := named([]netip.Prefix{g.CIDR}, nil).Ranges()
	return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(r netipx.IPRange) bool { return !set.ContainsRange(r) })
}
