package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/sandbox/capability"
)

// MaxRules bounds the ranges of addresses and of ports in a pod's firewall.
const MaxRules = 2048

var (
	httpPort  = capability.Port(80)
	httpsPort = capability.Port(443)
)

// Compile makes the policy of some capabilities of a namespace. A name that it
// lacks grants nothing. node has the addresses of dom0.
func Compile(namespace *capability.Namespace, names []string, node []netip.Addr) (*Policy, error) {
	own := single(node)
	p := &Policy{
		In:       []Route{{Peers: subtract(own)}},
		ordinary: subtract(everything, unroutable, sensitive, own),
		public:   named(everything, own),
	}
	for _, name := range names {
		spec := namespace.Capabilities[name]
		for _, e := range spec.Egress {
			p.addEgress(e, own)
		}
		for _, i := range spec.Ingress {
			p.In = append(p.In, Route{Peers: subtract(prefixes(i.CIDRs)), Ports: i.Ports, Protocol: i.Protocol})
		}
		for _, h := range spec.HTTP {
			header, value, err := namespace.Header(h.Credential)
			if err != nil {
				return nil, fmt.Errorf("capability %s: %w", name, err)
			}
			upstream := Upstream{CABundle: h.CABundle, Header: header, Value: value}
			if h.Credential != nil {
				upstream.Source = h.Credential.SecretKeyRef
			}
			p.addHTTP(h, upstream)
		}
	}
	if rules := p.size(); rules > MaxRules {
		return nil, fmt.Errorf("the capabilities have %d ranges of addresses and ports, and a pod may have %d: %w", rules, MaxRules, errdefs.ErrResourceExhausted)
	}
	return p, nil
}

func prefixes(cidrs []capability.CIDR) (list []netip.Prefix) {
	for _, cidr := range cidrs {
		list = append(list, cidr.Prefix)
	}
	return list
}

func (p *Policy) addEgress(e capability.Egress, node []netip.Prefix) {
	cidrs := prefixes(e.CIDRs)
	if e.Internet {
		cidrs = append(cidrs, everything...)
		p.hosts = append(p.hosts, capability.AnyHost)
		if e.Protocol != capability.UDP {
			p.sites = append(p.sites, site{hosts: []capability.Host{capability.AnyHost}, ports: e.Ports})
		}
	}
	if len(cidrs) > 0 {
		p.Out = append(p.Out, Route{Peers: named(cidrs, node), Ports: e.Ports, Protocol: e.Protocol})
	}
	if len(e.Hosts) > 0 {
		s := site{hosts: e.Hosts, ports: e.Ports, opaque: e.Opaque}
		if s.ports == nil {
			s.ports = Ports{httpPort, httpsPort}
		}
		p.hosts, p.sites, p.NamedPorts = append(p.hosts, s.hosts...), append(p.sites, s), append(p.NamedPorts, s.ports...)
	}
}

func (p *Policy) addHTTP(h capability.HTTP, upstream Upstream) {
	r := read{site: site{hosts: h.Hosts, ports: h.Ports}, plaintext: h.Plaintext, rules: h.Rules, upstream: upstream}
	if r.ports == nil && h.Plaintext {
		r.ports = Ports{httpPort}
	} else if r.ports == nil {
		r.ports = Ports{httpsPort}
	}
	p.hosts, p.reads, p.ReadPorts = append(p.hosts, r.hosts...), append(p.reads, r), append(p.ReadPorts, r.ports...)
}

func (p *Policy) size() int {
	rules := len(p.NamedPorts) + len(p.ReadPorts)
	for _, route := range slices.Concat(p.Out, p.In) {
		rules += len(route.Peers.Ranges()) + max(len(route.Ports), 1)
	}
	return rules
}
