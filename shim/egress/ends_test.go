package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
)

// patience bounds each wait for something that must happen.
const patience = 30 * time.Second

// A route is one of the ways in which the proxy carries a connection.
type route struct {
	spec string
	port uint16
	tls  bool
}

var routes = map[string]route{
	"opaque":          {spec: "egress: [{hosts: [a.test], ports: [80], opaque: true}]", port: 80},
	"plain HTTP":      {spec: byName, port: 80},
	"passed TLS":      {spec: byName, port: 443, tls: true},
	"intercepted TLS": {spec: withToken, port: 443, tls: true},
}

func listen(t *testing.T) *net.TCPListener {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// A stage is a world with one server, whose connections the test plays itself.
type stage struct {
	*world
	route
	// server is the server's address, and entrance that of the proxy.
	server, entrance net.Addr
	accepted         chan *peer
	// refusing makes the server's port look closed.
	refusing atomic.Bool
}

func newStage(t *testing.T, r route) *stage {
	server, entrance := listen(t), listen(t)
	s := &stage{world: newWorld(t, r.spec), route: r, server: server.Addr(), entrance: entrance.Addr()}
	s.accepted = make(chan *peer, 2*(maxConnections+maxHalfClosed))
	s.dial = func(ctx context.Context, network string, _ netip.AddrPort) (net.Conn, error) {
		if s.refusing.Load() {
			return nil, syscall.ECONNREFUSED
		}
		return new(net.Dialer).DialContext(ctx, network, s.server.String())
	}
	dialled := netip.AddrPortFrom(netip.MustParseAddr(shared), r.port)
	proxy := s.proxy.server(t.Context(), func(net.Conn) (netip.AddrPort, error) { return dialled, nil })
	var running sync.WaitGroup
	running.Go(func() { proxy.Serve(t.Context(), entrance) })
	t.Cleanup(running.Wait)
	go s.accept(server)
	return s
}

func (s *stage) accept(server *net.TCPListener) {
	leaf := must((&leaves{authority: s.public}).get("a.test"))
	for {
		conn, err := server.AcceptTCP()
		if err != nil {
			return
		}
		p := s.newPeer(conn)
		if s.route.tls {
			secure := tls.Server(p.socket, &tls.Config{Certificates: []tls.Certificate{leaf}})
			p.stream = secure
			_ = secure.HandshakeContext(s.t.Context()) // A failure shows again at the first read.
		}
		s.accepted <- p
	}
}

// dialTo connects a client to the server or to the proxy.
func (s *stage) dialTo(address net.Addr) *peer {
	return s.newClient(must(net.DialTCP("tcp", nil, address.(*net.TCPAddr))))
}

func (s *stage) newClient(conn *net.TCPConn) *peer {
	p := s.newPeer(conn)
	if s.route.tls {
		p.stream = tls.Client(p.socket, s.world.tls("a.test"))
	}
	return p
}

func (s *stage) nextServer() *peer {
	s.t.Helper()
	select {
	case p := <-s.accepted:
		return p
	case <-time.After(patience):
		s.t.Fatal("the server has got no connection")
		return nil
	}
}

// A peer is a client's or a server's end of a connection.
type peer struct {
	*leg
	t   *testing.T
	tcp *net.TCPConn
	in  *bufio.Reader
}

func (s *stage) newPeer(conn *net.TCPConn) *peer {
	context.AfterFunc(s.t.Context(), func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience)) // The test may be over.
	p := &peer{leg: newLeg(conn, conn), t: s.t, tcp: conn}
	p.in = bufio.NewReader(p.leg)
	return p
}

func (p *peer) send(text string) {
	p.t.Helper()
	assert.Must(io.WriteString(p, text))(p.t)
}

