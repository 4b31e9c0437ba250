package pod

import (
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/nsenter"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// patience bounds each wait for something that must happen.
const patience = 30 * time.Second

// The prefixes of the test's two networks. The outside has the first address of each.
var prefixes = []string{"192.0.2.", "2001:db8::"}

// A movingPod is a network namespace with a link to another, which stands for the outside.
type movingPod struct {
	t           *testing.T
	ns, outside *os.File
}

// networkOf gives a pod the address with that last part in each network.
func networkOf(last string) *agent.Network {
	return &agent.Network{Addresses: []string{prefixes[0] + last + "/24", prefixes[1] + last + "/64"}}
}

func newMovingPod(t *testing.T) *movingPod {
	hosttest.Require(t)
	p := &movingPod{t: t, ns: assert.Must(nsenter.NewNetwork())(t), outside: assert.Must(nsenter.NewNetwork())(t)}
	t.Cleanup(func() {
		p.ns.Close()
		p.outside.Close()
	})
	p.in(p.ns, func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: podNIC, HardwareAddr: agent.MAC},
			PeerName:  podNIC, PeerHardwareAddr: agent.MAC, PeerNamespace: netlink.NsFd(p.outside.Fd()),
		})
	})
	p.in(p.outside, func() error { return configureNetwork(networkOf("1")) })
	p.in(p.ns, func() error { return configureNetwork(networkOf("2")) })
	p.awaitLink()
	return p
}

func (p *movingPod) in(ns *os.File, fn func() error) {
	p.t.Helper()
	assert.Check(p.t, nsenter.Do(fn, ns))
}

func (p *movingPod) awaitLink() {
	for _, ns := range []*os.File{p.ns, p.outside} {
		p.in(ns, func() error { return awaitAddresses(p.t.Context()) })
	}
}

// moveTo does to the network what a restore does.
func (p *movingPod) moveTo(last string) {
	m := assert.Must(newMove(networkOf(last)))(p.t)
	p.in(p.ns, m.disconnect)
	p.in(p.ns, func() error { return configureNetwork(networkOf(last)) })
	self := func() ([]uint32, error) { return []uint32{uint32(os.Getpid())}, nil }
	p.in(p.ns, func() error { return m.reconnect(p.t.Context(), self) })
	p.awaitLink()
}

// open makes a socket in a namespace, until the end of the test.
func open[T io.Closer](p *movingPod, ns *os.File, create func() (T, error)) (socket T) {
	p.t.Helper()
	p.in(ns, func() (err error) {
		socket, err = create()
		return err
	})
	p.t.Cleanup(func() { socket.Close() })
	return socket
}

// serveUDP answers each datagram to port 7 with the address and port that it came from.
func (p *movingPod) serveUDP(ns *os.File) {
	for _, network := range []string{"udp4", "udp6"} {
		server := open(p, ns, func() (*net.UDPConn, error) { return net.ListenUDP(network, &net.UDPAddr{Port: 7}) })
		go func() {
			for {
				_, client, err := server.ReadFromUDPAddrPort(make([]byte, 1))
				if err != nil {
					return
				}
				_, _ = server.WriteToUDPAddrPort([]byte(client.String()), client) // The client asks again.
			}
		}()
	}
}

