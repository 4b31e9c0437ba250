package pod

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// A move takes the sockets of a copy of a pod from the original's addresses to its own. The caller
// calls disconnect, configures the new network, and calls reconnect, all in the pod's namespace.
type move struct {
	// from has the addresses of the original, which disconnect finds. They may be the same as to.
	from, to []netip.Addr
}

func newMove(network *agent.Network) (*move, error) {
	m := &move{}
	for _, text := range network.GetAddresses() {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, err
		}
		m.to = append(m.to, prefix.Addr())
	}
	return m, nil
}

// keeps reports whether an address has led to the pod, and still does after the move.
func (m *move) keeps(address netip.Addr) bool {
	return address.IsLoopback() || slices.Contains(m.from, address) && slices.Contains(m.to, address)
}

// successor returns the address that takes the place of one that the pod loses. It returns any other
// address as it is.
func (m *move) successor(address netip.Addr) netip.Addr {
	// The link gets the same link-local address again, since all zones have the same MAC address.
	if m.keeps(address) || address.Is6() && address.IsLinkLocalUnicast() || !slices.Contains(m.from, address) {
		return address
	}
	// A pod with several networks has an address in each, and the most similar one is in the same network.
	best, most := address, -1
	for _, candidate := range m.to {
		if n := commonBits(address, candidate); n > most {
			best, most = candidate, n
		}
	}
	return best
}

// commonBits returns the length of the longest prefix that has both addresses, or -1 if their families differ.
func commonBits(a, b netip.Addr) int {
	n := a.BitLen()
	for n >= 0 && !netip.PrefixFrom(a, n).Contains(b) {
		n--
	}
	return n
}

// disconnect takes the pod off the network of the original. It aborts each TCP connection,
// unless both of its ends stay in the pod.
func (m *move) disconnect() error {
	link, err := netlink.LinkByName(podNIC)
	if err != nil {
		return err
	}
	// The addresses are listed first, because a link loses those of IPv6 when it goes down.
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	// The link goes down before the abort, which drops the routes. The sockets then end without
	// a word to their peers, who are still talking to the original.
	if err := netlink.LinkSetDown(link); err != nil {
		return err
	}
	for _, address := range addresses {
		if ip, ok := netip.AddrFromSlice(address.IP); ok {
			m.from = append(m.from, ip.Unmap())
		}
		// Secondary addresses go with their primary.
		if err := netlink.AddrDel(link, &address); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return err
		}
	}
	return abort(func(s socket) bool {
		stays := m.keeps(s.local.Addr()) && m.keeps(s.peer.Addr())
		return !s.listens() && !stays
	})
}
