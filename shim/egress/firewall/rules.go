package firewall

import (
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
)

// Rates are per second, and each allows a burst of five seconds' worth.
const (
	// logRate limits the denied packets that are logged for each cause. The rest are only counted.
	logRate = 50
	// serviceRate limits DNS queries and, separately, new connections to the shim.
	serviceRate = 200
)

var (
	dnsPort        = capability.Port(53)
	localMulticast = netipx.RangeOfPrefix(netip.MustParsePrefix("ff02::/16"))

	protocolNumbers = map[capability.Protocol]byte{capability.TCP: unix.IPPROTO_TCP, capability.UDP: unix.IPPROTO_UDP}
)

// write adds all rules of the filter, and returns the chains of the policy's routes.
func (f *Firewall) write(b builder, p *policy.Policy) []*nftables.Chain {
	reject := b.chain("reject")
	reject.add(protocol(unix.IPPROTO_TCP), with(&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}))
	reject.add(with(&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}))
	deny := func(cause Cause, end clause) clause {
		c := b.chain("deny-" + string(cause))
		c.add(limit(logRate), logAs(cause), end)
		c.add(with(&expr.Objref{Type: int(nftables.ObjTypeCounter), Name: f.unlogged().Name}), end)
		return c.jump()
	}
	// An answer to a forged packet would go to an address of the zone's choice.
	forged, stray, flood := deny(Forged, drop), deny(Stray, drop), deny(Flood, drop)
	outbound, inbound := deny(Outbound, reject.jump()), deny(Inbound, reject.jump())

	// An allowed connection is marked, so that it is checked only once for each edition of the rules.
	f.edition++
	allow := append(markConnection(f.edition), accept...)
	out, outRoutes := routes(b, "out", expr.CtKeyDST, p.Out, allow)
	in, inRoutes := routes(b, "in", expr.CtKeySRC, p.In, allow)
	f.checkSource(b, forged)
	f.divert(b, p, out)

	forward := b.hook("forward", nftables.ChainHookForward, *nftables.ChainPriorityFilter)
	forward.add(connectionMarked(f.edition), accept)
	forward.add(fromZone, original, out.jump())
	forward.add(toZone, reply, out.jump())
	forward.add(toZone, original, in.jump())
	forward.add(fromZone, reply, in.jump())
	forward.add(fromZone, original, outbound)
	forward.add(toZone, original, inbound)
	forward.add(reply, reject.jump())
	forward.add(fromZone, stray)
	forward.add(drop)

	// Neighbours must not reach the proxy, which would add the pod's credentials to their requests.
	input := b.hook("input", nftables.ChainHookInput, *nftables.ChainPriorityFilter)
	diverted := b.chain("diverted")
	diverted.add(protocol(unix.IPPROTO_TCP), answered, accept)
	diverted.add(protocol(unix.IPPROTO_TCP), limit(serviceRate), accept)
	diverted.add(limit(serviceRate), accept)
	diverted.add(flood)
	input.add(fromZone, rewritten, diverted.jump())
	input.add(fromZone, outbound)
	input.add(reply, accept)
	input.add(fromLoopback, accept)
	input.add(protocol(unix.IPPROTO_ICMPV6), accept)
	input.add(drop)
	return append(outRoutes, inRoutes...)
}

// routes makes a chain that applies allow to the connections that match
// a route. peer says which end of a connection is not the pod.
func routes(
	b builder, name string, peer expr.CtKey, list []policy.Route, allow clause,
) (_ chain, parts []*nftables.Chain) {
	all := b.chain(name)
	for i, route := range list {
		c := b.chain(fmt.Sprint(name, "-", i))
		parts = append(parts, c.Chain)
		for _, r := range route.Peers.Ranges() {
			inRange := within(&expr.Ct{Register: register, Key: peer}, r.From().AsSlice(), r.To().AsSlice())
			all.add(family(r.From()), inRange, c.jump())
		}
		if route.Ports == nil && route.Protocol == "" {
			c.add(allow)
			continue
		}
		for name, number := range protocolNumbers {
			if route.Protocol != "" && route.Protocol != name {
				continue
			}
			if route.Ports == nil {
				c.add(connectionOf(number), allow)
			}
			for _, ports := range route.Ports {
				c.add(connectionOf(number), dialled(ports), allow)
			}
		}
	}
	return all, parts
}

// checkSource adds the first chain that a packet meets. It drops the zone's
// packets that have another source address, and marks the rest for the gate.
func (f *Firewall) checkSource(b builder, forged clause) {
	c := b.hook("source", nftables.ChainHookPrerouting, *nftables.ChainPriorityRaw)
	c.add(notFromZone, accept)
	for _, fam := range f.link.Families {
		for _, address := range fam.Pod {
			c.add(source(address), mark(checked), accept)
		}
	}
	// The zone's kernel looks for routers by itself, so these packets are dropped without a denial.
	c.add(protocol(unix.IPPROTO_ICMPV6), destination6(localMulticast), drop)
	c.add(forged)
}

// divert gives the shim all DNS, and the connections that it must look into.
// What the shim then sends comes from the pod's address, so that the network's
// own policies see no difference.
func (f *Firewall) divert(b builder, p *policy.Policy, out chain) {
	before := b.nat("divert", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	after := b.nat("disguise", nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	zone, proxy := b.chain("divert-zone"), b.chain("divert-proxy")
	before.add(fromZone, zone.jump())
	after.add(toZone, accept)
	for _, fam := range f.link.Families {
		local := fam.Proxy.Addr()
		zone.add(family(local), protocol(unix.IPPROTO_UDP), dialled(dnsPort), rewriteDestination(fam.DNSOverUDP))
		zone.add(family(local), protocol(unix.IPPROTO_TCP), dialled(dnsPort), rewriteDestination(fam.DNSOverTCP))
		proxy.add(family(local), protocol(unix.IPPROTO_TCP), rewriteDestination(fam.Proxy))
		for uplink, address := range fam.Sources {
			after.add(source(local), leavingOn(uplink), rewriteSource(address))
		}
		after.add(source(local), rewriteSource(fam.Pod[0]))
	}
	for _, ports := range p.ReadPorts {
		zone.add(dialled(ports), proxy.jump())
	}
	zone.add(out.jump())
	for _, ports := range p.NamedPorts {
		zone.add(dialled(ports), proxy.jump())
	}
}
