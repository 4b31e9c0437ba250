package egress

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/capability"
)

const (
	maxQueries = 64
	// maxQuery is in bytes, and has room for the longest name.
	maxQuery = 1024
)

// lookedUp lists the record types that the proxy looks up. SVCB and HTTPS are
// left out, because they would tell clients to encrypt the name in their handshake.
var lookedUp = []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeMX, dns.TypeSRV, dns.TypeTXT}

func (p *proxy) serveDNSOverUDP(ctx context.Context, socket net.PacketConn) {
	var queries errgroup.Group
	queries.SetLimit(maxQueries)
	defer queries.Wait() //nolint:errcheck // None fails.
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	for {
		query := make([]byte, maxQuery)
		n, client, err := socket.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		queries.Go(func() error {
			if reply := p.answer(ctx, query[:n], dns.MinMsgSize); reply != nil {
				_, _ = socket.WriteTo(reply, client) // The client asks again.
			}
			return nil
		})
	}
}

func (p *proxy) serveDNSOverTCP(ctx context.Context, client net.Conn) {
	conn := dns.Conn{Conn: client}
	query := make([]byte, maxQuery)
	for client.SetDeadline(time.Now().Add(greetingTimeout)) == nil {
		n, err := conn.Read(query)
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
	var query dns.Msg
	if query.Unpack(packed) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		_ = p.denials.add(ctx, "dns", "a malformed query", "only plain DNS may use port 53")
		return nil
	}
	reply := new(dns.Msg).SetReply(&query)
	reply.RecursionAvailable = true
	reply.Rcode, reply.Answer = p.resolve(ctx, query.Question[0])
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
