package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/relay"
)

const (
	maxConnections = 256
	dialTimeout    = 30 * time.Second
	// maxAttempts bounds the addresses of a name that are tried for one connection.
	maxAttempts = 3
)

// A proxy answers a zone's DNS, and takes the connections that are granted by
// name. It resolves each name itself, and never trusts the address that the zone dialled for it.
type proxy struct {
	dial     dialer
	resolver *resolver
	// searches has the pod's search domains.
	searches []string
	reader   *reader
	flows    flows
	denials  denials
}

func newProxy(dial dialer, servers []netip.AddrPort, searches []string, authority *pki.Authority) *proxy {
	return &proxy{
		dial: dial, resolver: &resolver{servers: servers, dial: dial}, searches: searches,
		reader: &reader{leaves: leaves{authority: authority}, waiting: make(chan net.Conn)},
	}
}

// run serves the requests of the connections that handle passes to the reader, until ctx ends.
func (p *proxy) run(ctx context.Context) {
	p.reader.run(ctx, &requests{proxy: p, transports: map[string]*http.Transport{}})
}

// handle serves a connection that the zone has made to dialled.
func (p *proxy) handle(ctx context.Context, zone resettable, dialled netip.AddrPort) {
	if err := p.route(ctx, zone, dialled); err != nil {
		reset(zone)
	}
}

// resettable is the part of *net.TCPConn that the proxy needs of a zone's connection.
type resettable interface {
	net.Conn
	SetLinger(seconds int) error
}

// reset closes a connection with a TCP reset, and drops any data that is not sent yet.
func reset(conn resettable) {
	_ = conn.SetLinger(0) // It may be closed already.
	conn.Close()
}

func (p *proxy) route(ctx context.Context, zone resettable, dialled netip.AddrPort) error {
	// With an opaque host the server may speak first, so the proxy does not wait for a greeting.
	for _, name := range p.flows.policy.Load().Opaque(dialled.Port()) {
		addresses, _ := p.resolver.addresses(ctx, name, dialled.Addr())
		if slices.Contains(addresses, dialled.Addr()) {
			return p.pass(ctx, zone, dialled, greeting{kind: "tcp", name: name}, func(rules *policy.Policy) bool {
				return slices.Contains(rules.Opaque(dialled.Port()), name)
			})
		}
	}
	if err := zone.SetReadDeadline(time.Now().Add(greetingTimeout)); err != nil {
		return err
	}
	g := readGreeting(zone)
	if err := zone.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	target := policy.Target{Name: g.name, Port: dialled.Port(), TLS: g.kind == "tls"}
	switch rules := p.flows.policy.Load(); {
	case g.name != "" && rules.Reads(target):
		return p.reader.serve(ctx, zone, dialled, g, target)
	case rules.Routes(dialled):
		g.name = ""
		return p.pass(ctx, zone, dialled, g, func(rules *policy.Policy) bool { return rules.Routes(dialled) })
	case g.kind == "http":
		// Each request names its own site, so each is checked.
		return p.reader.serve(ctx, zone, dialled, g, target)
	case g.name == "":
		return p.denials.add(ctx, g.kind, dialled.String(), nameless)
	}
	return p.pass(ctx, zone, dialled, g, func(rules *policy.Policy) bool { return rules.Passes(target) })
}

// pass joins the zone to the host that its greeting names. If the greeting
// names none, it joins the zone to the address that the zone dialled.
func (p *proxy) pass(
	ctx context.Context, zone resettable, dialled netip.AddrPort, g greeting, allowed func(*policy.Policy) bool,
) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cut := func() {
		reset(zone)
		cancel()
	}
	done, reason := p.flows.add(&flow{allowed: allowed, cut: cut})
	if done == nil {
		return p.denials.add(ctx, g.kind, describe(g.name, dialled), reason)
	}
	defer done()
	var server net.Conn
	if g.name == "" {
		server, err = p.dial(ctx, "tcp", dialled)
	} else {
		server, done, err = p.dialName(ctx, g.name, dialled, cut)
		if err == nil {
			defer done()
		}
	}
	if err != nil {
		return err
	}
	_, _ = server.Write(g.read) // A failure shows again in Join.
	relay.Join(ctx, zone, server)
	return nil
}

func describe(name string, dialled netip.AddrPort) string {
	if name == "" {
		return dialled.String()
	}
	return fmt.Sprint(name, ":", dialled.Port())
}

// dialName connects to a name. It prefers the address that the zone dialled, if
// the name has that address. Until done is called, a new policy that forbids the
// address calls cut and then closes the connection.
func (p *proxy) dialName(
	ctx context.Context, name string, dialled netip.AddrPort, cut func(),
) (_ net.Conn, done func(), err error) {
	addresses, err := p.resolver.addresses(ctx, name, dialled.Addr())
	if err != nil {
		return nil, nil, err
	}
	if i := slices.Index(addresses, dialled.Addr()); i > 0 {
		addresses[0], addresses[i] = addresses[i], addresses[0]
	}
	err = fmt.Errorf("%s has no address", name)
	for _, address := range addresses[:min(len(addresses), maxAttempts)] {
		to := netip.AddrPortFrom(address, dialled.Port())
		allowed := func(rules *policy.Policy) bool { return rules.Reaches(name, to) }
		if !allowed(p.flows.policy.Load()) {
			err = p.denials.add(ctx, "tcp", name+" at "+to.String(), reserved)
			continue
		}
		var conn net.Conn
		if conn, err = p.dial(ctx, "tcp", to); err != nil {
			continue
		}
		cutBoth := func() {
			cut()
			conn.Close()
		}
		done, reason := p.flows.add(&flow{allowed: allowed, cut: cutBoth, server: true})
		if done == nil {
			conn.Close()
			return nil, nil, p.denials.add(ctx, "tcp", describe(name, dialled), reason)
		}
		return conn, done, nil
	}
	return nil, nil, err
}
