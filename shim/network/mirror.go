package network

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// primaryUplink is the interface that containerd asks CNI for.
const primaryUplink = "eth0"

// An Uplink is an interface that CNI has given a pod.
type Uplink struct {
	Name     string
	index    int
	mtu      uint32
	prefixes []netip.Prefix
}

// Source returns the uplink's address in the network of a neighbour, or else its first of that family.
func (u Uplink) Source(neighbour netip.Addr) (_ netip.Addr, found bool) {
	i := slices.IndexFunc(u.prefixes, func(p netip.Prefix) bool { return p.Contains(neighbour) })
	if i < 0 {
		i = slices.IndexFunc(u.prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() == neighbour.Is4() })
	}
	if i < 0 {
		return netip.Addr{}, false
	}
	return u.prefixes[i].Addr(), true
}

// Namespace is a network namespace that CNI has set up.
type Namespace struct {
	// Guest is what the zone must configure to stand in for the namespace. It
	// is nil if the namespace has only loopback.
	Guest *agent.Network
	// Addresses has those of all uplinks. It and Uplinks begin with the pod's primary interface.
	Addresses []netip.Addr
	Uplinks   []Uplink

	ns *os.File
	// routing is set once the namespace forwards the packets for its addresses.
	routing bool
	// restore runs inside ns.
	restore undo.Stack
}

// OpenNamespace reads a namespace. It fails if a zone could not mirror the configuration.
func OpenNamespace(path string) (*Namespace, error) {
	ns, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	p := &Namespace{ns: ns}
	// dom0's own namespace under another name is still the host's network.
	if own, _ := os.Stat("/proc/self/ns/net"); sameFile(ns, own) {
		err = unsupported("sharing the host's network")
	} else {
		err = nsenter.Do(p.read, ns)
	}
	if err != nil {
		ns.Close()
		return nil, fmt.Errorf("network namespace %s: %w", path, err)
	}
	return p, nil
}

func sameFile(f *os.File, other os.FileInfo) bool {
	info, err := f.Stat()
	return err == nil && other != nil && os.SameFile(info, other)
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported in a zone: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

func (p *Namespace) read() error {
	if err := p.readUplinks(); err != nil || len(p.Uplinks) == 0 {
		return err
	}
	// This comes before the routes, since a mesh's policy routing would be refused without the mesh's name.
	foreign, err := findForeignRules(new(nftables.Conn))
	if err != nil {
		return err
	}
	if foreign != nil {
		return foreign.refusal()
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if err := p.readRoutes(family); err != nil {
			return err
		}
	}
	return nil
}

func (p *Namespace) readUplinks() error {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return err
	}
	// The port of a bond or a bridge is reached through its master.
	links = slices.DeleteFunc(links, func(link netlink.Link) bool {
		attrs := link.Attrs()
		return attrs.Flags&net.FlagUp == 0 || attrs.Flags&net.FlagLoopback != 0 || attrs.MasterIndex != 0
	})
	if len(links) == 0 {
		return nil
	}
	if i := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Name == primaryUplink }); i > 0 {
		links[0], links[i] = links[i], links[0]
	}
	p.Guest = &agent.Network{}
	for _, link := range links {
		if err := p.addUplink(link); err != nil {
			return err
		}
	}
	return nil
}

func (p *Namespace) addUplink(link netlink.Link) error {
	u := Uplink{Name: link.Attrs().Name, index: link.Attrs().Index, mtu: uint32(link.Attrs().MTU)}
	if strings.HasPrefix(u.Name, ZoneLinkPrefix) {
		return unsupported("an interface named %s, like those of zones,", u.Name)
	}
	addresses, err := listAddresses(link)
	if err != nil {
		return err
	}
	for _, a := range addresses {
		ip := addrOf(a.IP)
		if ip.Is6() && ip.IsLinkLocalUnicast() {
			continue
		}
		if slices.Contains(p.Addresses, ip) {
			return unsupported("having the address %v twice, the second time on %s,", ip, u.Name)
		}
		bits, _ := a.Mask.Size()
		u.prefixes = append(u.prefixes, netip.PrefixFrom(ip, bits))
		p.Addresses = append(p.Addresses, ip)
		p.Guest.Addresses = append(p.Guest.Addresses, a.IPNet.String())
	}
	// Such an interface is there for its frames, and only routed packets reach a zone.
	if len(u.prefixes) == 0 && len(p.Uplinks) > 0 {
		return unsupported("a further interface without an IP address, as %s is,", u.Name)
	}
	p.Guest.Mtu = max(p.Guest.GetMtu(), u.mtu)
	p.Uplinks = append(p.Uplinks, u)
	return nil
}

func (p *Namespace) readRoutes(family int) error {
	// A kernel without IPv6 gives an error, and has no rules.
	rules, _ := dump(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	for _, rule := range rules {
		if rule.Table < unix.RT_TABLE_DEFAULT || rule.Table > unix.RT_TABLE_LOCAL {
			return unsupported("policy routing, as in rule %d,", rule.Priority)
		}
	}
	routes, err := dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, family) })
	if err != nil {
		return err
	}
	// Of two routes with one destination and metric, Linux uses the first.
	seen := map[string]bool{}
	for _, r := range routes {
		via := slices.IndexFunc(p.Uplinks, func(u Uplink) bool { return u.index == r.LinkIndex })
		key := fmt.Sprint(r.Dst, r.Priority)
		switch {
		case len(r.MultiPath) > 0:
			return unsupported("the multipath route to %v", r.Dst)
		case r.Type != unix.RTN_UNICAST || via < 0:
			continue // Routes such as blackholes apply in this namespace, so the zone needs no copy.
		case family == netlink.FAMILY_V6 && r.Dst.IP.IsLinkLocalUnicast(), seen[key]:
			continue
		}
		seen[key] = true
		p.Guest.Routes = append(p.Guest.Routes, p.mirrorRoute(r, p.Uplinks[via]))
	}
	return nil
}

// mirrorRoute returns the zone's copy of a route. The zone has one interface for all uplinks, so the copy
// spells out the source address and the MTU that the route has from its own.
func (p *Namespace) mirrorRoute(r netlink.Route, via Uplink) *agent.Route {
	route := &agent.Route{
		Destination: r.Dst.String(), Gateway: text(r.Gw), Source: text(r.Src),
		Metric: uint32(r.Priority), Mtu: uint32(r.MTU),
	}
	if r.MTU == 0 && via.mtu < p.Guest.GetMtu() {
		route.Mtu = via.mtu
	}
	if r.Src == nil && len(p.Uplinks) > 1 {
		if source, ok := via.Source(cmp.Or(addrOf(r.Gw), addrOf(r.Dst.IP))); ok {
			route.Source = source.String()
		}
	}
	return route
}

func text(ip net.IP) string {
	if ip == nil {
		return ""
	}
	return ip.String()
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// hostNet returns the network that has only one address.
func hostNet(address netip.Addr) *net.IPNet {
	return ipNet(netip.PrefixFrom(address, address.BitLen()))
}
