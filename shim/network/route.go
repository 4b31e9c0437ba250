package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/undo"
)

// Priorities of the rules that check the addresses of forwarded packets.
const allowPriority, dropPriority = 100, 101

// ZoneLinkPrefix begins the name of each zone's interface in dom0.
const ZoneLinkPrefix = "vif"

// A ZoneLink is a zone's interface in a pod's namespace. A namespace has two while its zone is replaced.
type ZoneLink struct {
	namespace *Namespace
	link      netlink.Link
	// rules runs inside the namespace.
	rules undo.Stack
}

// Attach moves a zone's interface into the namespace. The interface stays down until Activate.
// The zone is sent at most rate bytes a second, unless that is 0. Calls must not overlap.
//
// The first call makes the namespace a router between its uplinks and its zone. The uplinks keep
// their addresses, which CNI wants to find when it checks or removes the pod, but they cease to be
// local. Packets for them are then forwarded, and so pass through netfilter, where an egress filter
// can see them.
func (p *Namespace) Attach(ctx context.Context, nic string, rate quantity.Bytes) (*ZoneLink, error) {
	l := &ZoneLink{namespace: p}
	err := adopt(ctx, nic, p.ns, func(link netlink.Link) error {
		l.link = link
		if err := p.becomeRouter(ctx); err != nil {
			return err
		}
		return l.prepare(rate)
	})
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// becomeRouter does the part of Attach that outlasts a zone. It runs inside the namespace.
func (p *Namespace) becomeRouter(ctx context.Context) error {
	if p.routing {
		return nil
	}
	if err := p.separateUplinks(); err != nil {
		return err
	}
	settings := map[string]string{"ipv4/ip_forward": "1"}
	if slices.ContainsFunc(p.Addresses, netip.Addr.Is6) {
		settings["ipv6/conf/all/forwarding"] = "1"
		settings["ipv6/conf/all/proxy_ndp"] = "1"
	}
	for _, u := range p.Uplinks {
		settings["ipv4/neigh/"+u.Name+"/proxy_delay"] = "0"
		if _, ok := u.Source(netip.IPv6Unspecified()); ok {
			settings["ipv6/neigh/"+u.Name+"/proxy_delay"] = "0"
		}
	}
	for path, value := range settings {
		if err := p.set(path, value); err != nil {
			return err
		}
	}
	for _, u := range p.Uplinks {
		for _, prefix := range u.prefixes {
			if err := p.giveUp(ctx, u, prefix.Addr()); err != nil {
				return fmt.Errorf("hand over %v: %w", prefix.Addr(), err)
			}
		}
	}
	p.watch(ctx)
	p.routing = true
	return nil
}

// separateUplinks keeps a namespace with several uplinks from becoming a router between their networks.
func (p *Namespace) separateUplinks() error {
	if len(p.Uplinks) == 1 {
		return nil
	}
	for _, u := range p.Uplinks {
		toPod := func(rule *netlink.Rule, address *net.IPNet) { rule.Dst = address }
		if err := p.admitOnly(u.Name, toPod, &p.restore); err != nil {
			return err
		}
	}
	return nil
}

// admitOnly drops the packets that come in on an interface to be forwarded, unless they have an address of
// the pod where match puts it.
func (p *Namespace) admitOnly(nic string, match func(*netlink.Rule, *net.IPNet), added *undo.Stack) error {
	add := func(rule *netlink.Rule) error {
		rule.IifName = nic
		if err := netlink.RuleAdd(rule); err != nil {
			return fmt.Errorf("add a routing rule: %w", err)
		}
		added.Push(func() error { return netlink.RuleDel(rule) })
		return nil
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		drop := netlink.NewRule()
		drop.Family = family
		drop.Priority = dropPriority
		drop.Type = unix.FR_ACT_BLACKHOLE
		if err := add(drop); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
	}
	for _, address := range p.Addresses {
		allow := netlink.NewRule()
		allow.Family = familyOf(address)
		allow.Priority = allowPriority
		allow.Table = unix.RT_TABLE_MAIN
		match(allow, hostNet(address))
		if err := add(allow); err != nil {
			return fmt.Errorf("hand over %v: %w", address, err)
		}
	}
	return nil
}

// prepare configures the interface, and lets only the pod's own addresses out of it. It runs inside the namespace.
func (l *ZoneLink) prepare(rate quantity.Bytes) error {
	nic := l.link.Attrs().Name
	// These settings disappear with the interface.
	for setting, value := range map[string]string{"accept_local": "1", "send_redirects": "0"} {
		if err := sysctl("ipv4/conf/"+nic+"/"+setting, value); err != nil {
			return err
		}
	}
	fromPod := func(rule *netlink.Rule, address *net.IPNet) { rule.Src = address }
	if err := l.namespace.admitOnly(nic, fromPod, &l.rules); err != nil {
		return err
	}
	if err := netlink.LinkSetMTU(l.link, int(l.namespace.Guest.GetMtu())); err != nil {
		return err
	}
	if err := limitRate(l.link, rate); err != nil {
		return fmt.Errorf("limit the link's rate: %w", err)
	}
	return nil
}

// Activate brings the interface up, and routes the pod's addresses to it rather than to any other.
// It may be called again, to take the addresses back.
func (l *ZoneLink) Activate() error {
	return l.namespace.Do(func() error {
		if err := netlink.LinkSetUp(l.link); err != nil {
			return fmt.Errorf("bring up %s: %w", l.link.Attrs().Name, err)
		}
		for _, address := range l.namespace.Addresses {
			// This route goes away with the interface. Its low metric makes it win
			// if the uplink has a route to the same single address.
			route := &netlink.Route{
				LinkIndex: l.link.Attrs().Index, Dst: hostNet(address), Scope: netlink.SCOPE_LINK, Priority: 1,
			}
			if err := netlink.RouteReplace(route); err != nil {
				return fmt.Errorf("route %v to the zone: %w", address, err)
			}
		}
		return nil
	})
}

// Close removes the interface's rules. The zone must be gone, and the namespace still open.
func (l *ZoneLink) Close() error { return l.namespace.Do(l.rules.Run) }

// limitRate puts a token bucket in front of a link. The bucket goes away with the link.
func limitRate(link netlink.Link, rate quantity.Bytes) error {
	if rate == 0 {
		return nil
	}
	// The bucket holds the bytes of 10 ms, and several of the largest segments. Five times as much may wait.
	burst := uint32(max(rate/100, 256*quantity.KiB))
	return netlink.QdiscReplace(&netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT},
		Rate:       uint64(rate),
		Buffer:     netlink.Xmittime(uint64(rate), burst),
		Limit:      min(burst, 16<<20) * 5,
	})
}