// awaitDelivery waits until the other end has all that was sent.
func (p *peer) awaitDelivery() {
	assert.Check(p.t, poll.Until(p.t.Context(), patience, "the delivery", func() (bool, error) {
		var queued int
		var err error
		closed := must(p.tcp.SyscallConn()).Control(func(fd uintptr) { queued, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
		return queued == 0, errors.Join(closed, err)
	}))
}

// head reads the head of a request or response.
func (p *peer) head() (head string) {
	p.t.Helper()
	for !strings.HasSuffix(head, "\r\n\r\n") {
		head += assert.Must(p.in.ReadString('\n'))(p.t)
	}
	return head
}

func (p *peer) expect(text string) {
	p.t.Helper()
	got := make([]byte, len(text))
	assert.Must(io.ReadFull(p.in, got))(p.t)
	assert.Equal(p.t, "what was read", string(got), text)
}

// rest reads to the end, and describes the data and the end.
func (p *peer) rest() string {
	p.t.Helper()
	data, err := io.ReadAll(p.in)
	end := "a reset"
	switch {
	case err == nil && p.socket.ended.Load():
		end = "a FIN"
	case err == nil:
		end = "a close_notify"
	case !errors.Is(err, syscall.ECONNRESET):
		p.t.Fatalf("after %.100q: %v", data, err)
	}
	return fmt.Sprintf("%d bytes %.100q and %s", len(data), data, end)
}

// writesFail writes until that fails, as it does once the other end is closed for good.
func (p *peer) writesFail(text string) {
	p.t.Helper()
	for {
		if _, err := io.WriteString(p, text); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) {
				p.t.Fatal("the writes have not failed")
			}
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// An ending is a way to end a connection. After one that is not final, the peer can still read.
type ending struct {
	do    func(*peer)
	final bool
}

var endings = map[string]ending{
	"half-closes": {do: func(p *peer) { assert.Check(p.t, p.CloseWrite()) }},
	"sends a FIN": {do: func(p *peer) { assert.Check(p.t, p.tcp.CloseWrite()) }},
	"closes":      {do: func(p *peer) { assert.Check(p.t, p.stream.Close()) }, final: true},
	"resets":      {do: func(p *peer) { assert.Check(p.t, p.tcp.SetLinger(0), p.tcp.Close()) }, final: true},
}

const (
	upload       = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1000000\r\n\r\n"
	chunkedHead  = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n"
	upgrade      = requestLine + "Host: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	switched     = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	whole        = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole"
	longResponse = "HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\npart"
)

// A moment is a point in a connection's life.
type moment struct {
	// request is the head of the first request. After it the client has sent body, and the server response.
	request, body, response string
	// clientGoesOn and serverGoesOn are what each would send next, if anything.
	clientGoesOn, serverGoesOn string
}

var moments = map[string]moment{
	"within a request's body": {request: upload, body: "part", clientGoesOn: "more", serverGoesOn: whole},
	"within a chunked body": {
		request: chunkedHead, body: "4\r\npart\r\n", clientGoesOn: "4\r\nmore\r\n", serverGoesOn: whole,
	},
	"before the response":      {request: requestHead, serverGoesOn: whole},
	"within a response's head": {request: requestHead, response: "HTTP/1.1 200 OK\r\n", serverGoesOn: "A: b\r\n"},
	"within a response's body": {request: requestHead, response: longResponse, serverGoesOn: "more"},
	"within an endless response": {
		request: "GET / HTTP/1.0\r\nHost: a.test\r\n\r\n", response: "HTTP/1.0 200 OK\r\n\r\npart",
		serverGoesOn: "more",
	},
	"after an early response": {request: upload, body: "part", response: whole, clientGoesOn: "more"},
	"after a response":        {request: requestHead, response: whole, serverGoesOn: "HTTP/1.1 408 Timeout\r\n\r\n"},
	"after what is not HTTP":  {request: requestHead, response: "SSH-2.0\r\n", serverGoesOn: "more"},
	"before an upgrade":       {request: upgrade, serverGoesOn: switched},
	"after an upgrade":        {request: upgrade, response: switched + "frame", clientGoesOn: "more", serverGoesOn: "more"},
}

// play brings a connection to a moment, has one side end it, and returns what both have seen.
func (s *stage) play(address net.Addr, m moment, end ending, byServer bool) (seen []string) {
	client := s.dialTo(address)
	client.send(m.request + m.body)
	server := s.nextServer()
	server.head()
	server.expect(m.body)
	server.send(m.response)

	ender, other, more := client, server, m.serverGoesOn
	if byServer {
		// The end follows the response at once, and must not overtake it.
		ender, other, more = server, client, m.clientGoesOn
	} else {
		client.expect(m.response)
	}
	end.do(ender)
	seen = append(seen, other.rest())
	if end.final {
		if more != "" {
			other.writesFail(more)
		}
		return seen
	}
	other.send(more)
	assert.Check(s.t, other.CloseWrite())
	return append(seen, ender.rest())
}

func TestEveryEndLooksAsWithoutTheProxy(t *testing.T) {
	for name, r := range routes {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, r)
			for when, m := range moments {
				for how, end := range endings {
					for who, byServer := range map[string]bool{"client": false, "server": true} {
						what := fmt.Sprintf("what is seen if the %s %s %s", who, how, when)
						direct := s.play(s.server, m, end, byServer)
						assert.Equal(t, what, s.play(s.entrance, m, end, byServer), direct)
					}
				}
			}
			s.denied()
		})
	}
}

