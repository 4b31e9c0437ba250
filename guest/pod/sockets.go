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

// From linux/inet_diag.h: a struct inet_diag_sockid at its place in an answer,
// and the peer's address within that. The two ports come first.
const idStart, idSize, peerStart = 4, 48, 20

type socket struct {
	family    uint8
	id        []byte
	localPort uint16
	peer      netip.AddrPort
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
			id := answer[idStart : idStart+idSize]
			peer := netip.AddrFrom16([16]byte(id[peerStart:])).Unmap()
			if family == unix.AF_INET {
				peer = netip.AddrFrom4([4]byte(id[peerStart:]))
			}
			sockets = append(sockets, socket{family, id, binary.BigEndian.Uint16(id), netip.AddrPortFrom(peer, binary.BigEndian.Uint16(id[2:]))})
		}
	}
	return sockets, nil
}

func abort(protocol uint8, match func(socket) bool) error {
	sockets, err := listSockets(protocol)
	for _, s := range sockets {
		if !match(s) {
			continue
		}
		if _, err := diagnose(unix.SOCK_DESTROY, unix.NLM_F_ACK, s.family, protocol, s.id); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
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
			listening[s.localPort] = listening[s.localPort] || s.listens()
		}
		for _, s := range sockets {
			if s.leaves() && len(list.Connections) < agent.MaxConnections {
				list.Connections = append(list.Connections, &agent.Connection{LocalPort: uint32(s.localPort), Peer: s.peer.String(), Inbound: listening[s.localPort]})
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
		return abort(unix.IPPROTO_TCP, func(s socket) bool { return doomed[ends{uint32(s.localPort), s.peer.String()}] })
	})
}
