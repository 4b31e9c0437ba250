package networktest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/relay"
)

// Patience bounds each wait for something that must happen. Only a failing test waits that long.
const Patience = 30 * time.Second

// Dial connects from the namespace to an IP address and port. The connection has a deadline.
func (n *Namespace) Dial(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	// A name would be resolved on another thread, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	err = n.Do(func() error {
		conn, err = (&net.Dialer{Timeout: Patience}).DialContext(ctx, protocol, address)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(Patience))
}

// Listen listens for TCP in the namespace, until the end of the test.
func (n *Namespace) Listen(t testing.TB, address string) (listener net.Listener) {
	t.Helper()
	assert.Check(t, n.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), withFamily("tcp", address), address)
		return err
	}))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// ListenUDP binds a socket in the namespace, until the end of the test.
func (n *Namespace) ListenUDP(t testing.TB, address string) (socket net.PacketConn) {
	t.Helper()
	assert.Check(t, n.Do(func() (err error) {
		socket, err = new(net.ListenConfig).ListenPacket(t.Context(), withFamily("udp", address), address)
		return err
	}))
	t.Cleanup(func() { socket.Close() })
	return socket
}

// withFamily adds the address's family to a protocol. Without one, Go would choose
// by what it had found in whichever namespace it first listened in.
func withFamily(protocol, address string) string {
	if netip.MustParseAddrPort(address).Addr().Is4() {
		return protocol + "4"
	}
	return protocol + "6"
}

// SendUDP sends one datagram from an address of the namespace.
func (n *Namespace) SendUDP(t testing.TB, from, to, text string) {
	t.Helper()
	socket := n.ListenUDP(t, net.JoinHostPort(from, "0"))
	defer socket.Close()
	assert.Must(socket.WriteTo([]byte(text), net.UDPAddrFromAddrPort(netip.MustParseAddrPort(to))))(t)
}

// Receive returns the text of the next datagram.
func Receive(t testing.TB, socket net.PacketConn) string {
	t.Helper()
	assert.Check(t, socket.SetReadDeadline(time.Now().Add(Patience)))
	buffer := make([]byte, 1500)
	n, _, err := socket.ReadFrom(buffer)
	assert.Check(t, err)
	return string(buffer[:n])
}

// Serve handles the listener's connections until the end of the test.
func Serve(t testing.TB, listener net.Listener, handle func(net.Conn)) {
	var server sync.WaitGroup
	server.Go(func() { relay.Serve(t.Context(), listener, 64, handle) })
	t.Cleanup(server.Wait)
}

// Echo sends the client its own IP address on one line, and then all that the client sends.
func Echo(conn net.Conn) {
	client, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	fmt.Fprintln(conn, client)
	_, _ = io.Copy(conn, conn) // The client notices a failure.
}

// ServeEcho runs Echo on each address, until the end of the test.
func (n *Namespace) ServeEcho(t testing.TB, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		Serve(t, n.Listen(t, address), Echo)
	}
}

// ReadLine reads a line that has one word.
func ReadLine(t testing.TB, conn net.Conn) (word string) {
	t.Helper()
	assert.Check(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	assert.Must(fmt.Fscanln(conn, &word))(t)
	return word
}

// Reaches connects to address, and checks the first line that the server sends.
// The connection stays open until the end of the test.
func (n *Namespace) Reaches(t testing.TB, address, want string) net.Conn {
	t.Helper()
	conn := assert.Must(n.Dial(t.Context(), "tcp", address))(t)
	t.Cleanup(func() { conn.Close() })
	assert.Equal(t, "the first line from "+address, ReadLine(t, conn), want)
	return conn
}

// IsRefused checks that a TCP connection to each address is refused.
func (n *Namespace) IsRefused(t testing.TB, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		conn, err := n.Dial(t.Context(), "tcp", address)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("connect to %s: got %v, want a refusal", address, err)
		}
	}
}
