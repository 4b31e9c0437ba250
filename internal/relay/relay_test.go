package relay_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/relay"
)

// patience bounds each wait for something that must happen.
const patience = 30 * time.Second

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// pair returns both ends of a connection, over "tcp" or "unix". Only the first has a deadline.
func pair(t *testing.T, network string) (halfCloser, net.Conn) {
	address := map[string]string{"tcp": "127.0.0.1:0", "unix": ""}[network]
	listener := assert.Must(new(net.ListenConfig).Listen(t.Context(), network, address))(t)
	defer listener.Close()
	outer := assert.Must(new(net.Dialer).DialContext(t.Context(), network, listener.Addr().String()))(t)
	t.Cleanup(func() { outer.Close() })
	assert.Check(t, outer.SetDeadline(time.Now().Add(patience)))
	return outer.(halfCloser), assert.Must(listener.Accept())(t)
}

// forwarded joins a client to a server through two relays, as a forwarded port does. ended waits for both.
func forwarded(ctx context.Context, t *testing.T, network string) (client, server halfCloser, ended func()) {
	client, entrance := pair(t, network)
	host, guest := pair(t, "tcp")
	assert.Check(t, host.SetDeadline(time.Time{}))
	server, exit := pair(t, "tcp")
	var relays sync.WaitGroup
	relays.Go(func() { relay.Join(ctx, entrance, host) })
	relays.Go(func() { relay.Join(ctx, guest, exit) })
	return client, server, relays.Wait
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	assert.Must(io.WriteString(conn, text))(t)
}

// wantRest reads to the end, which must be the given error or, for nil, an orderly one.
func wantRest(t *testing.T, conn net.Conn, text string, end error) {
	t.Helper()
	got, err := io.ReadAll(conn)
	assert.Equal(t, "the data", string(got), text)
	if end == nil {
		assert.Check(t, err)
	} else {
		assert.Fails(t, err, end.Error())
	}
}

func TestHalfCloseLeavesTheOtherDirectionOpen(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		client, server, ended := forwarded(t.Context(), t, network)
		send(t, client, "request")
		assert.Check(t, client.CloseWrite())
		wantRest(t, server, "request", nil)
		send(t, server, "response")
		assert.Check(t, server.Close())
		wantRest(t, client, "response", nil)
		ended()
	}
}

func TestResetFollowsItsData(t *testing.T) {
	client, server, ended := forwarded(t.Context(), t, "tcp")
	send(t, server, "partial")
	relay.Reset(server)
	wantRest(t, client, "partial", syscall.ECONNRESET)
	ended()
}

// The write of the relay may be the one call that learns of the reset.
func TestResetReachesAClientThatIsStillSending(t *testing.T) {
	for range 20 {
		client, server, ended := forwarded(t.Context(), t, "tcp")
		sendError := make(chan error)
		go func() {
			_, err := io.Copy(client, rand.Reader)
			sendError <- err
		}()
		assert.Must(server.Read(make([]byte, 1)))(t)
		send(t, server, "refused")
		relay.Reset(server)
		got, readErr := io.ReadAll(client)
		assert.Equal(t, "the answer", string(got), "refused")
		assert.Fails(t, errors.Join(readErr, <-sendError), syscall.ECONNRESET.Error())
		ended()
	}
}

// The server neither writes nor closes.
func TestRelayEndsOnceItsClientIsKnownToBeGone(t *testing.T) {
	client, server, ended := forwarded(t.Context(), t, "tcp")
	send(t, client, "request")
	assert.Check(t, client.CloseWrite())
	wantRest(t, server, "request", nil)
	relay.Reset(client)
	ended()
}

func TestCloseOfAUnixSocketIsNoReset(t *testing.T) {
	client, entrance := pair(t, "unix")
	server, exit := pair(t, "tcp")
	send(t, client, "request")
	assert.Check(t, client.Close())
	relay.Join(t.Context(), entrance, exit)
	wantRest(t, server, "request", nil)
	send(t, server, "the first write to a closed connection succeeds")
}

func TestCancellationIsAReset(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, server, ended := forwarded(ctx, t, "tcp")
	cancel()
	ended()
	wantRest(t, client, "", syscall.ECONNRESET)
	wantRest(t, server, "", syscall.ECONNRESET)
}

// A queue is a listener in memory.
type queue struct {
	net.Listener
	waiting chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.waiting:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func TestFullServerRefusesOnlyWhileNothingMoves(t *testing.T) {
	for name, test := range map[string]struct {
		each, all time.Duration
		refused   int32
	}{
		"a burst waits for its turn": {each: relay.Patience - time.Second, all: 5 * (relay.Patience - time.Second)},
		"the others are refused":     {each: time.Hour, all: relay.Patience, refused: 8},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := &queue{waiting: make(chan net.Conn, 10), closed: make(chan struct{})}
				for range cap(listener.waiting) {
					_, conn := net.Pipe()
					listener.waiting <- conn
				}
				var served, refused atomic.Int32
				go relay.Server{
					Limit:   2,
					Refused: func(net.Conn) { refused.Add(1) },
					Handle: func(ctx context.Context, _ net.Conn) {
						served.Add(1)
						select {
						case <-time.After(test.each):
						case <-ctx.Done():
						}
					},
				}.Serve(t.Context(), listener)
				time.Sleep(test.all)
				synctest.Wait()
				assert.Equal(t, "the refused connections", refused.Load(), test.refused)
				assert.Equal(t, "the served connections", served.Load(), 10-test.refused)
			})
		})
	}
}
