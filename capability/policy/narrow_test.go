package policy

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/edera-shim/edera/capability"
)

func narrowed(t *testing.T, spec, destination string) (p *Policy, covers bool) {
	t.Helper()
	text := "{apiVersion: " + capability.APIVersion + ", kind: Capability, metadata: {name: c}, spec: {" + spec + "}}"
	file, err := capability.Parse([]byte(text), "default")
	if err != nil {
		t.Fatal(err)
	}
	grant, err := capability.ParseGrant("c@" + destination)
	if err == nil {
		namespace := &capability.Namespace{Capabilities: map[string]capability.Spec{"c": file.Capabilities[0].Spec}}
		p, err = Compile(namespace, []string{grant.String()}, node)
	}
	if err != nil {
		t.Fatal(err)
	}
	return p, Covers(file.Capabilities[0].Spec, grant)
}

func TestCovers(t *testing.T) {
	for spec, lists := range map[string][2]string{
		"egress: [{internet: true}]": {
			"a.test *.a.test * 203.0.113.0/24 0.0.0.0/0", "10.0.0.1 169.254.7.7 127.0.0.1",
		},
		"egress: [{hosts: ['*.a.test'], cidrs: [10.1.0.0/16]}]": {
			"x.a.test *.a.test *.x.a.test 10.1.2.3", "a.test *.test xa.test * 10.0.0.0/8",
		},
		"http: [{hosts: [a.test]}]": {"a.test A.test.", "*.a.test 203.0.113.1"},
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
		"egress: [{internet: true}]",
		"egress: [{internet: true, protocol: UDP}]",
		"egress: [{cidrs: [0.0.0.0/0], ports: [443]}]",
		"egress: [{hosts: ['*']}]",
		"egress: [{hosts: ['*.a.test'], cidrs: [10.0.0.0/8]}]",
		"http: [{hosts: ['*'], rules: [{methods: [GET]}]}]",
	}
	hosts := strings.Fields("a.test x.a.test b.test")
	addresses := strings.Fields("10.88.0.1 10.1.2.3 169.254.7.7 203.0.113.9 198.51.100.1")
	destinations := slices.Concat(strings.Fields("* *.a.test *.test 10.0.0.0/8 0.0.0.0/0"), hosts, addresses)
	requests := func(p *Policy, name string, to netip.AddrPort) bool {
		_, ok := p.Request(Target{Name: name, Port: 443, TLS: true}, "GET", "/")
		return ok && p.Reaches(name, to)
	}
	allowed := 0
	for _, spec := range specs {
		whole := compile(t, spec)
		for _, destination := range destinations {
			part, _ := narrowed(t, spec, destination)
			grant, _ := capability.ParseGrant("c@" + destination)
			for _, address := range addresses {
				to := https(address)
				if part.Routes(to) && (!whole.Routes(to) || !grant.CIDR.Contains(to.Addr())) {
					t.Fatalf("{%s} at %s routes to %v", spec, destination, to)
				}
				for _, name := range hosts {
					if requests(part, name, to) && (!requests(whole, name, to) || !grant.Host.Matches(name)) {
						t.Fatalf("{%s} at %s allows %s at %v", spec, destination, name, to)
					}
					if part.Routes(to) || requests(part, name, to) {
						allowed++
					}
				}
			}
		}
	}
	if allowed < 60 {
		t.Errorf("only %d cases were allowed", allowed)
	}
}
