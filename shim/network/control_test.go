package network_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/network/networktest"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// A controlLink is a control link, and the namespace that stands for its zone.
type controlLink struct {
	*network.Control
	zone *networktest.Namespace
	nic  string
}

// newControlLink leaves the zone's end down, as it is while the zone boots.
func newControlLink(t *testing.T) controlLink {
	zone := networktest.New(t)
	nic := zone.AddVif(t, "control")
	zone.IP(t, fmt.Sprintf("address add %v dev control", agent.GuestAddress))
	control := assert.Must(network.NewControl(t.Context(), nic))(t)
	t.Cleanup(func() { assert.Check(t, control.Close()) })
	return controlLink{control, zone, nic}
}

// boot brings up the zone's end, with an agent that answers with its name.
func (c controlLink) boot(t *testing.T, name string) {
	networktest.Serve(t, c.zone.Listen(t, agent.Endpoint.String()), func(conn net.Conn) { fmt.Fprintln(conn, name) })
	c.zone.IP(t, "link set control up")
	c.zone.AwaitCarrier(t, "control")
}

func (c controlLink) agentName(t *testing.T) string {
	conn := assert.Must(c.Dial(t.Context()))(t)
	defer conn.Close()
	return networktest.ReadLine(t, conn)
}

func TestDialWaitsForTheCarrier(t *testing.T) {
	link := newControlLink(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := link.Dial(ctx)
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), link.nic+" has no carrier") {
		t.Fatalf("got %v, want an error that names the missing carrier", err)
	}
	link.boot(t, "agent")
	assert.Equal(t, "the agent", link.agentName(t), "agent")
}

// Every control link has the same two addresses.
func TestEachShimReachesItsOwnZone(t *testing.T) {
	links := map[string]controlLink{"first": newControlLink(t), "second": newControlLink(t)}
	for name, link := range links {
		link.boot(t, name)
		listener := assert.Must(link.Listen(t.Context(), agent.ShareEndpoint))(t)
		networktest.Serve(t, listener, func(conn net.Conn) { fmt.Fprintln(conn, name) })
	}
	for name, link := range links {
		assert.Equal(t, "the agent", link.agentName(t), name)
		link.zone.Reaches(t, agent.ShareEndpoint.String(), name)
	}
}

func TestControlLinkIsApartFromTheNode(t *testing.T) {
	node, link := networktest.Node(t), newControlLink(t)
	link.boot(t, "agent")
	assert.Equal(t, "the agent", link.agentName(t), "agent")

	node.ServeEcho(t, "0.0.0.0:2000")
	link.zone.IsRefused(t, networktest.At(agent.HostAddress.Addr().String(), 2000))
	if _, err := node.Dial(t.Context(), "tcp", agent.Endpoint.String()); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("the node dialled the agent: got %v, want no route", err)
	}
	if _, err := net.InterfaceByName(link.nic); err == nil {
		t.Errorf("%s is still in the node's namespace", link.nic)
	}
}

func TestNewControlNamesAMissingInterface(t *testing.T) {
	hosttest.Require(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := network.NewControl(ctx, "vif0.9"); err == nil || !strings.Contains(err.Error(), "vif0.9") {
		t.Errorf("got %v, want an error that names the interface", err)
	}
}

// newForwarder boots a zone whose forwarder answers with the port that was asked for, and then echoes.
func newForwarder(t *testing.T) controlLink {
	link := newControlLink(t)
	networktest.Serve(t, link.zone.Listen(t, agent.ForwardEndpoint.String()), func(conn net.Conn) {
		var port uint16
		if binary.Read(conn, binary.BigEndian, &port) == nil {
			fmt.Fprintln(conn, port)
			_, _ = io.Copy(conn, conn)
		}
	})
	link.boot(t, "agent")
	assert.Equal(t, "the agent", link.agentName(t), "agent")
	return link
}

func (c controlLink) destination(ctx context.Context, use func(context.Context, network.Forwarder) error) error {
	return use(ctx, c.Control)
}

// checkEcho also checks that the answer arrives after the client has closed its own direction.
func checkEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	assert.Must(io.WriteString(conn, "hello"))(t)
	assert.Check(t, conn.(*net.TCPConn).CloseWrite())
	assert.Equal(t, "the echo", string(assert.Must(io.ReadAll(conn))(t)), "hello")
}

func TestForwardTakesEveryLoopbackPort(t *testing.T) {
	p, link := networktest.NewPodNetwork(t), newForwarder(t)
	before := p.Pod.State(t)
	stop := assert.Must(p.Open(t).Forward(link.destination))(t)
	checkEcho(t, p.Pod.Reaches(t, "127.0.0.1:81", "81"))
	open := p.Pod.Reaches(t, "127.0.0.1:65535", "65535")
	p.Outside.IsRefused(t, networktest.At(networktest.Pod4, 81))

	assert.Check(t, stop())
	if _, err := open.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read from an open connection after stop: got %v, want a reset", err)
	}
	p.Pod.IsRefused(t, "127.0.0.1:81")
	p.Pod.CheckState(t, before)
}

func TestServePortsJoinsClientsToTheZone(t *testing.T) {
	node, link := networktest.Node(t), newForwarder(t)
	listener := node.Listen(t, "127.0.0.1:0")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var server sync.WaitGroup
	server.Go(func() { network.ServePorts(ctx, listener, link.destination) })

	conn := assert.Must(node.Dial(ctx, "tcp", listener.Addr().String()))(t)
	defer conn.Close()
	assert.Check(t, binary.Write(conn, binary.BigEndian, uint16(8080)))
	assert.Equal(t, "the port", networktest.ReadLine(t, conn), "8080")
	checkEcho(t, conn)

	cancel()
	server.Wait()
	node.IsRefused(t, listener.Addr().String())
}
