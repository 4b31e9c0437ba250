package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/relay"
)

const (
	maxConnections = 256
	// maxHalfClosed bounds the further connections on which the zone has stopped sending.
	maxHalfClosed = 1024
	dialTimeout   = 30 * time.Second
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
	leaves   leaves
	streams  *streams
	flows    flows
	denials  denials
}

func newProxy(dial dialer, servers []netip.AddrPort, searches []string, authority *pki.Authority) *proxy {
	p := &proxy{
		dial: dial, resolver: &resolver{servers: servers, dial: dial}, searches: searches,
		leaves: leaves{authority: authority},
	}
	p.streams = &streams{proxy: p, waiting: make(chan net.Conn), transports: map[string]*http.Transport{}}
	return p
}

// run serves the connections that speak HTTP/2, until ctx ends.
func (p *proxy) run(ctx context.Context) { p.streams.run(ctx) }

// server returns the server for the zone's connections. destination finds the address that the zone has dialled.
func (p *proxy) server(ctx context.Context, destination func(net.Conn) (netip.AddrPort, error)) relay.Server {
	deny := func(reason string) func(net.Conn) {
		return func(zone net.Conn) {
			dialled, _ := destination(zone) // Without it, the denial still names the limit.
			_ = p.denials.add(ctx, "tcp", dialled.String(), reason)
		}
	}
	return relay.Server{
		Limit: maxConnections, Refused: deny(tooManyConnections),
		HalfClosed: maxHalfClosed, Dropped: deny(tooManyHalfClosed),
		Handle: func(ctx context.Context, zone net.Conn) {
			if dialled, err := destination(zone); err == nil {
				p.handle(ctx, zone, dialled)
			}
		},
	}
}

// handle serves a connection that the zone has made to dialled, and closes it.
func (p *proxy) handle(ctx context.Context, zone net.Conn, dialled netip.AddrPort) {
	defer zone.Close()
	if err := p.route(ctx, zone, dialled); err != nil {
		relay.Reset(zone)
	}
}

func (p *proxy) route(ctx context.Context, zone net.Conn, dialled netip.AddrPort) error {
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
		return p.read(ctx, zone, dialled, g, target)
	case rules.Routes(dialled):
		g.name = ""
		return p.pass(ctx, zone, dialled, g, func(rules *policy.Policy) bool { return rules.Routes(dialled) })
	case g.kind == "http":
		// Each request names its own site, so each is checked.
		return p.read(ctx, zone, dialled, g, target)
	case g.name == "":
		return p.denyNameless(ctx, dialled, g)
	}
	return p.pass(ctx, zone, dialled, g, func(rules *policy.Policy) bool { return rules.Passes(target) })
}

// denyNameless records why a greeting has named no host. It returns nil if the zone has closed the
// connection within the greeting, which a server would answer by closing too.
func (p *proxy) denyNameless(ctx context.Context, dialled netip.AddrPort, g greeting) error {
	reason := nameless
	switch {
	case len(g.read) == maxGreeting:
		reason = tooLarge
	case len(g.read) > 0 && errors.Is(g.err, os.ErrDeadlineExceeded):
		reason = tooSlow
	case len(g.read) == 0 && isHangUp(g.err):
		return nil // The zone has asked for nothing.
	}
	denial := p.denials.add(ctx, g.kind, dialled.String(), reason)
	if isHangUp(g.err) {
		return nil
	}
	return denial
}

// pass joins the zone to the host that its greeting names. If the greeting
// names none, it joins the zone to the address that the zone dialled.
func (p *proxy) pass(
	ctx context.Context, zone net.Conn, dialled netip.AddrPort, g greeting, allowed func(*policy.Policy) bool,
) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cut := func() {
		relay.Reset(zone)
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
	if len(g.read) > 0 {
		_, _ = server.Write(g.read) // A failure shows again in Join.
	}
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
		done, reason := p.flows.add(&flow{allowed: allowed, cut: cutBoth, kind: serverFlow})
		if done == nil {
			conn.Close()
			return nil, nil, p.denials.add(ctx, "tcp", describe(name, dialled), reason)
		}
		return conn, done, nil
	}
	return nil, nil, err
}