// The proxy has read all of the response long before the client has.
func TestResetDoesNotOvertakeData(t *testing.T) {
	for name, r := range routes {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, r)
			client := s.dialTo(s.entrance)
			client.send(upload)
			server := s.nextServer()
			server.head()
			response := longResponse + strings.Repeat("x", 200_000)
			server.send(response)
			server.awaitDelivery()
			endings["resets"].do(server)
			client.expect(response)
			assert.Equal(t, "the end", client.rest(), `0 bytes "" and a reset`)
		})
	}
}

func TestEndBeforeARequest(t *testing.T) {
	for name, r := range routes {
		if r.spec == routes["opaque"].spec {
			continue // The server has the connection from its start.
		}
		t.Run(name, func(t *testing.T) {
			s := newStage(t, r)
			client := s.dialTo(s.entrance)
			client.stream = client.socket
			endings["sends a FIN"].do(client)
			assert.Equal(t, "the end", client.rest(), `0 bytes "" and a FIN`)
			s.denied()
		})
	}
}

func TestEndWithinARequestsHead(t *testing.T) {
	s := newStage(t, routes["intercepted TLS"])
	client := s.dialTo(s.entrance)
	client.send(requestLine)
	endings["half-closes"].do(client)
	assert.Equal(t, "the end of a first request", client.rest(), `0 bytes "" and a close_notify`)

	client = s.dialTo(s.entrance)
	client.send(requestHead + requestHead + requestLine)
	endings["half-closes"].do(client)
	server := s.nextServer()
	for range 2 {
		assert.Contains(t, "the request", server.head(), "Bearer token")
		server.send(whole)
	}
	assert.Equal(t, "the end of a third request", server.rest(), `0 bytes "" and a close_notify`)
	endings["closes"].do(server)
	client.expect(whole + whole)
	assert.Equal(t, "the client's end", client.rest(), `0 bytes "" and a close_notify`)
}

func TestClosedPortIsAReset(t *testing.T) {
	for name, r := range routes {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, r)
			s.refusing.Store(true)
			conn, err := net.DialTCP("tcp", nil, s.entrance.(*net.TCPAddr))
			if err == nil {
				client := s.newClient(conn)
				if _, err = io.WriteString(client, requestHead); err == nil {
					_, err = client.in.ReadByte()
				}
			}
			assert.Fails(t, err, syscall.ECONNRESET.Error())
		})
	}
}

// HTTP/2 has no half-close, so a request can only be given up.
func TestEndsOverHTTP2(t *testing.T) {
	s := newStage(t, routes["intercepted TLS"])
	transport := &http.Transport{
		TLSClientConfig: s.world.tls("a.test"), ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.entrance.String())
		},
	}
	defer transport.CloseIdleConnections()
	get := func(ctx context.Context) <-chan error {
		result := make(chan error, 1)
		go func() {
			response, err := transport.RoundTrip(must(http.NewRequestWithContext(ctx, "GET", "https://a.test", nil)))
			if err == nil {
				defer response.Body.Close()
				_, err = io.ReadAll(response.Body)
			}
			result <- err
		}()
		return result
	}
	for _, how := range []string{"closes", "resets"} {
		for _, sent := range []string{"", "HTTP/1.1 200", longResponse} {
			result := get(t.Context())
			server := s.nextServer()
			server.head()
			server.send(sent)
			endings[how].do(server)
			assert.Fails(t, <-result, "stream error")
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	result := get(ctx)
	server := s.nextServer()
	server.head()
	cancel()
	assert.Fails(t, <-result, "canceled")
	assert.Contains(t, "what the server sees", server.rest(), "0 bytes")
}
