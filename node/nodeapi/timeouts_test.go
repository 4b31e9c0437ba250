package nodeapi

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/edera-shim/edera/internal/problem"
)

// slowNode is a fake with a pod in memory, and with grants that can be slow to revoke.
type slowNode struct {
	*fake
	pod        net.Conn
	revocation time.Duration
}

func (n *slowNode) Dial(context.Context, Address) (net.Conn, error) { return n.pod, nil }

func (n *slowNode) Hold(ctx context.Context, g PodGrants, use func() error) error {
	err := n.fake.Hold(ctx, g, use)
	select {
	case <-time.After(n.revocation):
	case <-ctx.Done():
	}
	return err
}

// A memoryRig is a rig whose connections are in memory, so that it can run on a fake clock.
type memoryRig struct {
	*rig
	slow *slowNode
	// clientSide does for the client's connections what listener does for the node's.
	clientSide watchedListener
}

func runInMemory(t *testing.T, name string, test func(*memoryRig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			sockets := bufconn.Listen(64 << 10)
			r := &memoryRig{rig: &rig{T: t, node: &fake{}, listener: &watchedListener{Listener: sockets}}}
			r.slow = &slowNode{fake: r.node}
			r.authority = r.newAuthority()
			r.server = r.issue(r.authority, t.TempDir(), ServerName)
			r.client = Client{Address: "node.test:7443", Credentials: r.issue(r.authority, t.TempDir(), ClientName)}
			r.client.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
				socket, err := sockets.DialContext(ctx)
				if err != nil {
					return nil, err
				}
				r.clientSide.open.Add(1)
				return &watchedConn{Conn: socket, listener: &r.clientSide}, nil
			}
			result := make(chan error)
			go func() { result <- Serve(t.Context(), r.listener, r.server, r.slow) }()
			t.Cleanup(func() { r.check(<-result) })
			test(r)
		})
	})
}

// endsAfter checks that a state lasts for exactly the timeout.
func (r *memoryRig) endsAfter(timeout time.Duration, what string, lasts func() bool) {
	r.Helper()
	time.Sleep(timeout - time.Nanosecond)
	synctest.Wait()
	r.equal(what+" just before the timeout", lasts(), true)
	time.Sleep(time.Nanosecond)
	synctest.Wait()
	r.equal(what+" after the timeout", lasts(), false)
}

func (r *memoryRig) nodeIsConnected() bool   { return r.listener.open.Load() > 0 }
func (r *memoryRig) clientIsConnected() bool { return r.clientSide.open.Load() > 0 }

func (r *memoryRig) callTimesOut() {
	r.Helper()
	start := time.Now()
	err := r.client.Remove(r.Context(), podName)
	r.equal("the wait", time.Since(start), connectTimeout)
	r.fails("the call", err, problem.Unavailable, r.client.Address)
}

// stallNode leads the client to a node that reads and never answers. It returns a channel
// that is closed once the client has hung up.
func (r *memoryRig) stallNode(wrap func(net.Conn) net.Conn) <-chan struct{} {
	client, node := net.Pipe()
	r.client.dial = func(context.Context, string, string) (net.Conn, error) { return client, nil }
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		defer node.Close()
		_, _ = io.Copy(io.Discard, wrap(node))
	}()
	return hungUp
}

func TestClientGivesUpOnAHandshake(t *testing.T) {
	runInMemory(t, "TCP", func(r *memoryRig) {
		r.client.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		r.callTimesOut()
	})
	runInMemory(t, "TLS", func(r *memoryRig) {
		hungUp := r.stallNode(func(socket net.Conn) net.Conn { return socket })
		r.callTimesOut()
		<-hungUp
	})
	runInMemory(t, "HTTP2", func(r *memoryRig) {
		config := r.server.serverConfig(ClientName, http2)
		hungUp := r.stallNode(func(socket net.Conn) net.Conn { return tls.Server(socket, config) })
		r.callTimesOut()
		<-hungUp
	})
}

func TestNodeGivesUpOnAHandshake(t *testing.T) {
	runInMemory(t, "TLS", func(r *memoryRig) {
		socket, err := r.client.dial(r.Context(), "tcp", r.client.Address)
		r.check(err)
		defer socket.Close()
		r.endsAfter(connectTimeout, "connected", r.nodeIsConnected)
	})
	runInMemory(t, "HTTP2", func(r *memoryRig) {
		config, err := r.client.Credentials.load()
		r.check(err)
		config.NextProtos = []string{http2}
		socket, err := r.client.dialTLS(r.Context(), config)
		r.check(err)
		defer socket.Close()
		r.endsAfter(connectTimeout, "connected", r.nodeIsConnected)
	})
}

func TestHoldEndsWhenAPeerFallsSilent(t *testing.T) {
	loseHold := func(r *memoryRig, deaf *watchedListener) {
		err := r.client.Hold(r.Context(), PodGrants{}, func() error {
			synctest.Wait()
			deaf.silent.Store(true)
			r.endsAfter(pingAfter+pingTimeout, "held", r.node.held.Load)
			r.equal("the connections of the side that hears nothing", deaf.open.Load(), int32(0))
			return nil
		})
		r.fails("a lost hold", err, problem.Unavailable, r.client.Address)
	}
	runInMemory(t, "the caller", func(r *memoryRig) { loseHold(r, r.listener) })
	runInMemory(t, "the node", func(r *memoryRig) { loseHold(r, &r.clientSide) })
	runInMemory(t, "neither", func(r *memoryRig) {
		r.check(r.client.Hold(r.Context(), PodGrants{}, func() error {
			time.Sleep(10 * (pingAfter + pingTimeout))
			r.equal("held while pings are answered", r.node.held.Load(), true)
			return nil
		}))
	})
}

func TestHoldWaitsForTheRevocationUntilItsTimeout(t *testing.T) {
	hold := func(r *memoryRig, revocation time.Duration) error {
		r.slow.revocation = revocation
		start := time.Now()
		err := r.client.Hold(r.Context(), PodGrants{}, func() error { return nil })
		r.equal("the wait", time.Since(start), min(revocation, releaseTimeout))
		r.equal("connected", r.clientIsConnected(), false)
		return err
	}
	runInMemory(t, "in time", func(r *memoryRig) { r.check(hold(r, releaseTimeout-time.Nanosecond)) })
	runInMemory(t, "too late", func(r *memoryRig) {
		r.fails("an unconfirmed revocation", hold(r, time.Hour), problem.Unavailable, r.client.Address)
	})
}

func TestClosedConnectionLingers(t *testing.T) {
	// writeAndClose returns the pod's end, which has read nothing yet.
	writeAndClose := func(r *memoryRig) (pod net.Conn) {
		r.slow.pod, pod = net.Pipe()
		caller, err := r.client.Dial(r.Context(), Address{})
		r.check(err)
		r.write(caller, "last words")
		r.check(caller.Close())
		return pod
	}
	runInMemory(t, "in time", func(r *memoryRig) {
		pod := writeAndClose(r)
		time.Sleep(linger - time.Nanosecond)
		r.equal("what the pod reads", r.readAll(pod), "last words")
		synctest.Wait()
		r.equal("connected", r.clientIsConnected(), false)
	})
	runInMemory(t, "too late", func(r *memoryRig) {
		pod := writeAndClose(r)
		r.endsAfter(linger, "connected", r.clientIsConnected)
		r.equal("what the pod reads", r.readAll(pod), "")
	})
}
