package policy

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/capability"
)

var node = []netip.Addr{netip.MustParseAddr("10.88.0.1"), netip.MustParseAddr("198.51.100.1")}

func tryCompile(spec string) (*Policy, error) {
	file, err := capability.Parse([]byte("{apiVersion: "+capability.APIVersion+", kind: Capability, metadata: {name: c}, spec: {"+spec+"}}"), "default")
	if err != nil {
		return nil, err
	}
	return Compile(&capability.Namespace{
		Capabilities: map[string]capability.Spec{"c": file.Capabilities[0].Spec},
		Secrets:      map[string]map[string][]byte{"s": {"k": []byte("token")}},
	}, []string{"c", "absent"}, node)
}

func compile(t *testing.T, spec string) *Policy {
	t.Helper()
	p, err := tryCompile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func expect(t *testing.T, what, yes, no string, decide func(string) bool) {
	t.Helper()
	for want, list := range map[bool]string{true: yes, false: no} {
		for item := range strings.FieldsSeq(list) {
			if decide(item) != want {
				t.Errorf("%s: %s is %v", what, item, !want)
			}
		}
	}
}

func https(address string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), 443)
}

const (
	public = "203.0.113.9 2001:db8::9 64:ff9b::203.0.113.9"
	inside = "10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 64:ff9b::10.1.2.3"
	guard  = "10.88.0.1 198.51.100.1 169.254.7.7 fe80::1 64:ff9b::169.254.7.7"
	never  = "127.0.0.1 0.0.0.0 ::1 :: ::ffff:203.0.113.9 224.0.0.1 255.255.255.255 169.254.237.237 fded:e7a0::1"
)

func TestWhatACIDRNames(t *testing.T) {
	for spec, addresses := range map[string][2]string{
		"internet: true":                       {public, inside + " " + guard},
		"cidrs: [0.0.0.0/0, '::/0']":           {public, inside + " " + guard},
		"cidrs: [0.0.0.0/1, 128.0.0.0/1]":      {"203.0.113.9", inside + " " + guard},
		"cidrs: [169.0.0.0/8]":                 {"169.1.1.1", "169.254.7.7"},
		"cidrs: [169.254.0.0/16, 127.0.0.1]":   {"169.254.7.7", public},
		"cidrs: [10.0.0.0/8, 198.51.100.0/24]": {"10.1.2.3 10.88.0.1 198.51.100.1", "11.0.0.0 9.255.255.255"},
		"cidrs: ['fc00::/7']":                  {"fd00::1", public},
		"internet: true, protocol: UDP":        {"", public},
		"internet: true, ports: [80, 444-500]": {"", public},
	} {
		p := compile(t, "egress: [{"+spec+"}]")
		expect(t, spec, addresses[0], addresses[1]+" "+never, func(a string) bool { return p.Routes(https(a)) })
	}
}

func TestWhereANameMayLead(t *testing.T) {
	for spec, addresses := range map[string][2]string{
		"{hosts: [a.test]}":                         {public + " " + inside, guard},
		"{hosts: ['*']}":                            {public, inside + " " + guard},
		"{hosts: [b.test]}":                         {"", public},
		"{hosts: [a.test]}, {internet: true}":       {public + " " + inside, guard},
		"{hosts: [a.test]}, {cidrs: [169.254.7.7]}": {"169.254.7.7", "169.254.7.8"},
	} {
		p := compile(t, "egress: ["+spec+"]")
		expect(t, spec, addresses[0], addresses[1]+" "+never, func(a string) bool { return p.Reaches("a.test", https(a)) })
		expect(t, spec, addresses[0], addresses[1]+" "+never, func(a string) bool { return p.Tells("a.test", netip.MustParseAddr(a)) })
	}
}

func TestNames(t *testing.T) {
	p := compile(t, "egress: [hosts: [a.test, '*.b.test']]")
	expect(t, "names", "a.test x.b.test x.y.b.test", "xa.test x.a.test b.test xb.test a.test.evil test", func(name string) bool {
		return p.Resolves(name) || p.Passes(Target{name, 443, true})
	})
	if p.Passes(Target{"a.test", 22, false}) || !p.Passes(Target{"a.test", 80, false}) {
		t.Error("the ports are not those of the web")
	}
}

func TestOnlyTheNodeConnectsUnasked(t *testing.T) {
	p := compile(t, "ingress: [{cidrs: [10.88.5.0/24], ports: [80]}]")
	expect(t, "peers", "10.88.0.1:1 10.88.5.5:80", "10.88.5.5:81 10.88.6.1:80", func(text string) bool {
		peer := netip.MustParseAddrPort(text)
		return p.Admits(peer.Addr(), peer.Port())
	})
}

func TestRequests(t *testing.T) {
	p := compile(t, `egress: [hosts: [open.test]], http: [
		{hosts: [a.test], rules: [methods: [HEAD]]},
		{hosts: [a.test, open.test], rules: [{methods: [GET, HEAD], paths: [/v1/**]}], credential: {secretKeyRef: {name: s, key: k}}}]`)
	for request, want := range map[string]string{
		"https a.test GET /v1/x": "Bearer token", "https a.test HEAD /v1/x": "Bearer token", "https a.test HEAD /x": "",
		"https a.test POST /v1/x": "denied", "https a.test get /v1/x": "denied", "https a.test GET /v1/../x": "denied", "https b.test GET /v1/x": "denied",
		"http a.test GET /v1/x": "denied", "http open.test GET /v1/x": "",
		"https open.test GET /v1/x": "Bearer token", "https open.test POST /v1/x": "", "https open.test TRACE /v1/x": "denied",
	} {
		f := strings.Fields(request)
		upstream, ok := p.Request(Target{f[1], 443, f[0] == "https"}, capability.Method(f[2]), f[3])
		if got := map[bool]string{true: upstream.Value, false: "denied"}[ok]; got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func TestNoWideCIDROpensWhatIsGuarded(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		var cidrs []netip.Prefix
		for range 1 + random.IntN(8) {
			cidrs = append(cidrs, netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(random.Uint32())}), random.IntN(8)).Masked())
		}
		set := named(cidrs, single(node[:1]))
		expect(t, "wide CIDRs", "", inside+" 10.88.0.1 169.254.7.7 "+never, func(a string) bool { return set.Contains(netip.MustParseAddr(a)) })
	}
}

func TestRulesAreBounded(t *testing.T) {
	if _, err := tryCompile("egress: [" + strings.Repeat("{internet: true},", 100) + "]"); !errdefs.IsResourceExhausted(err) {
		t.Errorf("got %v", err)
	}
}
