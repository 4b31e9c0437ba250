package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// sidecar stands in for the proxy of a mesh. It tells each client at which of its ports the
// connection has arrived, and what was dialled.
func sidecar() {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			must(0, syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_TRANSPARENT, 1))
		})
	}}
	for name, port := range map[string]string{"outbound": ":15001", "inbound": ":15006"} {
		listener := must(config.Listen(context.Background(), "tcp", port))
		go func() {
			for {
				conn := must(listener.Accept())
				fmt.Fprintln(conn, name, dialled(conn.(*net.TCPConn)))
				conn.Close()
			}
		}()
	}
	for _, address := range []string{"127.0.0.1:15053", "[::1]:15053"} {
		names := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address))))
		go func() {
			for {
				_, client, err := names.ReadFrom(make([]byte, 512))
				must(0, err)
				must(names.WriteTo([]byte("dns\n"), client))
			}
		}()
	}
	fmt.Println("listening")
	select {}
}

// dialled reads SO_ORIGINAL_DST. The shim's function for it would make this program much larger.
func dialled(conn *net.TCPConn) netip.AddrPort {
	const originalDestination = 80
	level, start, end := syscall.SOL_IPV6, 8, 24
	if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
		level, start, end = syscall.SOL_IP, 4, 8
	}
	var name [syscall.SizeofSockaddrInet6]byte
	size := uint32(len(name))
	must(0, must(conn.SyscallConn()).Control(func(fd uintptr) {
		_, _, errno := syscall.Syscall6(syscall.SYS_GETSOCKOPT, fd, uintptr(level), originalDestination,
			uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			must(0, errno)
		}
	}))
	address, _ := netip.AddrFromSlice(name[start:end])
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(name[2:]))
}

// greet takes targets of the form "PROTOCOL,ADDRESS", and prints the first line that each sends.
func greet(targets []string) {
	for _, target := range targets {
		protocol, address, _ := strings.Cut(target, ",")
		conn := must((&net.Dialer{Timeout: time.Minute}).DialContext(context.Background(), protocol, address))
		must(0, conn.SetDeadline(time.Now().Add(time.Minute)))
		if protocol == "udp" {
			must(conn.Write([]byte("query")))
		}
		fmt.Print(must(bufio.NewReader(conn).ReadString('\n')))
		conn.Close()
	}
}
