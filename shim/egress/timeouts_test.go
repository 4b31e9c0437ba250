package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/log"
	"github.com/miekg/dns"

	"github.com/edera-shim/edera/internal/pki"
)

const (
	byName      = "egress: [hosts: [a.test]]"
	withToken   = "http: [{hosts: [a.test], TOKEN}]"
	requestLine = "GET / HTTP/1.1\r\n"
	requestHead = requestLine + "Host: a.test\r\n\r\n"
)

// A memoryWorld is a world whose connections are in memory, so that it can run on a fake clock.
type memoryWorld struct {
	*world
	// servers has the server's end of each connection that the proxy has made, other than for DNS.
	servers chan net.Conn
	// delays has the time that each name server takes to answer.
	delays map[netip.AddrPort]time.Duration
	// wasReset is set once the proxy has reset a connection from the zone.
	wasReset atomic.Bool
}

var (
	firstNameServer  = netip.MustParseAddrPort("10.0.0.10:53")
	secondNameServer = netip.MustParseAddrPort("10.0.0.11:53")
)

func runInMemory(t *testing.T, name, spec string, test func(*memoryWorld)) {
	log.L.Logger.SetOutput(io.Discard)
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := &memoryWorld{
				world:   &world{t: t, public: must(pki.New("public")), own: must(pki.New("own"))},
				servers: make(chan net.Conn, 1),
			}
			w.proxy = newProxy(w.dialPipe, []netip.AddrPort{firstNameServer, secondNameServer}, nil, w.own)
			w.grant(spec)
			go w.run(t.Context())
			test(w)
		})
	})
}

// pipe returns a connection that is closed when the test ends.
func (w *memoryWorld) pipe() (ours, theirs net.Conn) {
	ours, theirs = net.Pipe()
	context.AfterFunc(w.t.Context(), func() { ours.Close() })
	return ours, theirs
}

func (w *memoryWorld) dialPipe(_ context.Context, _ string, to netip.AddrPort) (net.Conn, error) {
	server, conn := w.pipe()
	if to.Port() == 53 {
		go w.answerQuery(&dns.Conn{Conn: server}, w.delays[to])
	} else {
		w.servers <- server
	}
	return conn, nil
}

func (w *memoryWorld) answerQuery(conn *dns.Conn, delay time.Duration) {
	query := must(conn.ReadMsg())
	select {
	case <-time.After(delay):
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{must(dns.NewRR("a.test. A " + shared))}
		_ = conn.WriteMsg(reply) // The proxy may have given up.
	case <-w.t.Context().Done():
	}
}

// resettablePipe records a reset.
type resettablePipe struct {
	net.Conn
	wasReset *atomic.Bool
}

func (p resettablePipe) SetLinger(seconds int) error {
	p.wasReset.Store(seconds == 0)
	return nil
}

// connectPipe returns the zone's end of a connection to a port of a.test's address.
func (w *memoryWorld) connectPipe(port uint16) net.Conn {
	zone, conn := w.pipe()
	dialled := netip.AddrPortFrom(netip.MustParseAddr(shared), port)
	go w.handle(w.t.Context(), resettablePipe{conn, &w.wasReset}, dialled)
	return zone
}

// get sends a request, has the server answer it, and returns the server's end.
func (w *memoryWorld) get(zone net.Conn) net.Conn {
	w.t.Helper()
	must(io.WriteString(zone, requestHead))
	server := <-w.servers
	must(http.ReadRequest(bufio.NewReader(server)))
	must(io.WriteString(server, "HTTP/1.1 204 No Content\r\n\r\n"))
	w.expectAnswer(zone, http.StatusNoContent, "")
	return server
}

func (w *memoryWorld) expectAnswer(zone net.Conn, status int, part string) {
	w.t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(zone), nil)
	if err != nil {
		w.t.Fatal(err)
	}
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != status || !strings.Contains(body, part) {
		w.t.Fatalf("the answer is %s with %q, want %d with %q", response.Status, body, status, part)
	}
}

// takes checks that an action takes exactly the given time.
func (w *memoryWorld) takes(want time.Duration, what string, action func()) {
	w.t.Helper()
	start := time.Now()
	action()
	if took := time.Since(start); took != want {
		w.t.Errorf("%s took %v, want %v", what, took, want)
	}
}

// closesAfter checks that the proxy keeps a connection open for exactly the timeout.
func (w *memoryWorld) closesAfter(timeout time.Duration, conn net.Conn) {
	w.t.Helper()
	w.takes(timeout, "closing", func() { must(io.Copy(io.Discard, conn)) })
}

