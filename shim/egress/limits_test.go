package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/assert"
)

// ask opens a connection through the proxy, and returns once the server has its request.
func (s *stage) ask() (client, server *peer) {
	s.t.Helper()
	client = s.dialTo(s.entrance)
	client.send(requestHead)
	server = s.nextServer()
	server.head()
	return client, server
}

// The server neither answers nor closes.
func TestClosedConnectionsHoldNoSlot(t *testing.T) {
	for name, r := range routes {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, r)
			waiting, itsServer := s.ask()
			endings["half-closes"].do(waiting)
			for range maxConnections + 44 {
				client, _ := s.ask()
				endings["closes"].do(client)
			}
			itsServer.send(whole)
			waiting.expect(whole)
			s.denied()
		})
	}
}

func TestOldestHalfClosedConnectionMakesRoom(t *testing.T) {
	for _, name := range []string{"opaque", "plain HTTP"} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, routes[name])
			oldest, _ := s.ask()
			endings["half-closes"].do(oldest)
			for range maxHalfClosed + maxConnections + 1 {
				client, _ := s.ask()
				endings["closes"].do(client)
			}
			assert.Equal(t, "the end of the oldest", oldest.rest(), `0 bytes "" and a reset`)
			s.deniedFor(tooManyHalfClosed)
		})
	}
}

// isRefused checks that the next connection to an address is reset.
func isRefused(t *testing.T, address net.Addr) {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, address.(*net.TCPAddr))
	if err == nil {
		defer conn.Close()
		assert.Check(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Read(make([]byte, 1))
	}
	assert.Fails(t, err, syscall.ECONNRESET.Error())
}

func TestTooManyConnectionsAreDenied(t *testing.T) {
	t.Parallel()
	s := newStage(t, routes["opaque"])
	var client, server *peer
	for range maxConnections {
		client, server = s.ask()
	}
	isRefused(t, s.entrance)
	s.denied("tcp " + shared + ":80")
	s.deniedFor(tooManyConnections)

	endings["closes"].do(client)
	server.rest()
	s.ask()
}

func TestTooManyStreamsAreDenied(t *testing.T) {
	w := newWorld(t, byName)
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://a.test/", nil))
	request.ProtoMajor = 2
	authorize := func() (*permit, error) {
		return w.authorize(t.Context(), request, netip.AddrPort{}, policy.Target{Port: 80}, func() {})
	}
	var last *permit
	for range maxStreams {
		last = assert.Must(authorize())(t)
	}
	_, err := authorize()
	assert.Fails(t, err, tooManyStreams)
	w.deniedFor(tooManyStreams)
	last.done()
	assert.Must(authorize())(t)
}

func TestLargeHeadsAreDenied(t *testing.T) {
	large := strings.Repeat("x", maxGreeting)
	t.Run("in a greeting", func(t *testing.T) {
		w := newWorld(t, byName)
		w.want("cut", shared, "GET", "http://a.test/", "Large", large)
		w.deniedFor(tooLarge)
	})
	t.Run("in a later request", func(t *testing.T) {
		s := newStage(t, routes["plain HTTP"])
		client, server := s.ask()
		server.send(whole)
		client.expect(whole)
		client.send(requestLine + "Host: a.test\r\nLarge: " + large + "\r\n\r\n")
		assert.Contains(t, "the answer", client.head(), " 431 ")
		s.deniedFor(tooLarge)
	})
	t.Run("over HTTP/2", func(t *testing.T) {
		w := newWorld(t, withToken)
		w.want("431", shared, "GET", "https://a.test/", "Large", large)
		w.deniedFor(tooLarge)
	})
}

func TestTooManyQueriesAreDenied(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "egress: [hosts: ['*.test']]")
	w.resolver.dial = func(context.Context, string, netip.AddrPort) (net.Conn, error) {
		<-t.Context().Done() // No name server ever answers.
		return nil, t.Context().Err()
	}
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	go w.serveDNSOverUDP(t.Context(), socket)
	client := &dns.Conn{Conn: must(net.DialUDP("udp", nil, socket.LocalAddr().(*net.UDPAddr)))}
	defer client.Close()
	for i := range maxQueries + 1 {
		assert.Check(t, client.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprint("n", i, ".test."), dns.TypeA)))
	}
	assert.Check(t, client.SetDeadline(time.Now().Add(patience)))
	assert.Equal(t, "the answer", assert.Must(client.ReadMsg())(t).Rcode, dns.RcodeServerFailure)
	w.denied("dns n64.test")

	listener := listen(t)
	go w.dnsServer(t.Context()).Serve(t.Context(), listener)
	for range maxQueries {
		conn := must(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)))
		defer conn.Close()
	}
	isRefused(t, listener.Addr())
	w.denied("dns n64.test", "dns a connection over TCP")
	w.deniedFor(tooManyQueries)
}
