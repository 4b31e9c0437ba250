package firewall

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

func TestNothingGetsOutBeforeSet(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		to := nt.At(a.siteA, 9)
		socket := f.Outside.ListenUDP(t, to)
		f.Zone.SendUDP(t, a.pod, to, "before")
		f.set(t, fmt.Sprintf("egress: [cidrs: [%q]]", a.siteA))
		f.Zone.SendUDP(t, a.pod, to, "after")
		assert.Equal(t, "the first datagram", nt.Receive(t, socket), "after")
	})
}

func TestWithoutGrantsAllIsDeniedAndLogged(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, "")
		f.Outside.ServeEcho(t, nt.At(a.node, 80))
		capture := f.Capture(t)
		f.Zone.IsRefused(t, nt.At(a.siteA, 80), nt.At(a.node, 80))
		f.Zone.SendUDP(t, a.pod, nt.At(a.siteA, 9), "datagram")
		f.awaitDenial(t, denial(Outbound, "tcp", a.pod, a.siteA, 80))
		f.awaitDenial(t, denial(Outbound, "tcp", a.pod, a.node, 80))
		f.awaitDenial(t, denial(Outbound, "udp", a.pod, a.siteA, 9))
		assert.Equal(t, "the packets that got out", capture.Count(t, a.pod), 0)
	})
}

func TestCIDRsAndPorts(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, fmt.Sprintf("egress: [{cidrs: [%q], ports: [80, 8000-8080]}]", a.siteA))
		capture := f.Capture(t)
		f.Zone.Reaches(t, nt.At(a.siteA, 80), a.pod)
		f.Zone.Reaches(t, nt.At(a.siteA, 8080), a.pod)
		f.Zone.IsRefused(t, nt.At(a.siteA, 443), nt.At(a.siteB, 80))
		assert.Equal(t, "the packets that reached the other site", capture.Count(t, a.siteB), 0)
		if capture.Count(t, a.siteA) == 0 {
			t.Error("the capture missed the packets for the granted site")
		}
	})
}

func TestProtocols(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		to := nt.At(a.siteA, 80)
		socket := f.Outside.ListenUDP(t, to)
		f.set(t, fmt.Sprintf("egress: [{cidrs: [%q], protocol: TCP}]", a.siteA))
		f.Zone.Reaches(t, to, a.pod)
		f.Zone.SendUDP(t, a.pod, to, "denied")
		f.awaitDenial(t, denial(Outbound, "udp", a.pod, a.siteA, 80))

		f.set(t, fmt.Sprintf("egress: [{cidrs: [%q], protocol: UDP}]", a.siteA))
		f.Zone.IsRefused(t, to)
		f.Zone.SendUDP(t, a.pod, to, "granted")
		assert.Equal(t, "the first datagram", nt.Receive(t, socket), "granted")
	})
}

// dialFrom connects from one of the outside's addresses.
func (f *fixture) dialFrom(t *testing.T, from, to string) error {
	dialer := net.Dialer{Timeout: nt.Patience, LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	return f.Outside.Do(func() error {
		conn, err := dialer.DialContext(t.Context(), "tcp", to)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func TestInbound(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		isRefused := func(from string, port int) {
			t.Helper()
			if err := f.dialFrom(t, from, nt.At(a.pod, port)); !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("connect from %s to port %d: got %v, want a refusal", from, port, err)
			}
			f.awaitDenial(t, denial(Inbound, "tcp", from, a.pod, port))
		}
		f.Zone.ServeEcho(t, nt.At(a.pod, 80), nt.At(a.pod, 81))
		f.set(t, "")
		f.Outside.Reaches(t, nt.At(a.pod, 80), a.node) // The node needs no grant.
		isRefused(a.siteA, 80)

		f.set(t, fmt.Sprintf("ingress: [{cidrs: [%q], ports: [80]}]", a.siteA))
		assert.Check(t, f.dialFrom(t, a.siteA, nt.At(a.pod, 80)))
		isRefused(a.siteA, 81)
		isRefused(a.siteB, 80)
		f.Zone.IsRefused(t, nt.At(a.siteA, 80))
	})
}

func TestAllDNSGoesToTheShim(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, fmt.Sprintf("egress: [cidrs: [%q]]", a.siteA))
		for _, server := range []string{nt.At(a.siteA, 53), nt.At(a.siteB, 53)} {
			f.Zone.Reaches(t, server, "dns/"+server)
			f.Zone.SendUDP(t, a.pod, server, "query")
			assert.Equal(t, "the datagram", nt.Receive(t, f.queries[a.pod]), "query")
		}
	})
}

func TestWhichConnectionsGoToTheProxy(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		const spec = "egress: [{cidrs: [%q]}, {hosts: [a.test], ports: [80]}], http: [hosts: [api.test]]"
		f.set(t, fmt.Sprintf(spec, a.siteA))
		// A CIDR needs no name, but the proxy reads every connection to a port that has HTTP rules.
		f.Zone.Reaches(t, nt.At(a.siteA, 80), a.pod)
		for _, address := range []string{nt.At(a.siteB, 80), nt.At(a.siteA, 443), nt.At(a.siteB, 443)} {
			f.Zone.Reaches(t, address, "proxy/"+address)
		}
		f.Zone.IsRefused(t, nt.At(a.siteB, 8080))
	})
}

