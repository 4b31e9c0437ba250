package network_test

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/network/networktest"
)

// The kernel finishes an IPv6 address a moment after it has accepted it, so this tries many times.
func TestAddLocalReturnsOnceTheAddressIsLocal(t *testing.T) {
	n := networktest.New(t)
	for _, text := range []string{"192.0.2.1", "fd99::200"} {
		for range 200 {
			var routes []netlink.Route
			assert.Check(t, n.Do(func() error {
				remove, err := network.AddLocal(t.Context(), netip.MustParseAddr(text))
				if err != nil {
					return err
				}
				if routes, err = netlink.RouteGet(net.ParseIP(text)); err != nil {
					return err
				}
				return remove()
			}))
			assert.Equal(t, "the type of the route to "+text, routes[0].Type, unix.RTN_LOCAL)
		}
	}
}

// The kernel interrupts a long list of addresses when one of them changes.
func TestNodeAddressesAreWholeWhilePodsComeAndGo(t *testing.T) {
	const count = 500
	commands := []string{"link add uplink type bridge", "link add kube-ipvs0 type bridge"}
	for i := range count {
		commands = append(commands, fmt.Sprintf("address add 10.1.%d.%d dev uplink", i/256, i%256))
	}
	node := networktest.Node(t)
	node.IP(t, commands...)
	defer node.IP(t, "link delete uplink", "link delete kube-ipvs0")
	services := assert.Must(netlink.LinkByName("kube-ipvs0"))(t)
	service := assert.Must(netlink.ParseAddr("10.96.0.10/32"))(t)

	for range 20 {
		var changes sync.WaitGroup
		changes.Go(func() {
			for range 10 {
				if err := netlink.AddrAdd(services, service); err != nil {
					t.Error(err)
				}
				if err := netlink.AddrDel(services, service); err != nil {
					t.Error(err)
				}
			}
		})
		addresses, err := network.NodeAddresses()
		changes.Wait()
		assert.Check(t, err)
		assert.Equal(t, "the number of addresses", len(addresses), count)
	}
}
