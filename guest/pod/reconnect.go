package pod

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/poll"
)

// reconnect connects each connected UDP socket anew, if it has an address that the pod has lost.
// Linux chooses a socket's source address only when it is connected, so the socket could otherwise
// never send again. processes lists those that may hold such a socket. They must be frozen.
func (m *move) reconnect(ctx context.Context, processes func() ([]uint32, error)) error {
	sockets, err := listSockets(unix.IPPROTO_UDP)
	if err != nil {
		return err
	}
	// The key is what /proc shows as the target of a descriptor.
	stale := map[string]socket{}
	for _, s := range sockets {
		if !s.listens() && (m.loses(s.local.Addr()) || m.loses(s.peer.Addr())) {
			stale[fmt.Sprintf("socket:[%d]", s.inode)] = s
		}
	}
	if len(stale) == 0 {
		return nil
	}
	if err := awaitAddresses(ctx); err != nil {
		return err
	}
	pids, err := processes()
	for _, pid := range pids {
		for fd, target := range descriptors(pid) {
			s, ok := stale[target]
			if !ok {
				continue
			}
			delete(stale, target)
			// One socket is no reason to lose the pod. Its owner gets an error when it sends.
			if err := m.reconnectSocket(pid, fd, s); err != nil {
				log.Printf("reconnect the UDP socket from %v to %v: %v", s.local, s.peer, err)
			}
		}
	}
	return err
}

func (m *move) loses(address netip.Addr) bool { return m.successor(address) != address }

// awaitAddresses waits until the new addresses can be used. The kernel finishes adding one of IPv6 in
// the background, even without duplicate detection.
func awaitAddresses(ctx context.Context) error {
	return poll.Until(ctx, deviceTimeout, "the pod's addresses", func() (bool, error) {
		addresses, err := netlink.AddrList(nil, netlink.FAMILY_V6)
		unfinished := slices.ContainsFunc(addresses, func(a netlink.Addr) bool {
			return a.Flags&unix.IFA_F_TENTATIVE != 0 && a.IP.IsGlobalUnicast()
		})
		return !unfinished, err
	})
}

// descriptors returns the targets of a process's file descriptors. A process that has exited has none.
func descriptors(pid uint32) map[int]string {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	targets := map[int]string{}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		targets[fd], _ = os.Readlink(dir + entry.Name())
	}
	return targets
}

// reconnectSocket reconnects the socket s, which a process holds as theirs.
func (m *move) reconnectSocket(pid uint32, theirs int, s socket) error {
	process, err := unix.PidfdOpen(int(pid), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, theirs, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_getfd", err)
	}
	defer unix.Close(fd)
	if err := dissolve(fd); err != nil {
		return err
	}
	if err := m.rebind(fd, s); err != nil {
		return err
	}
	peer := sockaddr(s.family, m.successor(s.peer.Addr()), s.peer.Port())
	return os.NewSyscallError("connect", unix.Connect(fd, peer))
}

// dissolve disconnects a UDP socket. It loses the address and the port that Linux has chosen for it,
// and keeps those that its owner has chosen.
func dissolve(fd int) error {
	device, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX)
	if err != nil {
		return os.NewSyscallError("getsockopt", err)
	}
	none := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&none)), unsafe.Sizeof(none))
	if errno != 0 {
		return os.NewSyscallError("disconnect", errno)
	}
	// Disconnecting has also unbound the socket from its device.
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, device))
}

// rebind gives a dissolved socket a local end that is as close to its old one as it can be.
func (m *move) rebind(fd int, s socket) error {
	name, err := unix.Getsockname(fd)
	if err != nil {
		return os.NewSyscallError("getsockname", err)
	}
	var address netip.Addr
	var port int
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		address, port = netip.AddrFrom4(name.Addr), name.Port
	case *unix.SockaddrInet6:
		address, port = netip.AddrFrom16(name.Addr).Unmap(), name.Port
	}
	switch {
	case port != 0:
		return nil // Linux does not let a socket with a port be bound again.
	case address.IsUnspecified():
		err = unix.Bind(fd, sockaddr(s.family, address, s.local.Port()))
	default:
		// With its old port as well, the socket could not be moved by the next restore.
		err = unix.Bind(fd, sockaddr(s.family, m.successor(address), 0))
	}
	return os.NewSyscallError("bind", err)
}

func sockaddr(family uint8, address netip.Addr, port uint16) unix.Sockaddr {
	if family == unix.AF_INET {
		return &unix.SockaddrInet4{Addr: address.As4(), Port: int(port)}
	}
	return &unix.SockaddrInet6{Addr: address.As16(), Port: int(port)}
}