// set changes a setting of the namespace until Close.
func (p *Namespace) set(path, value string) error {
	old, err := os.ReadFile(sysctlDir + path)
	if err != nil {
		return err
	}
	p.restore.Push(func() error {
		// The uplink's settings disappear with the uplink.
		if err := sysctl(path, string(old)); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
	return sysctl(path, value)
}

// giveUp makes the namespace forward the packets for one of an uplink's addresses.
func (p *Namespace) giveUp(ctx context.Context, uplink Uplink, address netip.Addr) error {
	local, err := awaitLocalRoutes(ctx, address)
	if err != nil {
		return err
	}
	for _, route := range local {
		if err := netlink.RouteDel(&route); err != nil {
			return err
		}
		p.restore.Push(func() error { return netlink.RouteAdd(&route) })
	}
	proxy := &netlink.Neigh{
		LinkIndex: uplink.index, Family: familyOf(address), IP: address.AsSlice(), Flags: netlink.NTF_PROXY,
	}
	if err := netlink.NeighAdd(proxy); err != nil {
		return err
	}
	p.restore.Push(func() error { return netlink.NeighDel(proxy) })
	return nil
}

// Close gives the namespace its addresses and settings back.
func (p *Namespace) Close() error {
	err := nsenter.Do(p.restore.Run, p.ns)
	return errors.Join(err, p.ns.Close())
}
