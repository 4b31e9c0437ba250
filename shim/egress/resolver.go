package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	queryTimeout = 5 * time.Second
	maxCached    = 512
	// maxRecords bounds what is kept of an answer.
	maxRecords = 32
	// An answer is kept for its own time to live, within these bounds.
	minTTL, maxTTL = 5 * time.Second, time.Minute
)

// dialer connects from the pod's address.
type dialer func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)

// A resolver asks the pod's name servers. It builds each query itself, so that
// only a name and a record type leave the zone.
type resolver struct {
	servers []netip.AddrPort
	dial    dialer

	mu    sync.Mutex
	cache map[dns.Question]answer
}

type answer struct {
	code int
	// records are shared, and must not be changed.
	records []dns.RR
	expires time.Time
}

func (r *resolver) query(ctx context.Context, name string, kind uint16) (answer, error) {
	question := dns.Question{Name: name + ".", Qtype: kind, Qclass: dns.ClassINET}
	r.mu.Lock()
	cached := r.cache[question]
	r.mu.Unlock()
	if time.Now().Before(cached.expires) {
		return cached, nil
	}
	reply, err := r.exchange(ctx, new(dns.Msg).SetQuestion(question.Name, kind))
	if err != nil {
		return answer{}, fmt.Errorf("look up %s: %w", name, err)
	}
	a := answer{code: reply.Rcode}
	ttl := maxTTL
	for _, record := range reply.Answer {
		// Aliases are left out, so that the zone never needs to ask about their targets.
		h := record.Header()
		ttl = min(ttl, time.Duration(h.Ttl)*time.Second)
		if h.Rrtype == kind && len(a.records) < maxRecords {
			h.Name = question.Name
			h.Ttl = uint32(minTTL.Seconds())
			a.records = append(a.records, record)
		}
	}
	if a.records == nil {
		ttl = minTTL
	}
	a.expires = time.Now().Add(max(ttl, minTTL))
	// Only addresses are cached: the proxy needs no other records, and their size is known.
	if kind == dns.TypeA || kind == dns.TypeAAAA {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.cache == nil || len(r.cache) == maxCached {
			r.cache = map[dns.Question]answer{}
		}
		r.cache[question] = a
	}
	return a, nil
}

func (r *resolver) exchange(ctx context.Context, query *dns.Msg) (reply *dns.Msg, err error) {
	err = errors.New("the pod has no name server")
	for _, server := range r.servers {
		reply, err = r.ask(ctx, "udp", server, query)
		if err == nil && reply.Truncated {
			reply, err = r.ask(ctx, "tcp", server, query)
		}
		if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
			err = fmt.Errorf("%v answered %s", server, dns.RcodeToString[reply.Rcode])
		}
		if err == nil {
			break
		}
	}
	return reply, err
}

func (r *resolver) ask(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := r.dial(ctx, network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, _, err := (&dns.Client{Timeout: queryTimeout}).ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return reply, err
}

// addresses returns a name's addresses of the same family as like.
func (r *resolver) addresses(ctx context.Context, name string, like netip.Addr) (list []netip.Addr, err error) {
	kind := dns.TypeAAAA
	if like.Is4() {
		kind = dns.TypeA
	}
	a, err := r.query(ctx, name, kind)
	for _, record := range a.records {
		if address, ok := addressOf(record); ok {
			list = append(list, address)
		}
	}
	return list, err
}

func addressOf(record dns.RR) (netip.Addr, bool) {
	switch r := record.(type) {
	case *dns.A:
		return netip.AddrFromSlice(r.A.To4())
	case *dns.AAAA:
		return netip.AddrFromSlice(r.AAAA)
	}
	return netip.Addr{}, false
}
