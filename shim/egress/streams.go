package egress

import (
	"context"
	"crypto/tls"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/relay"
)

// quiet discards the log of net/http, which a zone could flood.
var quiet = stdlog.New(io.Discard, "", 0)

// streams serves the zone's connections that speak HTTP/2. It checks each request, and passes it on over a
// shared connection. If the zone or the server gives up on a request, the other's stream is reset.
type streams struct {
	*proxy
	// waiting takes each connection to the server. It is a *tls.Conn on top of a *zoneConn.
	waiting chan net.Conn

	mu sync.Mutex
	// transports has one transport for each CA bundle.
	transports map[string]*http.Transport
}

// A zoneConn is the connection beneath the TLS that the proxy terminates.
type zoneConn struct {
	*socket
	dialled netip.AddrPort
	// target is the site that the connection's greeting named.
	target policy.Target
	// end is called when the connection is closed.
	end context.CancelFunc
}

func (c *zoneConn) Close() error {
	defer c.end()
	return c.socket.Close()
}

type zoneConnKey struct{}

func zoneConnOf(ctx context.Context) *zoneConn { return ctx.Value(zoneConnKey{}).(*zoneConn) }

// serve hands a connection to the server, and waits until ctx ends.
func (s *streams) serve(ctx context.Context, conn *tls.Conn) {
	select {
	case s.waiting <- conn:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

// run serves requests until ctx ends.
func (s *streams) run(ctx context.Context) {
	server := &http.Server{
		Handler: s, ErrorLog: quiet, DisableGeneralOptionsHandler: true, IdleTimeout: idleTimeout,
		// ServeHTTP enforces the real limit, so that it can record a denial.
		MaxHeaderBytes: 8 * maxGreeting,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          32,
			MaxReadFrameSize:              16 << 10,
			MaxReceiveBufferPerConnection: 256 << 10,
			MaxReceiveBufferPerStream:     256 << 10,
		},
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, zoneConnKey{}, conn.(*tls.Conn).NetConn())
		},
	}
	_ = server.Serve(queue{ctx, s.waiting}) // It fails when ctx ends.
}

func (s *streams) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	zone := zoneConnOf(r.Context())
	if headSize(r) > maxGreeting {
		refuseStream(w, s.denials.add(r.Context(), "http", describe(zone.target.Name, zone.dialled), tooLarge))
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	permit, err := s.authorize(ctx, r, zone.dialled, zone.target, func() {
		relay.Reset(zone)
		cancel()
	})
	if err != nil {
		refuseStream(w, err)
		return
	}
	defer permit.done()

	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	(&httputil.ReverseProxy{
		Transport: s.transport(permit.CABundle), FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			site := siteURL(permit.target)
			r.Out.URL.Scheme, r.Out.URL.Host = site.Scheme, site.Host
			r.Out.URL.User = nil
			r.Out.Host = ""
			r.Out.URL.RawQuery = r.In.URL.RawQuery // Rules do not cover the query, so it is passed on unchanged.
			permit.rewrite(r.Out.Header)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if connected.Load() || isHangUp(err) {
				panic(http.ErrAbortHandler) // The server has ended the request without an answer.
			}
			refuseStream(w, err)
		},
	}).ServeHTTP(w, r.WithContext(ctx))
}

func headSize(r *http.Request) int {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return size
}

func refuseStream(w http.ResponseWriter, cause error) {
	status, text := explain(cause)
	http.Error(w, text, status)
}

func (s *streams) transport(caBundle string) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.transports[caBundle]; t != nil {
		return t
	}
	t := &http.Transport{
		DialContext:            s.dialServer,
		TLSClientConfig:        &tls.Config{RootCAs: rootsOf(caBundle)},
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		TLSHandshakeTimeout:    dialTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConns:           32,
		MaxIdleConnsPerHost:    8,
		MaxResponseHeaderBytes: maxResponseHead,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerConnection: 1 << 20,
			MaxReceiveBufferPerStream:     256 << 10,
		},
	}
	s.transports[caBundle] = t
	return t
}

// dialServer connects to a server. ctx has the values of the request that needs the connection.
func (s *streams) dialServer(ctx context.Context, _, address string) (net.Conn, error) {
	name, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	conn, done, err := s.dialName(ctx, name, zoneConnOf(ctx).dialled, func() {})
	if err != nil {
		return nil, err
	}
	return serverConn{conn, done}, nil
}

type serverConn struct {
	net.Conn
	done func()
}

func (c serverConn) Close() error {
	c.done()
	return c.Conn.Close()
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