func TestOnlyDivertedPacketsReachTheShim(t *testing.T) {
	f := newFixture(t)
	f.set(t, "egress: [hosts: [a.test]]")
	shim := policy.Local4.String()
	f.Zone.IsRefused(t, nt.At(shim, proxyPort))

	f.Outside.IP(t, "route add "+shim+" dev eth0 via "+nt.Pod4)
	f.Outside.IsRefused(t, nt.At(nt.Pod4, 80)) // This finds the pod's MAC, so the next packet does not wait.
	f.Outside.SendUDP(t, nt.Gateway4, nt.At(shim, resolverPort), "from a neighbour")
	f.Zone.SendUDP(t, nt.Pod4, nt.At(nt.SiteA4, 53), "from the zone")
	assert.Equal(t, "the first query", nt.Receive(t, f.queries[nt.Pod4]), "from the zone")
}

func TestAnotherSourceAddressIsDenied(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, fmt.Sprintf("egress: [cidrs: [%q]]", a.siteA))
		capture := f.Capture(t)
		f.Zone.IP(t, "address add "+a.neighbour+" dev eth0")
		f.Zone.SendUDP(t, a.neighbour, nt.At(a.siteA, 9), "datagram")
		f.awaitDenial(t, denial(Forged, "udp", a.neighbour, a.siteA, 9))
		assert.Equal(t, "the packets that got out", capture.Count(t, a.neighbour), 0)
	})
}

func TestSetJudgesOpenConnectionsAgain(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, fmt.Sprintf("egress: [{cidrs: [%q]}, {cidrs: [%q]}]", a.siteA, a.siteB))
		kept := f.Zone.Reaches(t, nt.At(a.siteA, 80), a.pod)
		revoked := f.Zone.Reaches(t, nt.At(a.siteB, 80), a.pod)
		f.set(t, fmt.Sprintf("egress: [cidrs: [%q]]", a.siteA))
		capture := f.Capture(t)

		assert.Must(io.WriteString(kept, "kept\n"))(t)
		assert.Equal(t, "the echo", nt.ReadLine(t, kept), "kept")
		// A delayed acknowledgement may have drawn the reset already.
		_, err := io.WriteString(revoked, "revoked\n")
		if err == nil {
			_, err = revoked.Read(make([]byte, 1))
		}
		if !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the revoked connection gives %v, want a reset", err)
		}
		assert.Equal(t, "the packets that got out with its data", capture.Count(t, "revoked"), 0)
	})
}

func TestEveryDenialIsLoggedOrCounted(t *testing.T) {
	const sent = 20 * logRate
	f := newFixture(t)
	f.set(t, "")
	socket := f.Zone.ListenUDP(t, nt.At(nt.Pod4, 0))
	for range sent {
		assert.Must(socket.WriteTo(nil, &net.UDPAddr{IP: net.ParseIP(nt.SiteA4), Port: 9}))(t)
	}
	err := poll.Until(t.Context(), nt.Patience, "all denials", func() (bool, error) {
		return len(f.logged())+int(f.firewall.Unlogged()) == sent, nil
	})
	if err != nil {
		t.Fatalf("%v: %d are logged and %d counted, of %d", err, len(f.logged()), f.firewall.Unlogged(), sent)
	}
}

func TestTheLargestPolicyFits(t *testing.T) {
	f := newFixture(t)
	rules := compile(t, "egress: [cidrs: ["+nt.SiteA4+"]]")
	// A route for each address and port takes the most chains and rules.
	peers := rules.Out[0].Peers
	rules.Out = nil
	for i := range policy.MaxRules / 2 {
		ports := policy.Ports{capability.Port(uint16(8080 - i))}
		rules.Out = append(rules.Out, policy.Route{Peers: peers, Ports: ports})
	}
	slices.Reverse(rules.Out)
	assert.Check(t, f.firewall.Set(rules))
	f.Zone.Reaches(t, nt.At(nt.SiteA4, 8080), nt.Pod4)
	f.Zone.IsRefused(t, nt.At(nt.SiteA4, 80))
	f.set(t, "")
	f.Zone.IsRefused(t, nt.At(nt.SiteA4, 8080))
}

// The kernel closes the netlink socket of a shim that is killed.
func TestAZoneWithoutItsShimIsCutOff(t *testing.T) {
	forEachFamily(t, func(t *testing.T, f *fixture, a addresses) {
		f.set(t, fmt.Sprintf("egress: [cidrs: [%q]]", a.siteA))
		open := f.Zone.Reaches(t, nt.At(a.siteA, 80), a.pod)
		assert.Check(t, f.firewall.conn.CloseLasting())
		assert.Check(t, poll.Until(t.Context(), nt.Patience, "the filter to be removed", func() (bool, error) {
			return !slices.Contains(f.Pod.State(t), "nftables table edera-filter"), nil
		}))

		capture := f.Capture(t)
		assert.Must(io.WriteString(open, "orphan"))(t)
		f.Zone.SendUDP(t, a.pod, nt.At(a.siteA, 9), "orphan")
		assert.Equal(t, "the packets that got out", capture.Count(t, "orphan"), 0)
	})
}

func TestCloseRemovesBothTables(t *testing.T) {
	pod := nt.New(t)
	before := pod.State(t)
	var f *Firewall
	assert.Check(t, pod.Do(func() (err error) {
		f, err = New(Link{})
		return err
	}))
	assert.Check(t, f.Set(&policy.Policy{}))
	assert.Equal(t, "the number of tables", strings.Count(fmt.Sprint(pod.State(t)), "nftables table"), 2)
	assert.Check(t, pod.Do(f.Close))
	pod.CheckState(t, before)
	if err := f.Set(&policy.Policy{}); !errors.Is(err, errClosed) {
		t.Errorf("Set after Close: got %v, want %v", err, errClosed)
	}
}
