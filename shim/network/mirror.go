package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Namespace is a network namespace that CNI has set up.
type Namespace struct {
	// Guest is what the zone must configure to stand in for the namespace. It
	// is nil if the namespace has only loopback.
	Guest     *agent.Network
	Addresses []netip.Addr

	ns     *os.File
	uplink netlink.Link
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
	links, err := dump(netlink.LinkList)
	if err != nil {
		return err
	}
	for _, link := range links {
		if flags := link.Attrs().Flags; flags&net.FlagUp == 0 || flags&net.FlagLoopback != 0 {
			continue
		}
		if p.uplink != nil {
			return unsupported("a second interface, %s beside %s,", link.Attrs().Name, p.uplink.Attrs().Name)
		}
		p.uplink = link
	}
	if p.uplink == nil {
		return nil
	}
	if name := p.uplink.Attrs().Name; strings.HasPrefix(name, ZoneLinkPrefix) {
		return unsupported("an interface named %s, like those of zones,", name)
	}
	p.Guest = &agent.Network{Mtu: uint32(p.uplink.Attrs().MTU)}
	addresses, err := listAddresses(p.uplink)
	if err != nil {
		return err
	}
	for _, a := range addresses {
		if ip := addrOf(a.IP); !ip.Is6() || !ip.IsLinkLocalUnicast() {
			p.Addresses = append(p.Addresses, ip)
			p.Guest.Addresses = append(p.Guest.Addresses, a.IPNet.String())
		}
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if err := p.readRoutes(family); err != nil {
			return err
		}
	}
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
	for _, r := range routes {
		switch {
		case len(r.MultiPath) > 0:
			return unsupported("the multipath route to %v", r.Dst)
		case r.Type != unix.RTN_UNICAST || r.LinkIndex != p.uplink.Attrs().Index:
			continue // Routes such as blackholes apply in this namespace, so the zone needs no copy.
		case family == netlink.FAMILY_V6 && r.Dst.IP.IsLinkLocalUnicast():
			continue
		}
		p.Guest.Routes = append(p.Guest.Routes, &agent.Route{
			Destination: r.Dst.String(), Gateway: text(r.Gw), Source: text(r.Src),
			Metric: uint32(r.Priority), Mtu: uint32(r.MTU),
		})
	}
	return nil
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
