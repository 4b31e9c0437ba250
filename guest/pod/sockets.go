package pod

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// These offsets are from linux/inet_diag.h.
const (
	// An answer is a struct inet_diag_msg. It has a struct inet_diag_sockid and an inode.
	idStart, idSize, inodeStart = 4, 48, 68
	// The struct inet_diag_sockid has the two ports, and then the two addresses.
	localPortStart, peerPortStart, localStart, peerStart = 0, 2, 4, 20
)

type socket struct {
	family      uint8
	id          []byte
	inode       uint32
	local, peer netip.AddrPort
}

func parseSocket(family uint8, answer []byte) socket {
	id := answer[idStart : idStart+idSize]
	end := func(addressStart, portStart int) netip.AddrPort {
		address := netip.AddrFrom16([16]byte(id[addressStart:])).Unmap()
		if family == unix.AF_INET {
			address = netip.AddrFrom4([4]byte(id[addressStart:]))
		}
		return netip.AddrPortFrom(address, binary.BigEndian.Uint16(id[portStart:]))
	}
	return socket{
		family: family,
		id:     id,
		inode:  binary.NativeEndian.Uint32(answer[inodeStart:]),
		local:  end(localStart, localPortStart),
		peer:   end(peerStart, peerPortStart),
	}
}

func (s socket) listens() bool { return s.peer.Addr().IsUnspecified() }
func (s socket) leaves() bool  { return !s.listens() && !s.peer.Addr().IsLoopback() }

func diagnose(kind, flags int, family, protocol uint8, id []byte) ([][]byte, error) {
	const allStates = ^uint32(0)
	request := nl.NewNetlinkRequest(kind, flags)
	request.AddRawData(append(binary.NativeEndian.AppendUint32([]byte{family, protocol, 0, 0}, allStates), id...))
	return request.Execute(unix.NETLINK_SOCK_DIAG, 0)
}

// listSockets and abort act on the calling thread's namespace.
func listSockets(protocol uint8) (sockets []socket, err error) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		answers, err := diagnose(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, family, protocol, make([]byte, idSize))
		if err != nil {
			return nil, fmt.Errorf("list sockets: %w", err)
		}
		for _, answer := range answers {
			sockets = append(sockets, parseSocket(family, answer))
		}
	}
	return sockets, nil
}

// abort fails the TCP connections that match.
func abort(match func(socket) bool) error {
	sockets, err := listSockets(unix.IPPROTO_TCP)
	for _, s := range sockets {
		if !match(s) {
			continue
		}
		_, err := diagnose(unix.SOCK_DESTROY, unix.NLM_F_ACK, s.family, unix.IPPROTO_TCP, s.id)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
			return fmt.Errorf("abort the connection to %v: %w", s.peer, err)
		}
	}
	return err
}

// Connections lists the pod's TCP connections with the outside.
func Connections() (*agent.Connections, error) {
	list := &agent.Connections{}
	return list, inside(func() error {
		sockets, err := listSockets(unix.IPPROTO_TCP)
		listening := map[uint16]bool{}
		for _, s := range sockets {
			listening[s.local.Port()] = listening[s.local.Port()] || s.listens()
		}
		for _, s := range sockets {
			if s.leaves() && len(list.Connections) < agent.MaxConnections {
				list.Connections = append(list.Connections, &agent.Connection{
					LocalPort: uint32(s.local.Port()), Peer: s.peer.String(), Inbound: listening[s.local.Port()],
				})
			}
		}
		return err
	})
}

// Abort fails some of those.
func Abort(list *agent.Connections) error {
	type ends struct {
		localPort uint32
		peer      string
	}
	doomed := map[ends]bool{}
	for _, c := range list.GetConnections() {
		doomed[ends{c.GetLocalPort(), c.GetPeer()}] = true
	}
	return inside(func() error {
		return abort(func(s socket) bool { return doomed[ends{uint32(s.local.Port()), s.peer.String()}] })
	})
}
