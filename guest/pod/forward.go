package pod

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/relay"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
)

// Forwarder connects the host to ports on the pod's loopback, and the pod to
// the host's Workload API.
type Forwarder struct {
	mu sync.Mutex
	// epoch ends with Reset.
	epoch context.Context
	end   context.CancelFunc
}

// Forward starts serving agent.ForwardEndpoint, until ctx ends.
func Forward(ctx context.Context) (*Forwarder, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", agent.ForwardEndpoint.String())
	if err != nil {
		return nil, err
	}
	f := &Forwarder{}
	f.epoch, f.end = context.WithCancel(context.Background())
	server := relay.Server{Limit: agent.MaxForwards, HalfClosed: agent.MaxHalfClosed, Handle: f.handle}
	go server.Serve(ctx, listener)
	return f, nil
}

// Reset ends all connections, which in a copy of a zone lead nowhere.
func (f *Forwarder) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end()
	f.epoch, f.end = context.WithCancel(context.Background())
}

func (f *Forwarder) context() context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.epoch
}

// ServeWorkloadAPI makes the socket, which lasts as long as the zone. The
// clients in a copy of the zone find their connections closed, dial again, and
// so get the copy's identity.
func (f *Forwarder) ServeWorkloadAPI() error {
	path := filepath.Join(agent.WorkloadAPIDir, agent.WorkloadAPISocket)
	if err := os.Mkdir(agent.WorkloadAPIDir, 0o755); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	go relay.Serve(context.Background(), listener, agent.MaxWorkloadClients, func(client net.Conn) {
		ctx := f.context()
		if host, err := new(net.Dialer).DialContext(ctx, "tcp4", agent.WorkloadAPIEndpoint.String()); err == nil {
			relay.Join(ctx, client, host)
		}
	})
	return os.Chmod(path, 0o666)
}

func (f *Forwarder) handle(ctx context.Context, host net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.context(), cancel)()
	var port [2]byte
	if _, err := io.ReadFull(host, port[:]); err != nil {
		return
	}
	var server net.Conn
	err := inside(func() (err error) {
		server, err = dialPort(ctx, binary.BigEndian.Uint16(port[:]))
		return err
	})
	if err != nil {
		relay.Reset(host) // A reset is the nearest thing to a refusal.
		return
	}
	relay.Join(ctx, host, server)
}

// AwaitWorkspace waits until the pod's workspace listens.
func AwaitWorkspace(ctx context.Context) error {
	return poll.Until(ctx, time.Minute, "the workspace", func() (bool, error) {
		err := inside(func() error {
			conn, err := dialPort(ctx, workspace.Port)
			if err != nil {
				return err
			}
			return conn.Close()
		})
		return err == nil, nil
	})
}

// ListenForWorkspace opens the socket at which the pod's workspace asks about the history of its files.
func ListenForWorkspace(ctx context.Context) (listener net.Listener, err error) {
	err = inside(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "unix", workspace.HistorySocket)
		return err
	})
	return listener, err
}

func dialPort(ctx context.Context, port uint16) (net.Conn, error) {
	var dialer net.Dialer
	if port == workspace.Port {
		return dialer.DialContext(ctx, "unix", workspace.Socket)
	}
	if conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String()); err == nil {
		return conn, nil
	}
	return dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(netip.IPv6Loopback(), port).String())
}
