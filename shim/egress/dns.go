package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/relay"
)

const (
	maxQueries = 64
	// queryPatience is how long further queries wait while maxQueries are open. It is well below the
	// time after which a client asks again.
	queryPatience = time.Second
	// maxQuery is in bytes, and has room for the longest name.
	maxQuery = 1024
)

// lookedUp lists the record types that the proxy looks up. SVCB and HTTPS are
// left out, because they would tell clients to encrypt the name in their handshake.
var lookedUp = []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeMX, dns.TypeSRV, dns.TypeTXT}

// serveDNSOverUDP answers queries until ctx ends. Like a relay.Server, it lets a burst wait for its turn, and
// refuses further queries only while those that are open make no progress.
func (p *proxy) serveDNSOverUDP(ctx context.Context, socket net.PacketConn) {
	var queries sync.WaitGroup
	defer queries.Wait()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	slots := semaphore.NewWeighted(maxQueries)
	var admittedAt time.Time
	for {
		query := make([]byte, maxQuery)
		n, client, err := socket.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		reply := func(resolve resolveFunc) {
			if packed := p.answerWith(ctx, resolve, query[:n], dns.MinMsgSize); packed != nil {
				_, _ = socket.WriteTo(packed, client) // The client asks again.
			}
		}
		if !acquireBy(ctx, slots, admittedAt.Add(queryPatience)) {
			reply(p.refuseQuery)
			continue
		}
		admittedAt = time.Now()
		queries.Go(func() {
			defer slots.Release(1)
			reply(p.resolve)
		})
	}
}

// acquireBy takes a slot if one is free, or becomes free before the deadline.
func acquireBy(ctx context.Context, slots *semaphore.Weighted, deadline time.Time) bool {
	if slots.TryAcquire(1) {
		return true
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return slots.Acquire(ctx, 1) == nil
}

func (p *proxy) refuseQuery(ctx context.Context, q dns.Question) (code int, records []dns.RR) {
	name, _ := capability.HostName(q.Name)
	_ = p.denials.add(ctx, "dns", name, tooManyQueries)
	return dns.RcodeServerFailure, nil
}

// dnsServer returns the server for DNS over TCP, where each connection has one open query at most.
func (p *proxy) dnsServer(ctx context.Context) relay.Server {
	return relay.Server{
		Limit:   maxQueries,
		Handle:  p.serveDNSOverTCP,
		Refused: func(net.Conn) { _ = p.denials.add(ctx, "dns", "a connection over TCP", tooManyQueries) },
	}
}

func (p *proxy) serveDNSOverTCP(ctx context.Context, client net.Conn) {
	conn := dns.Conn{Conn: client}
	query := make([]byte, maxQuery)
	for client.SetDeadline(time.Now().Add(greetingTimeout)) == nil {
		n, err := conn.Read(query)
		if errors.Is(err, io.ErrShortBuffer) {
			_ = p.denials.add(ctx, "dns", "a query over TCP", fmt.Sprintf("it is longer than %d bytes", maxQuery))
		}
		if err != nil {
			return
		}
		reply := p.answer(ctx, query[:n], dns.MaxMsgSize)
		if reply == nil {
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

// answer returns a reply of at most size bytes, or nil if packed is not a valid query.
func (p *proxy) answer(ctx context.Context, packed []byte, size int) []byte {
	return p.answerWith(ctx, p.resolve, packed, size)
}

type resolveFunc func(context.Context, dns.Question) (code int, records []dns.RR)

func (p *proxy) answerWith(ctx context.Context, resolve resolveFunc, packed []byte, size int) []byte {
	var query dns.Msg
	if query.Unpack(packed) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		_ = p.denials.add(ctx, "dns", "a malformed query", "only plain DNS may use port 53")
		return nil
	}
	reply := new(dns.Msg).SetReply(&query)
	reply.RecursionAvailable = true
	reply.Rcode, reply.Answer = resolve(ctx, query.Question[0])
	reply.Truncate(size)
	packed, _ = reply.Pack()
	return packed
}

func (p *proxy) resolve(ctx context.Context, q dns.Question) (code int, records []dns.RR) {
	rules := p.flows.policy.Load()
	name, ok := capability.HostName(q.Name)
	if !ok || !rules.Resolves(name) {
		// A client first tries a granted name with each search domain. That is not worth a denial.
		searching := slices.ContainsFunc(p.searches, func(domain string) bool {
			short, cut := strings.CutSuffix(name, "."+domain)
			return ok && cut && rules.Resolves(short)
		})
		if !searching {
			_ = p.denials.add(ctx, "dns", name, notGranted)
		}
		return dns.RcodeNameError, nil
	}
	if q.Qclass != dns.ClassINET || !slices.Contains(lookedUp, q.Qtype) {
		return dns.RcodeSuccess, nil
	}
	a, err := p.resolver.query(ctx, name, q.Qtype)
	if err != nil {
		return dns.RcodeServerFailure, nil
	}
	for _, record := range a.records {
		if address, ok := addressOf(record); ok && !rules.Tells(name, address) {
			_ = p.denials.add(ctx, "dns", name+" at "+address.String(), reserved)
			continue
		}
		records = append(records, dns.Copy(record))
		records[len(records)-1].Header().Name = q.Name // Some clients insist on their own spelling.
	}
	return a.code, records
}
