package relay

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// Patience is how long a full Server holds new connections back, counted from the last one that it
	// had room for. So a burst of short connections is served in turn, and none waits for ever.
	Patience = 3 * time.Second
	// recheck is how often a full Server looks for clients that have ended their connections.
	recheck = 50 * time.Millisecond
)

// Server handles a bounded number of connections.
type Server struct {
	// Limit bounds the open connections. One more is reset, unless another ends within Patience.
	Limit int
	// HalfClosed is how many further connections may stay after their clients have stopped sending. Most
	// such clients have closed for good, but TCP does not tell. One more resets the oldest.
	HalfClosed int
	// Handle serves a connection, which is closed when it returns. It must return soon after ctx ends.
	Handle func(ctx context.Context, conn net.Conn)
	// Refused and Dropped may be nil. They are called with a connection just before it is reset because
	// of Limit or HalfClosed.
	Refused, Dropped func(net.Conn)
}

// Serve runs a Server that has a limit and no room for half-closed connections beyond it.
func Serve(ctx context.Context, listener net.Listener, limit int, handle func(net.Conn)) {
	Server{Limit: limit, Handle: func(_ context.Context, conn net.Conn) { handle(conn) }}.Serve(ctx, listener)
}

// Serve accepts connections until ctx ends. Then it closes the listener, resets all connections, and
// waits for the handlers.
func (s Server) Serve(ctx context.Context, listener net.Listener) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	clients := &clients{Server: s, freed: make(chan struct{}, 1)}
	for {
		clients.awaitRoom(ctx)
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // The process is probably out of descriptors or memory.
		case clients.makeRoom():
			handlers.Go(clients.admit(ctx, conn))
		default:
			if ctx.Err() == nil && s.Refused != nil {
				s.Refused(conn)
			}
			Reset(conn)
		}
	}
}

// A client is a connection that is being handled.
type client struct {
	conn net.Conn
	// drop resets the connection, and tells its handler to return.
	drop context.CancelFunc
}

// clients keeps count of a Server's connections. Only the goroutine that accepts them calls its methods.
type clients struct {
	Server
	// admittedAt is when there was last room for a connection.
	admittedAt time.Time
	// freed gets a value when a handler returns.
	freed chan struct{}

	mu sync.Mutex
	// A connection moves from open to halfClosed only when its place is needed. Both have the oldest first.
	open, halfClosed []*client
}

// admit counts a connection, and returns the function that handles it.
func (c *clients) admit(ctx context.Context, conn net.Conn) func() {
	ctx, cancel := context.WithCancel(ctx)
	admitted := &client{conn: conn, drop: cancel}
	c.admittedAt = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = append(c.open, admitted)
	return func() {
		defer cancel()
		defer c.remove(admitted)
		stop := context.AfterFunc(ctx, func() { Reset(conn) })
		c.Handle(ctx, conn)
		stop()
		conn.Close()
	}
}

func (c *clients) remove(ended *client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isEnded := func(other *client) bool { return other == ended }
	c.open = slices.DeleteFunc(c.open, isEnded)
	c.halfClosed = slices.DeleteFunc(c.halfClosed, isEnded)
	select {
	case c.freed <- struct{}{}:
	default:
	}
}

// awaitRoom waits until there is room for another connection, Patience has run out, or ctx ends.
func (c *clients) awaitRoom(ctx context.Context) {
	for ctx.Err() == nil && time.Since(c.admittedAt) < Patience && !c.makeRoom() {
		select {
		case <-c.freed:
		case <-time.After(recheck):
		case <-ctx.Done():
		}
	}
}

// makeRoom reports whether there is room for another connection. If there is none, it first sets aside
// the connections that their clients have ended.
func (c *clients) makeRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.open) < c.Limit || c.HalfClosed == 0 {
		return len(c.open) < c.Limit
	}
	c.open = slices.DeleteFunc(c.open, func(other *client) bool {
		ended := endOf(other.conn)&(peerEnded|gone) != 0
		if ended {
			c.halfClosed = append(c.halfClosed, other)
		}
		return ended
	})
	c.trimHalfClosed()
	return len(c.open) < c.Limit
}

// trimHalfClosed drops the connections beyond HalfClosed, first those that nobody can miss. The caller
// holds mu.
func (c *clients) trimHalfClosed() {
	if len(c.halfClosed) <= c.HalfClosed {
		return
	}
	c.halfClosed = slices.DeleteFunc(c.halfClosed, func(other *client) bool {
		lost := isGone(other.conn)
		if lost {
			other.drop()
		}
		return lost
	})
	excess := max(0, len(c.halfClosed)-c.HalfClosed)
	for _, oldest := range c.halfClosed[:excess] {
		if c.Dropped != nil {
			c.Dropped(oldest.conn)
		}
		oldest.drop()
	}
	c.halfClosed = slices.Delete(c.halfClosed, 0, excess)
}
