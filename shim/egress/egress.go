// Package egress confines a restricted pod to its capabilities. All of it runs
// in dom0, in the pod's network namespace. docs/capabilities.md has the rules.
package egress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/miekg/dns"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/relay"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/egress/firewall"
	"github.com/edera-shim/edera/shim/network"
)

// Options describes the pod that a Filter confines.
type Options struct {
	Network *network.Namespace
	// NIC is the zone's interface.
	NIC        string
	ResolvConf []byte
	// Authority is the certificate authority that the pod's containers trust.
	Authority *pki.Authority
	// Denied is called with the kind of each denial.
	Denied func(kind string)
}

// Filter enforces a policy. It is safe for concurrent use.
type Filter struct {
	network  *network.Namespace
	proxy    *proxy
	firewall *firewall.Firewall
	servers  sync.WaitGroup
	cleanup  undo.Stack
}

// Start blocks all of the zone's traffic until Set is called. Call it before the
// zone's interface is connected. Denials are logged with the logger of ctx.
func Start(ctx context.Context, pod Options) (_ *Filter, err error) {
	f := &Filter{network: pod.Network}
	servers, searches := nameServers(pod.ResolvConf)
	f.proxy = newProxy(f.dial, servers, searches, pod.Authority)
	f.proxy.denials.notify = pod.Denied
	f.proxy.flows.set(&policy.Policy{})
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		// This is pushed last, so that Close stops the servers first.
		f.cleanup.Push(func() error {
			stop()
			return nil
		})
		if err != nil {
			err = errors.Join(fmt.Errorf("restrict the pod's network: %w", err), f.Close())
		}
	}()
	f.servers.Go(func() { f.proxy.run(ctx) })
	return f, pod.Network.Do(func() error {
		link := firewall.Link{NIC: pod.NIC}
		for _, local := range []netip.Addr{policy.Local4, policy.Local6} {
			otherFamily := func(a netip.Addr) bool { return a.Is4() != local.Is4() }
			family := firewall.Family{Pod: slices.DeleteFunc(slices.Clone(pod.Network.Addresses), otherFamily)}
			if len(family.Pod) == 0 {
				continue
			}
			if err := f.listen(ctx, local, &family); err != nil {
				return err
			}
			link.Families = append(link.Families, family)
		}
		log, err := firewall.OpenLog()
		if err != nil {
			return err
		}
		f.cleanup.Push(log.Close)
		f.servers.Go(func() { log.Read(func(p firewall.Packet) { f.proxy.denials.addPacket(ctx, p) }) })
		f.firewall, err = firewall.New(link)
		if err != nil {
			return err
		}
		f.cleanup.Push(f.firewall.Close)
		return nil
	})
}

func nameServers(resolvConf []byte) (servers []netip.AddrPort, searches []string) {
	config, _ := dns.ClientConfigFromReader(bytes.NewReader(resolvConf))
	if config == nil {
		return nil, nil
	}
	for _, text := range config.Servers {
		if address, err := netip.ParseAddr(text); err == nil {
			servers = append(servers, netip.AddrPortFrom(address.Unmap(), 53))
		}
	}
	for _, domain := range config.Search {
		searches = append(searches, hostName(domain))
	}
	return servers, searches
}

// listen adds local to the calling thread's namespace, starts the DNS servers
// and the proxy on it, and records their ports in family.
func (f *Filter) listen(ctx context.Context, local netip.Addr, family *firewall.Family) error {
	remove, err := network.AddLocal(ctx, local)
	if err != nil {
		return err
	}
	f.cleanup.Push(remove)
	anyPort := netip.AddrPortFrom(local, 0)
	serve := func(address *netip.AddrPort, server relay.Server) error {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyPort))
		if err == nil {
			*address = netip.AddrPortFrom(local, listener.Addr().(*net.TCPAddr).AddrPort().Port())
			f.servers.Go(func() { server.Serve(ctx, listener) })
		}
		return err
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(anyPort))
	if err != nil {
		return err
	}
	family.DNSOverUDP = netip.AddrPortFrom(local, socket.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	f.servers.Go(func() { f.proxy.serveDNSOverUDP(ctx, socket) })
	if err := serve(&family.DNSOverTCP, f.proxy.dnsServer(ctx)); err != nil {
		return err
	}
	return serve(&family.Proxy, f.proxy.server(ctx, func(zone net.Conn) (netip.AddrPort, error) {
		return network.OriginalDestination(zone.(*net.TCPConn))
	}))
}

func (f *Filter) dial(ctx context.Context, protocol string, to netip.AddrPort) (conn net.Conn, err error) {
	from := netip.AddrPortFrom(policy.Local6, 0)
	if to.Addr().Is4() {
		from = netip.AddrPortFrom(policy.Local4, 0)
	}
	dialer := net.Dialer{Timeout: dialTimeout, LocalAddr: net.TCPAddrFromAddrPort(from)}
	if protocol == "udp" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
	}
	err = f.network.Do(func() error {
		conn, err = dialer.DialContext(ctx, protocol, to.String())
		return err
	})
	return conn, err
}

// Set puts a policy in force, for open connections too. After a failure the
// zone is cut off for good. Calls must not overlap.
func (f *Filter) Set(p *policy.Policy) error {
	// The proxy gets the policy first, so that it knows every port that the firewall diverts to it.
	f.proxy.flows.set(p)
	err := f.firewall.Set(p)
	if err != nil {
		f.proxy.flows.set(&policy.Policy{})
	}
	return err
}

// Denials lists the refused attempts, oldest first. total also counts those that
// were dropped from the list, and the packets that came too fast to be logged.
func (f *Filter) Denials() (_ []Denial, total uint64) {
	list, total := f.proxy.denials.list()
	return list, total + f.firewall.Unlogged()
}

// Close restores the namespace. The zone must be gone.
func (f *Filter) Close() error {
	defer f.servers.Wait()
	return f.network.Do(f.cleanup.Run)
}
