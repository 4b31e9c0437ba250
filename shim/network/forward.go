package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/containerd/log"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

var (
	loopback     = net.IPv4(127, 0, 0, 1).To4()
	forwardTable = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: ownTables + "forward"}
)

// Forward passes TCP connections to 127.0.0.1 in the namespace on to the zone's
// loopback, until stop is called. That is where containerd dials for a
// port-forward, without asking the runtime.
func (p *Namespace) Forward(zone Destination) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var listener net.Listener
	err = nsenter.Do(func() error {
		config := net.ListenConfig{Control: transparent}
		if listener, err = config.Listen(ctx, "tcp4", loopback.String()+":0"); err != nil {
			return err
		}
		if err = divert(listener.Addr().(*net.TCPAddr).AddrPort().Port()); err != nil {
			listener.Close()
		}
		return err
	}, p.ns)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("set up port forwarding: %w", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		serveForwards(ctx, listener, func(ctx context.Context, client net.Conn) { forward(ctx, client, zone) })
	}()
	return func() error {
		cancel()
		<-done
		return nsenter.Do(func() error {
			var rules nftables.Conn
			rules.DelTable(forwardTable)
			return rules.Flush()
		}, p.ns)
	}, nil
}

func transparent(_, _ string, socket syscall.RawConn) (err error) {
	closed := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
	return errors.Join(closed, err)
}

// divert gives all TCP connections over loopback to one listener. Unlike NAT,
// this does not make the namespace track each of the zone's connections.
func divert(port uint16) error {
	var rules nftables.Conn
	chain := rules.AddChain(&nftables.Chain{
		Table: rules.AddTable(forwardTable), Name: "loopback",
		Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	rules.AddRule(&nftables.Rule{Table: forwardTable, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte("lo\x00")},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Immediate{Register: 1, Data: loopback},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.TProxy{Family: byte(forwardTable.Family), TableFamily: byte(forwardTable.Family), RegAddr: 1, RegPort: 2},
	}})
	return rules.Flush()
}

func forward(ctx context.Context, client net.Conn, zone Destination) {
	// The connection has kept the address that was dialled.
	port := client.LocalAddr().(*net.TCPAddr).AddrPort().Port()
	join(ctx, client, zone, binary.BigEndian.AppendUint16(nil, port))
}

// join connects a client to the zone's forwarder, and sends that a header first.
func join(ctx context.Context, client net.Conn, zone Destination, header []byte) {
	err := zone(ctx, func(ctx context.Context, forwarder Forwarder) error {
		conn, err := forwarder.DialForwarder(ctx)
		if err != nil {
			return err
		}
		if len(header) > 0 {
			_, _ = conn.Write(header) // A failure shows again in Join.
		}
		relay.Join(ctx, client, conn)
		return nil
	})
	if err != nil {
		relay.Reset(client)
	}
}

// A Destination calls use with the zone that a pod has at the moment, and with a context that ends with that zone.
type Destination func(ctx context.Context, use func(context.Context, Forwarder) error) error

// A Forwarder leads to the ports on a zone's loopback.
type Forwarder interface {
	// DialForwarder connects to agent.ForwardEndpoint, which expects a port first.
	DialForwarder(ctx context.Context) (net.Conn, error)
}

// DialForwarder implements Forwarder.
func (c *Control) DialForwarder(ctx context.Context) (net.Conn, error) {
	return c.dial(ctx, agent.ForwardEndpoint, forwardTimeout)
}

// ServePorts joins each connection to the zone's forwarder, until ctx ends. The
// client begins with the port, as agent.ForwardEndpoint describes.
func ServePorts(ctx context.Context, listener net.Listener, zone Destination) {
	serveForwards(ctx, listener, func(ctx context.Context, client net.Conn) { join(ctx, client, zone, nil) })
}

func serveForwards(ctx context.Context, listener net.Listener, handle func(context.Context, net.Conn)) {
	refused := func(net.Conn) {
		log.G(ctx).Warnf("refused to forward a connection, since the pod has %d open", agent.MaxForwards)
	}
	server := relay.Server{Limit: agent.MaxForwards, HalfClosed: agent.MaxHalfClosed, Handle: handle, Refused: refused}
	server.Serve(ctx, listener)
}
