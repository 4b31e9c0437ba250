// Package network connects a zone's two interfaces in dom0. The control link
// leads only to the zone's shim, and the other leads to the pod's network namespace.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/poll"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// dialTimeout is short because a booting zone drops packets, and TCP would
// wait ever longer between its own attempts.
const dialTimeout = time.Second

// linkTimeout bounds the wait for an interface of a domain that has just been created.
const linkTimeout = 30 * time.Second

// carrierTimeout bounds one wait for a zone to connect its end of the link.
const carrierTimeout = 10 * time.Second

// forwardTimeout bounds the wait for a zone to take a forwarded connection.
const forwardTimeout = 2 * time.Minute

// Control is the link between a shim and its agent. Its namespace has nothing
// else in it, so the zone can reach only its shim through it.
type Control struct {
	ns  *os.File
	nic string
}

// NewControl moves an interface from dom0's first namespace into a new one, as a control link.
func NewControl(ctx context.Context, nic string) (*Control, error) {
	ns, err := nsenter.NewNetwork()
	if err != nil {
		return nil, err
	}
	err = adopt(ctx, nic, ns, func(link netlink.Link) error {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(agent.HostAddress)}); err != nil {
			return err
		}
		return netlink.LinkSetUp(link)
	})
	if err != nil {
		ns.Close()
		return nil, err
	}
	return &Control{ns: ns, nic: nic}, nil
}

// Dial makes one attempt to connect to the agent.
func (c *Control) Dial(ctx context.Context) (net.Conn, error) {
	// A SYN is lost until the zone has connected its end, and the next would come a second later.
	waiting, cancel := context.WithTimeout(ctx, carrierTimeout)
	defer cancel()
	if err := nsenter.Do(func() error { return awaitCarrier(waiting, c.nic) }, c.ns); err != nil {
		return nil, err
	}
	return c.dial(ctx, agent.Endpoint, dialTimeout)
}

func (c *Control) dial(ctx context.Context, to netip.AddrPort, timeout time.Duration) (conn net.Conn, err error) {
	// Keep-alives find a connection that the zone has forgotten.
	dialer := net.Dialer{Timeout: timeout, KeepAlive: 15 * time.Second}
	err = nsenter.Do(func() error {
		conn, err = dialer.DialContext(ctx, "tcp4", to.String())
		return err
	}, c.ns)
	return conn, err
}

// Listen lets the zone connect to an address on the link.
func (c *Control) Listen(ctx context.Context, address netip.AddrPort) (listener net.Listener, err error) {
	err = nsenter.Do(func() error {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp4", address.String())
		return err
	}, c.ns)
	return listener, err
}

// Close releases the namespace.
func (c *Control) Close() error { return c.ns.Close() }

// adopt moves a zone's interface into ns and calls configure there, with the
// link still down. The interface keeps its name, which is unique on the node,
// because it returns to the first namespace if ns goes away before the domain does.
func adopt(ctx context.Context, nic string, ns *os.File, configure func(netlink.Link) error) error {
	link, err := awaitLink(ctx, nic)
	if err == nil {
		err = netlink.LinkSetNsFd(link, int(ns.Fd()))
	}
	if err == nil {
		err = nsenter.Do(func() error { return prepareLink(nic, configure) }, ns)
	}
	if err != nil {
		return fmt.Errorf("connect %s: %w", nic, err)
	}
	return nil
}

// awaitLink waits for an interface. netback says that it is ready before it has made that.
func awaitLink(ctx context.Context, nic string) (link netlink.Link, err error) {
	err = poll.Until(ctx, linkTimeout, "netback", func() (_ bool, err error) {
		link, err = netlink.LinkByName(nic)
		if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
			return false, nil
		}
		return true, err
	})
	return link, err
}

// prepareLink applies the settings that both of a zone's links have, and then calls configure.
func prepareLink(nic string, configure func(netlink.Link) error) error {
	link, err := netlink.LinkByName(nic)
	if err != nil {
		return err
	}
	if err := netlink.LinkSetHardwareAddr(link, agent.MAC); err != nil {
		return err
	}
	if err := netlink.LinkSetARPOff(link); err != nil {
		return err
	}
	// The host gets no IPv6 link-local address on the link. A kernel without IPv6 lacks the setting.
	if err := sysctl("ipv6/conf/"+nic+"/addr_gen_mode", "1"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return configure(link)
}

const sysctlDir = "/proc/sys/net/"

// sysctl changes a setting of the calling thread's network namespace.
func sysctl(path, value string) error { return os.WriteFile(sysctlDir+path, []byte(value), 0) }
