// Package egress confines a restricted pod to its capabilities. All of it runs
// in dom0, in the pod's network namespace. The shim keeps the firewall, and a confined
// process runs the proxy. docs/capabilities.md has the rules.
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
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/shim/confine"
	"github.com/edera-shim/edera/shim/egress/firewall"
	"github.com/edera-shim/edera/shim/network"
)

// Options describes the pod that a Filter confines.
type Options struct {
	Network    *network.Namespace
	ResolvConf []byte
	// Authority is the certificate authority that the pod's containers trust.
	Authority *pki.Authority
	// Denied is called with the kind of each denial.
	Denied func(kind string)
}

// Filter enforces a policy. It is safe for concurrent use.
type Filter struct {
	network  *network.Namespace
	proxy    *remoteProxy
	firewall *firewall.Firewall
	denials  denials
	servers  sync.WaitGroup
	cleanup  undo.Stack
}

// Start blocks all of the zone's traffic until Set is called. Call it before the
// zone's interface is connected. Denials are logged with the logger of ctx.
func Start(ctx context.Context, pod Options) (_ *Filter, err error) {
	f := &Filter{network: pod.Network, denials: denials{notify: pod.Denied}}
	f.proxy = &remoteProxy{
		settings: proxySettings{ResolvConf: pod.ResolvConf, Authority: pod.Authority},
		denials:  &f.denials,
	}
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
	return f, pod.Network.Do(func() error {
		var link firewall.Link
		for _, local := range []netip.Addr{policy.Local4, policy.Local6} {
			otherFamily := func(a netip.Addr) bool { return a.Is4() != local.Is4() }
			family := firewall.Family{Pod: slices.DeleteFunc(slices.Clone(pod.Network.Addresses), otherFamily)}
			if len(family.Pod) == 0 {
				continue
			}
			family.Sources = sources(pod.Network.Uplinks, local)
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
		f.servers.Go(func() { log.Read(func(p firewall.Packet) { f.denials.addPacket(ctx, p) }) })
		f.firewall, err = firewall.New(link)
		if err != nil {
			return err
		}
		f.cleanup.Push(f.firewall.Close)
		f.servers.Go(func() { f.proxy.supervise(ctx, pod.Network) })
		return nil
	})
}

// sources returns the address of each uplink that has one in the family of local.
func sources(uplinks []network.Uplink, local netip.Addr) map[string]netip.Addr {
	addresses := map[string]netip.Addr{}
	for _, u := range uplinks {
		if address, ok := u.Source(local); ok {
			addresses[u.Name] = address
		}
	}
	return addresses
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

// listen adds local to the calling thread's namespace, opens the proxy's sockets on it, and records
// their ports in family. proxy.serveAll takes the sockets in this order.
func (f *Filter) listen(ctx context.Context, local netip.Addr, family *firewall.Family) error {
	remove, err := network.AddLocal(ctx, local)
	if err != nil {
		return err
	}
	f.cleanup.Push(remove)
	anyPort := netip.AddrPortFrom(local, 0)
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(anyPort))
	if err != nil {
		return err
	}
	f.keep(packets)
	family.DNSOverUDP = netip.AddrPortFrom(local, packets.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	for _, address := range []*netip.AddrPort{&family.DNSOverTCP, &family.Proxy} {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyPort))
		if err != nil {
			return err
		}
		f.keep(listener)
		*address = netip.AddrPortFrom(local, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	return nil
}

func (f *Filter) keep(socket confine.Socket) {
	f.cleanup.Push(socket.Close)
	f.proxy.sockets = append(f.proxy.sockets, socket)
}

// Set puts a policy in force, for open connections too. After a failure the
// zone is cut off for good. Calls must not overlap.
func (f *Filter) Set(p *policy.Policy) error {
	// The proxy gets the policy first, so that it knows every port that the firewall diverts to it.
	f.proxy.set(p)
	err := f.firewall.Set(p)
	if err != nil {
		f.proxy.set(&policy.Policy{})
	}
	return err
}

// Reset cuts the connections through the proxy, which are those of a zone that is being replaced.
// From then on, the proxy signs its certificates with authority.
func (f *Filter) Reset(authority *pki.Authority) { f.proxy.reset(authority) }

// Denials lists the refused attempts, oldest first. total also counts those that
// were dropped from the list, and the packets that came too fast to be logged.
func (f *Filter) Denials() (_ []Denial, total uint64) {
	list, total := f.denials.list()
	return list, total + f.firewall.Unlogged()
}

// Close restores the namespace. The zone must be gone.
func (f *Filter) Close() error {
	defer f.servers.Wait()
	return f.network.Do(f.cleanup.Run)
}
