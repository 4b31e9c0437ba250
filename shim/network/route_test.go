package network_test

import (
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/network"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

// plugins has the commands that turn the pod's namespace into what each kind of CNI plugin makes.
var plugins = map[string][]string{
	"bridge": nil,
	// As with Calico, the pod has a single address, and its gateway is only a neighbour entry.
	"routed": {
		"address delete " + nt.Pod4 + "/24 dev eth0",
		"address add " + nt.Pod4 + "/32 dev eth0",
		"route add 169.254.1.1 dev eth0 scope link",
		"route add default via 169.254.1.1",
		"neighbour add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0",
		"link add tunl1 type bridge",
	},
}

func TestRouteHandsTheAddressesToTheZoneUntilClose(t *testing.T) {
	for name, commands := range plugins {
		t.Run(name, func(t *testing.T) {
			p := nt.NewPodNetwork(t)
			p.Pod.IP(t, commands...)
			before := p.Pod.State(t)
			opened := assert.Must(network.OpenNamespace(p.Pod.Path()))(t)
			p.Connect(t, opened)

			p.Zone.ServeEcho(t, nt.At(nt.Pod4, 80), nt.At(nt.Pod6, 80))
			p.Outside.ServeEcho(t, nt.At(nt.SiteA4, 80), nt.At(nt.SiteA6, 80))
			p.Outside.Reaches(t, nt.At(nt.Pod4, 80), nt.Gateway4)
			p.Outside.Reaches(t, nt.At(nt.Pod6, 80), nt.Gateway6)
			p.Zone.Reaches(t, nt.At(nt.SiteA4, 80), nt.Pod4)
			p.Zone.Reaches(t, nt.At(nt.SiteA6, 80), nt.Pod6)
			if link := p.Pod.IP(t, "link show "+p.NIC); !strings.Contains(link, "mtu 1400") {
				t.Errorf("the zone's link lacks the uplink's MTU: %s", link)
			}
			// CNI looks for the addresses when it checks or removes the pod.
			uplink := p.Pod.IP(t, "address show eth0")
			if !strings.Contains(uplink, nt.Pod4) || !strings.Contains(uplink, nt.Pod6) {
				t.Errorf("the uplink has lost an address: %s", uplink)
			}

			p.DestroyZone(t)
			assert.Check(t, opened.Close())
			p.Pod.CheckState(t, before)
			p.Pod.Reaches(t, nt.At(nt.SiteA4, 80), nt.Pod4)
			p.Pod.Reaches(t, nt.At(nt.SiteA6, 80), nt.Pod6)
		})
	}
}

// By default, Linux waits up to 0.8 seconds before it answers a neighbour on behalf of another host.
func TestRouteAnswersNeighboursWithoutDelay(t *testing.T) {
	p := nt.NewPodNetwork(t)
	p.Connect(t, p.Open(t))
	for _, setting := range []string{"ipv4/neigh/eth0/proxy_delay", "ipv6/neigh/eth0/proxy_delay"} {
		assert.Equal(t, setting, p.Pod.Setting(t, setting), "0")
	}
}

func TestRouteDropsOtherSourceAddresses(t *testing.T) {
	p := nt.NewPodNetwork(t)
	p.Connect(t, p.Open(t))
	for _, family := range []struct{ own, other, site string }{
		{nt.Pod4, "10.99.0.200", nt.SiteA4},
		{nt.Pod6, "fd99::200", nt.SiteA6},
	} {
		to := nt.At(family.site, 9)
		socket := p.Outside.ListenUDP(t, to)
		p.Zone.IP(t, "address add "+family.other+" dev eth0")
		p.Zone.SendUDP(t, family.other, to, "from another address")
		p.Zone.SendUDP(t, family.own, to, "from its own address")
		assert.Equal(t, "the first datagram at "+to, nt.Receive(t, socket), "from its own address")
	}
}

func TestCloseUndoesARouteThatFailedHalfway(t *testing.T) {
	p := nt.NewPodNetwork(t)
	before := p.Pod.State(t)
	opened := assert.Must(network.OpenNamespace(p.Pod.Path()))(t)
	// This rule is the last thing that Route adds for the IPv4 address.
	rule := "priority 100 from " + nt.Pod4 + " iif " + p.NIC + " table main"
	p.Pod.IP(t, "rule add "+rule)
	if _, err := opened.Attach(t.Context(), p.NIC, 0); err == nil || !strings.Contains(err.Error(), nt.Pod4) {
		t.Fatalf("got %v, want an error that names the address", err)
	}
	p.Pod.IP(t, "rule delete "+rule)
	p.DestroyZone(t)
	assert.Check(t, opened.Close())
	p.Pod.CheckState(t, before)
}

func TestAddressesGoToTheZoneThatWasActivatedLast(t *testing.T) {
	old := nt.NewPodNetwork(t)
	before := old.Pod.State(t)
	opened := assert.Must(network.OpenNamespace(old.Pod.Path()))(t)
	old.Connect(t, opened)
	next := old.WithAnotherZone(t)
	next.Connect(t, opened)
	old.Zone.ServeEcho(t, nt.At(nt.Pod4, 80), nt.At(nt.Pod6, 80))
	next.Zone.ServeEcho(t, nt.At(nt.Pod4, 81), nt.At(nt.Pod6, 81))
	reaches := func(port int) {
		old.Outside.Reaches(t, nt.At(nt.Pod4, port), nt.Gateway4)
		old.Outside.Reaches(t, nt.At(nt.Pod6, port), nt.Gateway6)
	}
	reaches(81)
	assert.Check(t, old.Link.Activate())
	reaches(80)
	assert.Check(t, next.Link.Activate())
	old.DestroyZone(t)
	reaches(81)

	next.DestroyZone(t)
	assert.Check(t, opened.Close())
	old.Pod.CheckState(t, before)
}