func TestGreetingTimeout(t *testing.T) {
	unfinished := map[string]string{"no greeting": "", "half a head": requestLine, "half a hello": "\x16\x03"}
	for name, sent := range unfinished {
		runInMemory(t, name, byName, func(w *memoryWorld) {
			zone := w.connectPipe(443)
			must(io.WriteString(zone, sent))
			w.closesAfter(greetingTimeout, zone)
			list, _ := w.denials.list()
			reason := map[bool]string{true: nameless, false: tooSlow}[sent == ""]
			if !w.wasReset.Load() || len(list) != 1 || list[0].Reason != reason {
				w.t.Errorf("reset is %v and the denials are %v, want a reset and one denial", w.wasReset.Load(), list)
			}
		})
	}
	runInMemory(t, "a CIDR needs no greeting", "egress: [cidrs: ["+shared+"]]", func(w *memoryWorld) {
		zone := w.connectPipe(443)
		w.takes(greetingTimeout, "connecting", func() {
			server := <-w.servers
			go io.Copy(io.Discard, server) //nolint:errcheck // It ends with the test.
			must(io.WriteString(server, "hello"))
		})
		must(io.ReadFull(zone, make([]byte, len("hello"))))
	})
	runInMemory(t, "a greeting in time lifts the limit", byName, func(w *memoryWorld) {
		zone := w.connectPipe(443)
		time.Sleep(greetingTimeout - time.Nanosecond)
		hello := greetings()[0]
		must(zone.Write(hello))
		server := <-w.servers
		must(io.ReadFull(server, make([]byte, len(hello))))
		time.Sleep(time.Hour)
		must(io.WriteString(zone, "more"))
		must(io.ReadFull(server, make([]byte, len("more"))))
	})
	runInMemory(t, "half a handshake", withToken, func(w *memoryWorld) {
		zone := w.connectPipe(443)
		must(zone.Write(greetings()[0]))
		w.closesAfter(greetingTimeout, zone)
		synctest.Wait()
		w.deniedFor(tooSlow)
	})
	runInMemory(t, "half a second request", byName, func(w *memoryWorld) {
		zone := w.connectPipe(80)
		w.get(zone)
		must(io.WriteString(zone, requestLine))
		w.closesAfter(greetingTimeout, zone)
		w.deniedFor(tooSlow)
	})
	runInMemory(t, "each DNS query over TCP renews it", byName, func(w *memoryWorld) {
		zone, conn := w.pipe()
		go func() {
			defer conn.Close()
			w.serveDNSOverTCP(w.t.Context(), conn)
		}()
		time.Sleep(greetingTimeout - time.Nanosecond)
		client := &dns.Conn{Conn: zone}
		must(client.Write(must(new(dns.Msg).SetQuestion("a.test.", dns.TypeA).Pack())))
		must(client.ReadMsg())
		w.closesAfter(greetingTimeout, zone)
	})
}

func TestIdleTimeout(t *testing.T) {
	runInMemory(t, "without a server", byName, func(w *memoryWorld) {
		zone := w.connectPipe(80)
		must(io.WriteString(zone, requestLine+"Host: b.test\r\n\r\n"))
		w.expectAnswer(zone, http.StatusForbidden, "")
		w.closesAfter(idleTimeout, zone)
	})
	runInMemory(t, "a server decides for itself", byName, func(w *memoryWorld) {
		zone := w.connectPipe(80)
		server := w.get(zone)
		time.AfterFunc(time.Hour, func() { server.Close() })
		w.closesAfter(time.Hour, zone)
	})
}

func TestQueryTimeout(t *testing.T) {
	const justInTime = queryTimeout - time.Nanosecond
	for name, c := range map[string]struct {
		first, second, wait time.Duration
		code, records       int
	}{
		"the first server answers":  {justInTime, time.Hour, justInTime, dns.RcodeSuccess, 1},
		"the second server answers": {time.Hour, justInTime, queryTimeout + justInTime, dns.RcodeSuccess, 1},
		"no server answers":         {time.Hour, time.Hour, 2 * queryTimeout, dns.RcodeServerFailure, 0},
	} {
		runInMemory(t, name, byName, func(w *memoryWorld) {
			w.delays = map[netip.AddrPort]time.Duration{firstNameServer: c.first, secondNameServer: c.second}
			w.takes(c.wait, "the query", func() {
				question := dns.Question{Name: "a.test.", Qtype: dns.TypeA, Qclass: dns.ClassINET}
				code, records := w.resolve(w.t.Context(), question)
				if code != c.code || len(records) != c.records {
					w.t.Errorf("the answer is %s with %v", dns.RcodeToString[code], records)
				}
			})
		})
	}
}

func TestDialTimeout(t *testing.T) {
	runInMemory(t, "the server's TLS handshake", withToken, func(w *memoryWorld) {
		zone := tls.Client(w.connectPipe(443), w.tls("a.test"))
		must(io.WriteString(zone, requestHead))
		w.closesAfter(dialTimeout, <-w.servers)
		w.expectAnswer(zone, http.StatusBadGateway, "has not answered")
	})
}
