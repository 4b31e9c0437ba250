package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/edera-shim/edera/capability/policy"
)

const idleTimeout = 90 * time.Second

// A reader is the HTTP server for the connections whose requests are checked.
type reader struct {
	leaves  leaves
	waiting chan net.Conn
}

// quiet discards the log of net/http, which a zone could flood.
var quiet = stdlog.New(io.Discard, "", 0)

// A zoneConn is one connection from the zone.
type zoneConn struct {
	net.Conn
	zone    resettable
	input   io.Reader
	dialled netip.AddrPort
	// target is the site that the connection's greeting named.
	target policy.Target
	end    context.CancelFunc
}

func (c *zoneConn) Read(p []byte) (int, error) { return c.input.Read(p) }

func (c *zoneConn) Close() error {
	defer c.end()
	return c.Conn.Close()
}

type zoneConnKey struct{}

func zoneConnOf(ctx context.Context) *zoneConn { return ctx.Value(zoneConnKey{}).(*zoneConn) }

// run serves requests until ctx ends.
func (r *reader) run(ctx context.Context, handler http.Handler) {
	server := &http.Server{
		Handler: handler, ErrorLog: quiet, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: greetingTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxGreeting,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          32,
			MaxReadFrameSize:              16 << 10,
			MaxReceiveBufferPerConnection: 256 << 10,
			MaxReceiveBufferPerStream:     256 << 10,
		},
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, zoneConnKey{}, conn)
		},
	}
	_ = server.Serve(queue{ctx, r.waiting}) // It fails when ctx ends.
}

// serve returns once the server has closed the connection.
func (r *reader) serve(
	ctx context.Context, zone resettable, dialled netip.AddrPort, g greeting, target policy.Target,
) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	input := io.MultiReader(bytes.NewReader(g.read), zone)
	var conn net.Conn = &zoneConn{Conn: zone, zone: zone, input: input, dialled: dialled, target: target, end: end}
	if target.TLS {
		leaf, err := r.leaves.get(target.Name)
		if err != nil {
			return err
		}
		conn = tls.Server(conn, &tls.Config{
			Certificates:           []tls.Certificate{leaf},
			NextProtos:             []string{"h2", "http/1.1"},
			SessionTicketsDisabled: true,
		})
	}
	select {
	case r.waiting <- conn:
		<-ctx.Done()
	case <-ctx.Done():
	}
	return nil
}

// A queue is a net.Listener for connections that have been accepted already.
type queue struct {
	ctx     context.Context
	waiting <-chan net.Conn
}

func (q queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.waiting:
		return conn, nil
	case <-q.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (queue) Close() error   { return nil }
func (queue) Addr() net.Addr { return &net.TCPAddr{} }
