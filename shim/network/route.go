package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/quantity"
)

// Priorities of the rules that check the zone's source address.
const allowPriority, dropPriority = 100, 101

// Route makes the namespace a router between its uplink and a zone's interface.
//
// The uplink keeps its addresses, which CNI wants to find when it checks or
// removes the pod, but they cease to be local. Packets for them are then
// forwarded, and so pass through netfilter, where an egress filter can see them.
//
// The zone is sent at most rate bytes a second, unless that is 0.
func (p *Namespace) Route(ctx context.Context, nic string, rate quantity.Bytes) error {
	return adopt(ctx, nic, p.ns, func(link netlink.Link) error {
		uplink := p.uplink.Attrs().Name
		settings := map[string]string{
			"ipv4/ip_forward":                       "1",
			"ipv4/conf/" + nic + "/accept_local":    "1",
			"ipv4/conf/" + nic + "/send_redirects":  "0",
			"ipv4/neigh/" + uplink + "/proxy_delay": "0",
		}
		if slices.ContainsFunc(p.Addresses, netip.Addr.Is6) {
			settings["ipv6/conf/all/forwarding"] = "1"
			settings["ipv6/conf/all/proxy_ndp"] = "1"
			settings["ipv6/neigh/"+uplink+"/proxy_delay"] = "0"
		}
		for path, value := range settings {
			if err := p.set(path, value); err != nil {
				return err
			}
		}
		for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
			drop := netlink.NewRule()
			drop.Family = family
			drop.Priority = dropPriority
			drop.IifName = nic
			drop.Type = unix.FR_ACT_BLACKHOLE
			if err := p.addRule(drop); err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
				return err
			}
		}
		if err := netlink.LinkSetMTU(link, p.uplink.Attrs().MTU); err != nil {
			return err
		}
		if err := limitRate(link, rate); err != nil {
			return fmt.Errorf("limit the link's rate: %w", err)
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return err
		}
		for _, address := range p.Addresses {
			if err := p.handOver(ctx, address, link); err != nil {
				return fmt.Errorf("hand over %v: %w", address, err)
			}
		}
		return nil
	})
}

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
		// An interface's settings disappear with the interface.
		if err := sysctl(path, string(old)); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
	return sysctl(path, value)
}

func (p *Namespace) addRule(rule *netlink.Rule) error {
	if err := netlink.RuleAdd(rule); err != nil {
		return fmt.Errorf("add a routing rule: %w", err)
	}
	p.restore.Push(func() error { return netlink.RuleDel(rule) })
	return nil
}

// handOver gives one of the uplink's addresses to the zone.
func (p *Namespace) handOver(ctx context.Context, address netip.Addr, zone netlink.Link) error {
	host := ipNet(netip.PrefixFrom(address, address.BitLen()))
	family := familyOf(address)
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
	proxy := &netlink.Neigh{LinkIndex: p.uplink.Attrs().Index, Family: family, IP: host.IP, Flags: netlink.NTF_PROXY}
	if err := netlink.NeighAdd(proxy); err != nil {
		return err
	}
	p.restore.Push(func() error { return netlink.NeighDel(proxy) })

	// This route goes away with the zone's interface. Its low metric makes it
	// win if the uplink has a route to the same single address.
	toZone := &netlink.Route{LinkIndex: zone.Attrs().Index, Dst: host, Scope: netlink.SCOPE_LINK, Priority: 1}
	if err := netlink.RouteReplace(toZone); err != nil {
		return err
	}
	allow := netlink.NewRule()
	allow.Family = family
	allow.Priority = allowPriority
	allow.IifName = zone.Attrs().Name
	allow.Src = host
	allow.Table = unix.RT_TABLE_MAIN
	return p.addRule(allow)
}

// Close gives the namespace its addresses and settings back.
func (p *Namespace) Close() error {
	err := nsenter.Do(p.restore.Run, p.ns)
	return errors.Join(err, p.ns.Close())
}
