// Package channel is the host's end of the agent protocol. It redials when the
// connection breaks and sends the open calls again, so callers never notice.
package channel

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/status"

	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	// callTimeout bounds any call that does not wait for a workload.
	callTimeout = 2 * time.Minute
	// redialPause bounds the work that a zone can cause by hanging up.
	redialPause = 50 * time.Millisecond
)

// Dialer connects to the agent. It may keep failing until the zone listens.
type Dialer func(context.Context) (net.Conn, error)

// Channel is one epoch of the connection to an agent. It is safe for concurrent use.
type Channel struct {
	epoch  string
	dial   Dialer
	closed context.Context
	close  context.CancelCauseFunc
	dialer sync.WaitGroup

	// version is that of the protocol, as the agent has answered it.
	version atomic.Uint32
	answers atomic.Uint64

	mu      broadcast.Mutex
	current *connection // nil while dialling.
	calls   uint64
	open    map[uint64]bool
}

type connection struct {
	agent.AgentService
	client *ttrpc.Client
	lost   chan struct{}
}

// Open starts dialling. Calls wait until that has succeeded.
func Open(ctx context.Context, dial Dialer) *Channel {
	c := &Channel{epoch: rand.Text(), dial: dial, open: map[uint64]bool{}}
	c.closed, c.close = context.WithCancelCause(context.WithoutCancel(ctx))
	c.dialer.Go(func() {
		for c.closed.Err() == nil {
			c.serveOnce()
			select {
			case <-time.After(redialPause):
			case <-c.closed.Done():
			}
		}
	})
	return c
}

// Close makes all open and future calls fail with cause.
func (c *Channel) Close(cause error) {
	c.close(cause)
	c.dialer.Wait()
}

// Ready waits until the agent has answered.
func (c *Channel) Ready(ctx context.Context) error {
	nothing := func(agent.AgentService, context.Context, any) (any, error) {
		return nil, nil //nolint:nilnil // Only the wait for a connection matters.
	}
	_, err := send(ctx, c, ttrpc.MD{}, nothing, nil)
	return err
}

// Version returns the version of the protocol that the agent speaks. It is 0 until Ready has
// succeeded. A zone that is restored from a snapshot has the agent of the release that booted it.
func (c *Channel) Version() uint32 { return c.version.Load() }

// Answers returns how many calls the agent has answered, even if with an error.
func (c *Channel) Answers() uint64 { return c.answers.Load() }

// serveOnce makes one connection, and returns when the connection has ended.
func (c *Channel) serveOnce() {
	socket, err := c.dial(c.closed)
	if err != nil {
		return
	}
	conn := &connection{lost: make(chan struct{})}
	conn.client = ttrpc.NewClient(&guard{Conn: socket}, ttrpc.WithOnClose(func() { close(conn.lost) }))
	conn.AgentService = agent.NewAgentClient(conn.client)
	defer conn.client.Close()

	ctx, cancel := context.WithTimeout(c.closed, callTimeout)
	request := &agent.HelloRequest{Version: agent.Version, Epoch: c.epoch}
	hello, err := conn.Hello(ctx, request)
	cancel()
	switch _, refused := status.FromError(err); {
	case err == nil && (hello.GetVersion() < 1 || hello.GetVersion() > agent.Version):
		c.close(fmt.Errorf("edera-init speaks protocol version %d, but this shim speaks only up to %d: %w",
			hello.GetVersion(), agent.Version, errdefs.ErrFailedPrecondition))
	case err == nil:
		c.version.Store(hello.GetVersion())
		c.use(conn)
		defer c.use(nil)
		select {
		case <-conn.lost:
			log.G(c.closed).Debug("lost the connection to the zone")
		case <-c.closed.Done():
		}
	case refused:
		c.close(fromGuest(err, request))
	}
}

func (c *Channel) use(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = conn
	c.mu.Notify()
}

// connection waits for a connection other than the one that has failed.
func (c *Channel) connection(ctx context.Context, failed *connection) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.mu.Await(ctx, func() bool { return c.current != nil && c.current != failed })
	return c.current, err
}
