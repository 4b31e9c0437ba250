package network_test

import (
	"fmt"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/network"
	nt "github.com/edera-shim/edera/shim/network/networktest"
)

func TestZoneUsesEachUplinkWithItsAddress(t *testing.T) {
	p := nt.NewPodNetwork(t)
	second := p.AddUplink(t)
	before := p.Pod.State(t)
	opened := assert.Must(network.OpenNamespace(p.Pod.Path()))(t)
	assert.Equal(t, "the addresses", fmt.Sprint(opened.Addresses), "[10.99.0.2 fd99::2 10.98.0.2 fd98::2]")
	p.Connect(t, opened)

	for _, c := range []struct {
		peer               *nt.Namespace
		pod, gateway, site string
	}{
		{p.Outside, nt.Pod4, nt.Gateway4, nt.SiteA4},
		{p.Outside, nt.Pod6, nt.Gateway6, nt.SiteA6},
		{second, nt.SecondPod4, nt.SecondGateway4, nt.SecondSite4},
		{second, nt.SecondPod6, nt.SecondGateway6, nt.SecondSite6},
	} {
		p.Zone.ServeEcho(t, nt.At(c.pod, 80))
		c.peer.ServeEcho(t, nt.At(c.gateway, 80), nt.At(c.site, 80))
		c.peer.Reaches(t, nt.At(c.pod, 80), c.gateway)
		p.Zone.Reaches(t, nt.At(c.gateway, 80), c.pod)
		p.Zone.Reaches(t, nt.At(c.site, 80), c.pod)
	}
	assert.Equal(t, "the zone's MTU", opened.Guest.GetMtu(), 9000)
	assert.Contains(t, "the route through eth0", p.Zone.IP(t, "route get "+nt.SiteA4), "mtu 1400")

	p.DestroyZone(t)
	assert.Check(t, opened.Close())
	p.Pod.CheckState(t, before)
}

// On an IPv6 cluster, EKS gives a pod a second interface with a link-local address, for reaching IPv4.
func TestUplinkForEachFamily(t *testing.T) {
	p := nt.NewPodNetwork(t)
	p.Outside.IP(t,
		"link add host4 up type veth peer name v4if0 netns "+p.Pod.Path(),
		"address add 169.254.172.1/32 dev host4",
		"route add 169.254.172.2 dev host4")
	p.Pod.IP(t,
		"address delete "+nt.Pod4+"/24 dev eth0",
		"link set v4if0 up",
		"address add 169.254.172.2/22 dev v4if0 noprefixroute",
		"route add 169.254.172.1 dev v4if0 scope link src 169.254.172.2",
		"route add default via 169.254.172.1")
	p.Pod.AwaitCarrier(t, "v4if0")
	p.Outside.AwaitCarrier(t, "host4")
	p.Connect(t, p.Open(t))
	p.Outside.ServeEcho(t, nt.At(nt.SiteA4, 80), nt.At(nt.SiteA6, 80))
	p.Zone.Reaches(t, nt.At(nt.SiteA4, 80), "169.254.172.2")
	p.Zone.Reaches(t, nt.At(nt.SiteA6, 80), nt.Pod6)
}

func TestSecondUplinkCarriesOnlyThePodsOwnPackets(t *testing.T) {
	p := nt.NewPodNetwork(t)
	second := p.AddUplink(t)
	p.Connect(t, p.Open(t))
	for _, c := range []struct{ own, other, site, first, gateway string }{
		{nt.SecondPod4, "10.98.0.200", nt.SecondSite4, nt.Pod4, nt.Gateway4},
		{nt.SecondPod6, "fd98::200", nt.SecondSite6, nt.Pod6, nt.Gateway6},
	} {
		to := nt.At(c.site, 9)
		socket := second.ListenUDP(t, to)
		p.Zone.IP(t, "address add "+c.other+" dev eth0")
		p.Zone.SendUDP(t, c.other, to, "from another address")
		// A neighbour on the first network uses the pod as its gateway to the second.
		p.Outside.IP(t, "route add "+c.site+" via "+c.first)
		p.Outside.SendUDP(t, c.gateway, to, "from the other network")
		// The neighbour's datagram has been handled once a later connection of its own is answered.
		p.Zone.ServeEcho(t, nt.At(c.first, 80))
		p.Outside.Reaches(t, nt.At(c.first, 80), c.gateway)
		p.Zone.SendUDP(t, c.own, to, "from its own address")
		assert.Equal(t, "the first datagram at "+to, nt.Receive(t, socket), "from its own address")
	}
}
