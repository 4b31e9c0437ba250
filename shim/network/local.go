package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/poll"
)

// Do calls fn on a thread in the namespace, as nsenter.Do does.
func (p *Namespace) Do(fn func() error) error { return nsenter.Do(fn, p.ns) }

// File is the namespace itself. It stays open until Close.
func (p *Namespace) File() *os.File { return p.ns }

// AddLocal adds an address to loopback in the calling thread's namespace, and waits until
// packets for it are delivered there. remove must be called in the same namespace.
func AddLocal(ctx context.Context, address netip.Addr) (remove func() error, err error) {
	own := &netlink.Addr{
		IPNet: hostNet(address),
		Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
	}
	lo, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(lo)
	}
	if err == nil {
		err = netlink.AddrReplace(lo, own)
	}
	if err != nil {
		return nil, fmt.Errorf("add the address %v: %w", address, err)
	}
	remove = func() error { return netlink.AddrDel(lo, own) }
	if _, err := awaitLocalRoutes(ctx, address); err != nil {
		return nil, errors.Join(fmt.Errorf("add the address %v: %w", address, err), remove())
	}
	return remove, nil
}

// awaitLocalRoutes returns the routes that deliver an address to the calling thread's namespace.
// The kernel adds those of an IPv6 address in the background, after any duplicate detection.
func awaitLocalRoutes(ctx context.Context, address netip.Addr) (routes []netlink.Route, err error) {
	host := hostNet(address)
	filter := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Dst: host, Type: unix.RTN_LOCAL}
	const fields = netlink.RT_FILTER_TABLE | netlink.RT_FILTER_DST | netlink.RT_FILTER_TYPE
	list := func() ([]netlink.Route, error) { return netlink.RouteListFiltered(familyOf(address), filter, fields) }
	err = poll.Until(ctx, 30*time.Second, "the address to become usable", func() (_ bool, err error) {
		routes, err = dump(list)
		return len(routes) > 0, err
	})
	return routes, err
}

func familyOf(address netip.Addr) int {
	if address.Is6() {
		return netlink.FAMILY_V6
	}
	return netlink.FAMILY_V4
}

// NodeAddresses returns the addresses of dom0 itself.
func NodeAddresses() (addresses []netip.Addr, err error) {
	list, err := listAddresses(nil)
	if err != nil {
		return nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	// In IPVS mode, kube-proxy puts the addresses of all Services on this interface.
	services, _ := netlink.LinkByName("kube-ipvs0")
	for _, a := range list {
		ip := addrOf(a.IP)
		isService := services != nil && a.LinkIndex == services.Attrs().Index
		// An IPv6 link-local address does not identify the node: a host on another link may have it too.
		isLinkLocal := ip.Is6() && ip.IsLinkLocalUnicast()
		if !ip.IsLoopback() && !isLinkLocal && !isService {
			addresses = append(addresses, ip)
		}
	}
	return addresses, nil
}

// OriginalDestination returns what the peer had dialled, before NAT.
func OriginalDestination(conn *net.TCPConn) (dialled netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return dialled, err
	}
	// The option's value is a struct sockaddr. Package unix has no call for that,
	// so these are calls for other structs that are large enough.
	closed := raw.Control(func(fd uintptr) {
		if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			var answer *unix.IPv6Mreq
			answer, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
			address := netip.AddrFrom4([4]byte(answer.Multiaddr[4:]))
			dialled = netip.AddrPortFrom(address, binary.BigEndian.Uint16(answer.Multiaddr[2:]))
			return
		}
		var answer *unix.IPv6MTUInfo
		answer, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
		port := binary.NativeEndian.AppendUint16(nil, answer.Addr.Port)
		dialled = netip.AddrPortFrom(netip.AddrFrom16(answer.Addr.Addr), binary.BigEndian.Uint16(port))
	})
	return dialled, errors.Join(closed, err)
}
