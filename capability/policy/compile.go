package policy

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containerd/errdefs"
	"go4.org/netipx"

	"github.com/edera-shim/edera/capability"
)

// MaxRules limits the number of address ranges and port ranges in a pod's firewall.
const MaxRules = 2048

var (
	httpPort  = capability.Port(80)
	httpsPort = capability.Port(443)
)

// Compile returns the policy of a pod's grants. A grant whose capability is not
// in the namespace allows nothing. node holds the addresses of dom0.
func Compile(namespace *capability.Namespace, grants []string, node []netip.Addr) (*Policy, error) {
	own := single(node)
	p := &Policy{
		In:       []Route{{Peers: subtract(own)}},
		ordinary: subtract(everything, unroutable, sensitive, own),
		public:   named(everything, own),
	}
	for _, text := range grants {
		if err := p.add(namespace, text, own); err != nil {
			return nil, fmt.Errorf("capability %s: %w", text, err)
		}
	}
	if rules := p.size(); rules > MaxRules {
		return nil, fmt.Errorf("the capabilities have %d address and port ranges, but a pod may have only %d: %w",
			rules, MaxRules, errdefs.ErrResourceExhausted)
	}
	p.source = p.sourceIn(namespace, grants, node)
	return p, nil
}

// Source is all that a policy was compiled from. It has no secret that the policy does not use.
// As JSON, it takes a policy to another process.
type Source struct {
	Namespace capability.Namespace
	Grants    []string
	Node      []netip.Addr
}

// Source returns what Compile makes the same policy of.
func (p *Policy) Source() Source { return p.source }

// Compile is the function of that name, for a source.
func (s Source) Compile() (*Policy, error) { return Compile(&s.Namespace, s.Grants, s.Node) }

func (p *Policy) sourceIn(namespace *capability.Namespace, grants []string, node []netip.Addr) Source {
	used := capability.Namespace{Capabilities: map[string]capability.Spec{}, Secrets: map[string]map[string][]byte{}}
	for _, text := range grants {
		grant, _ := capability.ParseGrant(text) // Compile has checked it.
		if spec, ok := namespace.Capabilities[grant.Name]; ok {
			used.Capabilities[grant.Name] = spec
		}
	}
	for _, r := range p.reads {
		if r.upstream.Header == "" {
			continue
		}
		ref := r.upstream.Source
		if used.Secrets[ref.Name] == nil {
			used.Secrets[ref.Name] = map[string][]byte{}
		}
		used.Secrets[ref.Name][ref.Key] = namespace.Secrets[ref.Name][ref.Key]
	}
	return Source{Namespace: used, Grants: slices.Clone(grants), Node: slices.Clone(node)}
}

func (p *Policy) add(namespace *capability.Namespace, text string, node []netip.Prefix) error {
	grant, err := capability.ParseGrant(text)
	if err != nil {
		return err
	}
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

// addNames lets DNS answer for the hosts.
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
	p.sites = append(p.sites, s)
	p.NamedPorts = append(p.NamedPorts, s.ports...)
}

func (p *Policy) addHTTP(namespace *capability.Namespace, h capability.HTTP) error {
	header, value, err := namespace.Header(h.Credential)
	if err != nil {
		return err
	}
	r := read{site: site{hosts: h.Hosts, ports: h.Ports}, plaintext: h.Plaintext, rules: h.Rules}
	r.upstream = Upstream{CABundle: h.CABundle, Header: header, Value: value}
	if h.Credential != nil {
		r.upstream.Source = h.Credential.SecretKeyRef
	}
	if r.ports == nil && h.Plaintext {
		r.ports = Ports{httpPort}
	} else if r.ports == nil {
		r.ports = Ports{httpsPort}
	}
	p.reads = append(p.reads, r)
	p.ReadPorts = append(p.ReadPorts, r.ports...)
	return nil
}

func (p *Policy) size() int {
	rules := len(p.NamedPorts) + len(p.ReadPorts)
	for _, route := range slices.Concat(p.Out, p.In) {
		rules += len(route.Peers.Ranges()) + max(len(route.Ports), 1)
	}
	return rules
}
