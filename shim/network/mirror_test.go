package network_test

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/network/networktest"
)

func TestOpenNamespaceMirrorsTheUplink(t *testing.T) {
	p := networktest.NewPodNetwork(t)
	p.Pod.IP(t,
		"route add 198.51.100.0/24 via 10.99.0.9 src 10.99.0.2 metric 7 mtu 1300",
		"route add blackhole 192.0.2.0/24",
		"link add tunl1 type bridge") // An interface that is down does not count.
	opened := p.Open(t)
	assert.Equal(t, "the MTU", opened.Guest.GetMtu(), 1400)
	assert.Equal(t, "the pod's addresses", fmt.Sprint(opened.Addresses), "[10.99.0.2 fd99::2]")
	assert.Equal(t, "the zone's addresses", fmt.Sprint(opened.Guest.GetAddresses()), "[10.99.0.2/24 fd99::2/64]")
	var routes []string
	for _, r := range opened.Guest.GetRoutes() {
		routes = append(routes, fmt.Sprintf("%s via %q src %q metric %d mtu %d",
			r.GetDestination(), r.GetGateway(), r.GetSource(), r.GetMetric(), r.GetMtu()))
	}
	slices.Sort(routes)
	assert.Equal(t, "the routes", strings.Join(routes, "\n"), strings.Join([]string{
		`0.0.0.0/0 via "10.99.0.1" src "" metric 0 mtu 0`,
		`10.99.0.0/24 via "" src "10.99.0.2" metric 0 mtu 0`,
		`198.51.100.0/24 via "10.99.0.9" src "10.99.0.2" metric 7 mtu 1300`,
		`::/0 via "fd99::1" src "" metric 1024 mtu 0`,
		`fd99::/64 via "" src "" metric 256 mtu 0`,
	}, "\n"))
}

func TestLoopbackAloneGivesTheZoneNoNetwork(t *testing.T) {
	opened := assert.Must(network.OpenNamespace(networktest.New(t).Path()))(t)
	if opened.Guest != nil || opened.Addresses != nil {
		t.Errorf("got the network %v and the addresses %v, want neither", opened.Guest, opened.Addresses)
	}
	assert.Check(t, opened.Close())
}

func checkUnsupported(t *testing.T, path, want string) {
	t.Helper()
	_, err := network.OpenNamespace(path)
	if !errdefs.IsInvalidArgument(err) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an invalid argument with %q", err, want)
	}
}

func TestOpenNamespaceRefusesWhatAZoneCannotMirror(t *testing.T) {
	for want, command := range map[string]string{
		"without an IP address, as net1 is": "link add net1 up type bridge",
		"address 10.99.0.2 twice":           "link add net1 up type bridge\naddress add 10.99.0.2/32 dev net1",
		"policy routing, as in rule 50":     "rule add priority 50 from 10.99.0.2 table 7",
		"multipath route to 192.0.2.0/24":   "route add 192.0.2.0/24 nexthop via 10.99.0.1 nexthop via 10.99.0.9",
	} {
		t.Run(want, func(t *testing.T) {
			p := networktest.NewPodNetwork(t)
			p.Pod.IP(t, command)
			checkUnsupported(t, p.Pod.Path(), want)
		})
	}
}

func TestOpenNamespaceRefusesTheHostsNetwork(t *testing.T) {
	checkUnsupported(t, networktest.Node(t).Path(), "host's network")
}

func TestOpenNamespaceReportsAMissingPath(t *testing.T) {
	if _, err := network.OpenNamespace(t.TempDir() + "/absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want that it does not exist", err)
	}
}

func TestNodeAddressesLeaveOutThoseOfOthers(t *testing.T) {
	node := networktest.Node(t)
	node.IP(t,
		"link add uplink up type bridge",
		"address add 192.0.2.1/24 dev uplink",
		"address add 2001:db8:1::1/64 dev uplink nodad",
		"address add fe80::1/64 dev uplink nodad",
		"link add kube-ipvs0 type bridge",
		"address add 10.96.0.10/32 dev kube-ipvs0")
	defer node.IP(t, "link delete uplink", "link delete kube-ipvs0")
	addresses := assert.Must(network.NodeAddresses())(t)
	assert.Equal(t, "the node's addresses", fmt.Sprint(addresses), "[192.0.2.1 2001:db8:1::1]")
}
