package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containerd/errdefs"
	"go4.org/netipx"

	"github.com/edera-shim/edera/capability"
)

// MaxRules bounds the ranges of addresses and of ports in a pod's firewall.
const MaxRules = 2048

var (
	httpPort  = capability.Port(80)
	httpsPort = capability.Port(443)
)

// Compile makes the policy of some grants in a namespace. A capability that it
// lacks grants nothing. node has the addresses of dom0.
func Compile(namespace *capability.Namespace, grants []string, node []netip.Addr) (*Policy, error) {
	own := single(node)
	p := &Policy{
		In:       []Route{{Peers: subtract(own)}},
		ordinary: subtract(everything, unroutable, sensitive, own),
		public:   named(everything, own),
	}
	for _, text := range grants {
		grant, err := capability.ParseGrant(text)
		if err == nil {
			err = p.add(namespace, grant, own)
		}
		if err != nil {
			return nil, fmt.Errorf("capability %s: %w", text, err)
		}
	}
	if rules := p.size(); rules > MaxRules {
		return nil, fmt.Errorf("the capabilities have %d ranges of addresses and ports, and a pod may have %d: %w", rules, MaxRules, errdefs.ErrResourceExhausted)
	}
	return p, nil
}

func (p *Policy) add(namespace *capability.Namespace, grant capability.Grant, node []netip.Prefix) error {
	spec := namespace.Capabilities[grant.Name]
	if grant.Narrowed() {
		return p.addNarrowed(namespace, spec, grant, node)
	}
	for _, e := range spec.Egress {
		p.addEgress(e, node)
	}
	for _, i := range spec.Ingress {
		p.In = append(p.In, Route{Peers: subtract(prefixes(i.CIDRs)), Ports: i.Ports, Protocol: i.Protocol})
	}
	for _, h := range spec.HTTP {
		if err := p.addHTTP(namespace, h); err != nil {
			return err
		}
		p.addNames(h.Hosts...)
	}
	return nil
}

// addNames lets names resolve.
func (p *Policy) addNames(hosts ...capability.Host) {
	for _, h := range hosts {
		p.names = append(p.names, names{host: h, public: h == capability.AnyHost})
	}
}

func prefixes(cidrs []capability.CIDR) (list []netip.Prefix) {
	for _, cidr := range cidrs {
		list = append(list, cidr.Prefix)
	}
	return list
}

// peers returns the addresses that an entry opens.
func peers(e capability.Egress, node []netip.Prefix) *netipx.IPSet {
	if e.Internet {
		return named(append(prefixes(e.CIDRs), everything...), node)
	}
	return named(prefixes(e.CIDRs), node)
}

func (p *Policy) addEgress(e capability.Egress, node []netip.Prefix) {
	if e.Internet {
		p.addNames(capability.AnyHost)
		if e.Protocol != capability.UDP {
			p.sites = append(p.sites, site{hosts: []capability.Host{capability.AnyHost}, ports: e.Ports})
		}
	}
	if e.Internet || len(e.CIDRs) > 0 {
		p.Out = append(p.Out, Route{Peers: peers(e, node), Ports: e.Ports, Protocol: e.Protocol})
	}
	if len(e.Hosts) > 0 {
		p.addSite(site{hosts: e.Hosts, ports: e.Ports, opaque: e.Opaque})
		p.addNames(e.Hosts...)
	}
}

func (p *Policy) addSite(s site) {
	if s.ports == nil {
		s.ports = Ports{httpPort, httpsPort}
	}
	p.sites, p.NamedPorts = append(p.sites, s), append(p.NamedPorts, s.ports...)
}

func (p *Policy) addHTTP(namespace *capability.Namespace, h capability.HTTP) error {
	header, value, err := namespace.Header(h.Credential)
	if err != nil {
		return err
	}
	r := read{site: site{hosts: h.Hosts, ports: h.Ports}, plaintext: h.Plaintext, rules: h.Rules}
	if r.upstream = (Upstream{CABundle: h.CABundle, Header: header, Value: value}); h.Credential != nil {
		r.upstream.Source = h.Credential.SecretKeyRef
	}
	if r.ports == nil && h.Plaintext {
		r.ports = Ports{httpPort}
	} else if r.ports == nil {
		r.ports = Ports{httpsPort}
	}
	p.reads, p.ReadPorts = append(p.reads, r), append(p.ReadPorts, r.ports...)
	return nil
}

func (p *Policy) size() int {
	rules := len(p.NamedPorts) + len(p.ReadPorts)
	for _, route := range slices.Concat(p.Out, p.In) {
		rules += len(route.Peers.Ranges()) + max(len(route.Ports), 1)
	}
	return rules
}
