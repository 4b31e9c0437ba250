package pod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/poll"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	podNIC = "eth0"
	// deviceTimeout bounds the wait for a device that the host has attached.
	deviceTimeout = time.Minute
)

// findNIC returns an interface by its index on the Xen bus. Its name depends on
// the order of probing.
func findNIC(ctx context.Context, index int) (netlink.Link, error) {
	var entries []os.DirEntry
	err := poll.Until(ctx, deviceTimeout, fmt.Sprintf("network interface %d", index), func() (bool, error) {
		entries, _ = os.ReadDir(fmt.Sprintf("/sys/bus/xen/devices/vif-%d/net", index))
		return len(entries) > 0, nil
	})
	if err != nil {
		return nil, err
	}
	return netlink.LinkByName(entries[0].Name())
}

// ListenForHost brings up the control link, with the agent's listener on it. The
// link stays in edera-init's own network namespace, where no container is.
func ListenForHost(ctx context.Context) (_ net.Listener, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("bring up the control link: %w", err)
		}
	}()
	link, err := findNIC(ctx, agent.ControlNIC)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(netlink.LinkSetARPOff(link), addAddress(link, agent.GuestAddress.String(), 0)); err != nil {
		return nil, err
	}
	// The host decides when a connection is over, however long the zone sleeps.
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp4", agent.Endpoint.String())
	if err != nil {
		return nil, err
	}
	// Last, since the shim's SYN is already waiting in the ring. Were it dropped,
	// the next would come up to a second later.
	return listener, netlink.LinkSetUp(link)
}

// adoptNIC moves the pod's interface into the pod's namespace.
func adoptNIC(ctx context.Context) error {
	link, err := findNIC(ctx, agent.PodNIC)
	if err != nil {
		return err
	}
	ns, err := os.Open(namespacePath("net"))
	if err != nil {
		return err
	}
	defer ns.Close()
	if err := netlink.LinkSetNsFd(link, int(ns.Fd())); err != nil {
		return fmt.Errorf("move %s into the pod: %w", link.Attrs().Name, err)
	}
	return inside(func() error {
		moved, err := netlink.LinkByName(link.Attrs().Name)
		if err != nil {
			return err
		}
		return netlink.LinkSetName(moved, podNIC)
	})
}

// configureNetwork runs in the pod's namespace.
func configureNetwork(network *agent.Network) error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil || network == nil {
		return err
	}
	link, err := netlink.LinkByName(podNIC)
	if err != nil {
		return err
	}
	return configure(link, network)
}

func configure(link netlink.Link, network *agent.Network) error {
	err := netlink.LinkSetARPOff(link) // See agent.MAC.
	if mtu := int(network.GetMtu()); mtu > 0 {
		err = errors.Join(err, netlink.LinkSetMTU(link, mtu))
	}
	if err := errors.Join(err, netlink.LinkSetUp(link)); err != nil {
		return fmt.Errorf("set up %s: %w", link.Attrs().Name, err)
	}
	// The pod's routes are listed in full, and may leave its own prefix out.
	var flags int
	if len(network.GetRoutes()) > 0 {
		flags = unix.IFA_F_NOPREFIXROUTE
	}
	for _, text := range network.GetAddresses() {
		if err := addAddress(link, text, flags); err != nil {
			return err
		}
	}
	for _, r := range network.GetRoutes() {
		if err := addRoute(link, r); err != nil {
			return fmt.Errorf("add the route to %s: %w", r.GetDestination(), err)
		}
	}
	return nil
}

func addAddress(link netlink.Link, text string, flags int) error {
	address, err := netlink.ParseAddr(text)
	if err == nil {
		address.Flags = unix.IFA_F_NODAD | flags
		err = netlink.AddrAdd(link, address)
	}
	if err != nil {
		return fmt.Errorf("add address %s: %w", text, err)
	}
	return nil
}

func addRoute(link netlink.Link, r *agent.Route) error {
	_, destination, err := net.ParseCIDR(r.GetDestination())
	if err != nil {
		return err
	}
	route := &netlink.Route{
		LinkIndex: link.Attrs().Index,
		Dst:       destination,
		Gw:        net.ParseIP(r.GetGateway()),
		Src:       net.ParseIP(r.GetSource()),
		Priority:  int(r.GetMetric()),
		MTU:       int(r.GetMtu()),
	}
	if route.Gw == nil {
		route.Scope = netlink.SCOPE_LINK
	} else {
		route.SetFlag(netlink.FLAG_ONLINK)
	}
	return netlink.RouteReplace(route)
}
