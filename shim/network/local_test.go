package network_test

import (
	"net"
	"net/netip"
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
