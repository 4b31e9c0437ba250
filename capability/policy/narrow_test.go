package policy

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/edera-shim/edera/capability"
)

func narrowed(t *testing.T, spec, destination string) (p *Policy, covers bool) {
	t.Helper()
	file, err := capability.Parse([]byte("{apiVersion: "+capability.APIVersion+", kind: Capability, metadata: {name: c}, spec: {"+spec+"}}"), "default")
	if err != nil {
		t.Fatal(err)
	}
	grant, err := capability.ParseGrant("c@" + destination)
	if err == nil {
		p, err = Compile(&capability.Namespace{Capabilities: map[string]capability.Spec{"c": file.Capabilities[0].Spec}}, []string{grant.String()}, node)
	}
	if err != nil {
		t.Fatal(err)
	}
	return p, Covers(file.Capabilities[0].Spec, grant)
}

func TestCovers(t *testing.T) {
	for spec, lists := range map[string][2]string{
		"egress: [{internet: true}]":                            {"a.test *.a.test * 203.0.113.0/24 0.0.0.0/0", "10.0.0.1 169.254.7.7 127.0.0.1"},
		"egress: [{hosts: ['*.a.test'], cidrs: [10.1.0.0/16]}]": {"x.a.test *.a.test *.x.a.test 10.1.2.3", "a.test *.test xa.test * 10.0.0.0/8"},
		"http: [{hosts: [a.test]}]":                             {"a.test A.test.", "*.a.test 203.0.113.1"},
	} {
		expect(t, spec, lists[0], lists[1], func(destination string) bool {
			_, covers := narrowed(t, spec, destination)
			return covers
		})
	}
}

// A narrowed grant allows only what the whole capability allows, and only at its own destination.
func TestNarrowingNeverWidens(t *testing.T) {
	specs := []string{
		"egress: [{internet: true}]", "egress: [{internet: true, protocol: UDP}]", "egress: [{cidrs: [0.0.0.0/0], ports: [443]}]",
		"egress: [{hosts: ['*']}]", "egress: [{hosts: ['*.a.test'], cidrs: [10.0.0.0/8]}]", "http: [{hosts: ['*'], rules: [{methods: [GET]}]}]",
	}
	hosts := strings.Fields("a.test x.a.test b.test")
	addresses := strings.Fields("10.88.0.1 10.1.2.3 169.254.7.7 203.0.113.9 198.51.100.1")
	destinations := append(append(strings.Fields("* *.a.test *.test 10.0.0.0/8 0.0.0.0/0"), hosts...), addresses...)
	random, allowed := rand.New(rand.NewPCG(6, 1)), 0
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	for range 2000 {
		spec, destination, name, to := pick(specs), pick(destinations), pick(hosts), https(pick(addresses))
		part, _ := narrowed(t, spec, destination)
		grant, _ := capability.ParseGrant("c@" + destination)
		decide := func(p *Policy) (routes, requests bool) {
			_, ok := p.Request(Target{Name: name, Port: 443, TLS: true}, "GET", "/")
			return p.Routes(to), ok && p.Reaches(name, netip.AddrPortFrom(to.Addr(), 443))
		}
		routes, requests := decide(part)
		wholeRoutes, wholeRequests := decide(compile(t, spec))
		if routes && (!wholeRoutes || !grant.CIDR.Contains(to.Addr())) || requests && (!wholeRequests || !grant.Host.Matches(name)) {
			t.Fatalf("{%s} at %s allows %s at %v", spec, destination, name, to)
		} else if routes || requests {
			allowed++
		}
	}
	if allowed < 100 {
		t.Errorf("only %d cases were allowed", allowed)
	}
}
