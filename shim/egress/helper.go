package egress

import (
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/network"
)

// The shim sends the proxy's process its settings, and then the source of each policy. The process
// sends reports. All are JSON, one to a line. remote.go has the shim's side.

// Role is the process that runs the proxy and the DNS servers of one pod.
var Role = confine.Role{
	Name:      "edera-proxy",
	Number:    0,
	Paths:     []string{"/etc/ssl/certs", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates"},
	Variables: []string{"SSL_CERT_FILE", "SSL_CERT_DIR"},
	Run:       runProxy,
}

type proxySettings struct {
	ResolvConf []byte
	Authority  *pki.Authority
}

// A report has a denial. Without one, it says that the latest policy is in force.
type report struct {
	Denied *Attempt `json:",omitempty"`
}

func runProxy(ctx context.Context, control *net.UnixConn, sockets []*os.File) error {
	orders := json.NewDecoder(control)
	var settings proxySettings
	if err := orders.Decode(&settings); err != nil {
		return err
	}
	var sending sync.Mutex
	send := func(r report) {
		sending.Lock()
		defer sending.Unlock()
		_ = json.NewEncoder(control).Encode(r) // If the shim has gone, the next read fails too.
	}
	servers, searches := nameServers(settings.ResolvConf)
	p := newProxy(dialAsPod, servers, searches, settings.Authority)
	p.denials.forward = func(a Attempt) { send(report{Denied: &a}) }

	// The zone is already waiting, and must not be answered before the first policy.
	serve := sync.OnceValue(func() error { return p.serveAll(ctx, sockets) })
	for {
		var source policy.Source
		if err := orders.Decode(&source); err != nil {
			return err
		}
		rules, err := source.Compile()
		if err != nil {
			return err
		}
		p.flows.set(rules)
		send(report{})
		if err := serve(); err != nil {
			return err
		}
	}
}

// serveAll starts the servers, which run for as long as the process does. Each family of addresses
// has three sockets: two for DNS, over UDP and TCP, and one for the proxy.
func (p *proxy) serveAll(ctx context.Context, sockets []*os.File) error {
	go p.run(ctx)
	destination := func(zone net.Conn) (netip.AddrPort, error) {
		return network.OriginalDestination(zone.(*net.TCPConn))
	}
	for family := range slices.Chunk(sockets, 3) {
		packets, err := net.FilePacketConn(family[0])
		if err != nil {
			return err
		}
		queries, err := net.FileListener(family[1])
		if err != nil {
			return err
		}
		connections, err := net.FileListener(family[2])
		if err != nil {
			return err
		}
		go p.serveDNSOverUDP(ctx, packets)
		go p.dnsServer(ctx).Serve(ctx, queries)
		go p.server(ctx, destination).Serve(ctx, connections)
	}
	return nil
}

// dialAsPod connects from the local address that the firewall turns into the pod's.
func dialAsPod(ctx context.Context, protocol string, to netip.AddrPort) (net.Conn, error) {
	from := netip.AddrPortFrom(policy.Local6, 0)
	if to.Addr().Is4() {
		from = netip.AddrPortFrom(policy.Local4, 0)
	}
	dialer := net.Dialer{Timeout: dialTimeout, LocalAddr: net.TCPAddrFromAddrPort(from)}
	if protocol == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
	}
	return dialer.DialContext(ctx, protocol, to.String())
}