// seenAs returns the source that a socket's datagrams have. A link that has just come up may lose some.
func seenAs(t *testing.T, conn net.Conn) netip.AddrPort {
	t.Helper()
	answer := make([]byte, 100)
	for start := time.Now(); ; {
		assert.Must(conn.Write([]byte{0}))(t)
		assert.Check(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := conn.Read(answer)
		if os.IsTimeout(err) && time.Since(start) < patience {
			continue
		}
		assert.Check(t, err)
		// A late answer to an earlier datagram has another address than the socket has now.
		if seen := netip.MustParseAddrPort(string(answer[:n])); seen.Addr() == sourceOf(t, conn) {
			return seen
		}
	}
}

func sourceOf(t *testing.T, conn net.Conn) netip.Addr {
	// Unlike conn, a copy of it asks the kernel for its address again.
	file := assert.Must(conn.(*net.UDPConn).File())(t)
	defer file.Close()
	again := assert.Must(net.FileConn(file))(t)
	defer again.Close()
	return again.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

func TestConnectedUDPGoesOn(t *testing.T) {
	onDevice := func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { assert.Check(t, syscall.BindToDevice(int(fd), podNIC)) })
	}
	for _, prefix := range prefixes {
		for name, test := range map[string]struct {
			dialer   net.Dialer
			peer     string
			samePort bool
		}{
			"unbound":             {peer: "1", samePort: true},
			"bound to a port":     {dialer: net.Dialer{LocalAddr: &net.UDPAddr{Port: 5000}}, peer: "1", samePort: true},
			"bound to an address": {dialer: net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(prefix + "2")}}, peer: "1"},
			"bound to a device":   {dialer: net.Dialer{Control: onDevice}, peer: "1", samePort: true},
			"to the pod itself":   {peer: "2", samePort: true},
		} {
			t.Run(prefix+" "+name, func(t *testing.T) {
				p := newMovingPod(t)
				p.serveUDP(p.outside)
				p.serveUDP(p.ns)
				peer := net.JoinHostPort(prefix+test.peer, "7")
				conn := open(p, p.ns, func() (net.Conn, error) { return test.dialer.Dial("udp", peer) })
				port := seenAs(t, conn).Port()
				for _, last := range []string{"2", "3", "4"} {
					p.moveTo(last)
					seen := seenAs(t, conn)
					assert.Equal(t, "the source address", seen.Addr().String(), prefix+last)
					if test.samePort {
						assert.Equal(t, "the source port", seen.Port(), port)
					}
				}
			})
		}
	}
}

// connectTCP returns both ends of a connection from the pod to an address in a namespace.
func (p *movingPod) connectTCP(ns *os.File, address string) (client, server net.Conn) {
	local := &net.TCPAddr{IP: net.ParseIP(address)}
	listener := open(p, ns, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", local) })
	client = open(p, p.ns, func() (*net.TCPConn, error) { return net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)) })
	server = open(p, ns, listener.Accept)
	deadline := time.Now().Add(patience)
	assert.Check(p.t, client.SetDeadline(deadline), server.SetDeadline(deadline))
	return client, server
}

func TestTCPGoesOnWithinThePod(t *testing.T) {
	works := func(t *testing.T, client, server net.Conn) {
		t.Helper()
		assert.Must(client.Write([]byte{0}))(t)
		assert.Must(server.Read(make([]byte, 1)))(t)
	}
	isAborted := func(t *testing.T, conn net.Conn) {
		t.Helper()
		_, err := conn.Read(make([]byte, 1))
		assert.Fails(t, err, syscall.ECONNABORTED.Error())
	}
	for _, prefix := range prefixes {
		t.Run(prefix, func(t *testing.T) {
			p := newMovingPod(t)
			loopClient, loopServer := p.connectTCP(p.ns, "127.0.0.1")
			ownClient, ownServer := p.connectTCP(p.ns, prefix+"2")
			leaving, _ := p.connectTCP(p.outside, prefix+"1")

			p.moveTo("2")
			works(t, ownClient, ownServer)
			isAborted(t, leaving)

			p.moveTo("3")
			works(t, loopClient, loopServer)
			isAborted(t, ownClient)
			isAborted(t, ownServer)
		})
	}
}

func TestEachAddressIsSucceededInItsOwnNetwork(t *testing.T) {
	m := assert.Must(newMove(&agent.Network{
		Addresses: []string{"10.244.2.7/24", "2001:db8::7/64", "192.168.5.3/24"},
	}))(t)
	want := map[string]string{"10.244.1.5": "10.244.2.7", "192.168.9.9": "192.168.5.3", "fd00::5": "2001:db8::7"}
	for old := range want {
		m.from = append(m.from, netip.MustParseAddr(old))
	}
	for old, next := range want {
		assert.Equal(t, "the successor of "+old, m.successor(netip.MustParseAddr(old)).String(), next)
	}
}
