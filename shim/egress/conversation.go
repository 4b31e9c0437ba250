package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/relay"
)

const (
	// idleTimeout bounds the wait for a request, unless there is a connection to a server that decides on it.
	idleTimeout = 90 * time.Second
	// drainTimeout is how long the zone may go on sending a request that has been refused.
	drainTimeout = 5 * time.Second
)

// A conversation is a connection from the zone that speaks HTTP/1. The proxy checks each request, and
// writes it anew to a connection to the server that serves this conversation alone. The server's bytes go
// to the zone as they are. So each side sees the other end its connection just as it would without a proxy.
type conversation struct {
	*proxy
	zone    *leg
	dialled netip.AddrPort
	// target is the site that the connection's greeting named.
	target policy.Target
	// cut resets the connection, and ends the conversation.
	cut func()

	// input reads from the zone through quota, which bounds the head of a request.
	input *bufio.Reader
	quota io.LimitedReader
}

// An attempt is a request that has been checked. It has either a permit or a refusal.
type attempt struct {
	*http.Request
	permit  *permit
	refusal error
}

// errMalformed is the refusal of something that is no request of HTTP/1.
var errMalformed = errors.New("the request is malformed")

// converse serves a conversation until it ends.
func (p *proxy) converse(ctx context.Context, zone *leg, dialled netip.AddrPort, target policy.Target) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &conversation{proxy: p, zone: zone, dialled: dialled, target: target}
	c.cut = func() {
		relay.Reset(zone)
		cancel()
	}
	c.quota = io.LimitedReader{R: zone, N: math.MaxInt64}
	c.input = bufio.NewReader(&c.quota)
	for next := c.awaitRequest(ctx); next != nil; {
		next = c.serve(ctx, next)
	}
}

// awaitRequest returns the next request while there is no connection to a server, or nil if none comes.
func (c *conversation) awaitRequest(ctx context.Context) *attempt {
	_ = c.zone.SetReadDeadline(time.Now().Add(idleTimeout)) // If the connection is closed, the read fails too.
	_, err := c.input.Peek(1)
	_ = c.zone.SetReadDeadline(time.Time{})
	if err == nil {
		if next, err := c.readRequest(ctx); err == nil {
			return next
		}
	}
	_ = c.zone.CloseWrite() // The zone may be gone.
	return nil
}

// readRequest reads the head of a request, and checks it. It fails only if the connection has ended.
func (c *conversation) readRequest(ctx context.Context) (*attempt, error) {
	site := describe(c.target.Name, c.dialled)
	timeout := time.AfterFunc(greetingTimeout, func() {
		_ = c.denials.add(ctx, "http", site, tooSlow)
		c.cut()
	})
	defer timeout.Stop()
	c.quota.N = int64(maxGreeting - c.input.Buffered())
	r, err := http.ReadRequest(c.input)
	exhausted := c.quota.N == 0
	c.quota.N = math.MaxInt64

	unread := &http.Request{Method: http.MethodGet, ProtoMajor: 1, ProtoMinor: 1, Close: true}
	switch {
	case err == nil && r.ProtoMajor == 1:
		permit, refusal := c.authorize(ctx, r, c.dialled, c.target, c.cut)
		return &attempt{Request: r, permit: permit, refusal: refusal}, nil
	case err != nil && exhausted:
		return &attempt{Request: unread, refusal: c.denials.add(ctx, "http", site, tooLarge)}, nil
	case err != nil && c.zone.err != nil:
		return nil, c.zone.err
	}
	return &attempt{Request: unread, refusal: errMalformed}, nil
}

// serve answers a request, and those after it that go to the same server. It returns the first request
// that does not, or nil when the conversation is over.
func (c *conversation) serve(ctx context.Context, first *attempt) *attempt {
	if first.refusal != nil {
		return c.refuse(ctx, first.Request, first.refusal)
	}
	server, done, err := c.connect(ctx, first.permit)
	if err != nil {
		first.permit.done()
		return c.refuse(ctx, first.Request, err)
	}
	defer done()
	return c.relayTo(ctx, server, first)
}

// connect dials the server that a permit is for. The caller closes the connection with done.
func (c *conversation) connect(ctx context.Context, to *permit) (_ *leg, done func(), err error) {
	conn, endFlow, err := c.dialName(ctx, to.target.Name, c.dialled, c.cut)
	if err != nil {
		return nil, nil, err
	}
	done = func() {
		endFlow()
		conn.Close()
	}
	server := newLeg(conn, conn)
	if !to.target.TLS {
		return server, done, nil
	}
	config := &tls.Config{ServerName: to.target.Name, RootCAs: rootsOf(to.CABundle), NextProtos: []string{http1}}
	secure := tls.Client(server.socket, config)
	server.stream = secure
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		done()
		return nil, nil, err
	}
	return server, done, nil
}

// refuse answers a request in place of the server. It returns the next request, or nil if there is none.
func (c *conversation) refuse(ctx context.Context, r *http.Request, cause error) *attempt {
	if isHangUp(cause) {
		c.cut()
		return nil
	}
	status, text := explain(cause)
	response := &http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: r.ProtoMinor, Request: r,
		Header:        http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}},
		ContentLength: int64(len(text) + 1), Body: io.NopCloser(strings.NewReader(text + "\n")),
		// The next request would come after a body that nobody has read.
		Close: r.Close || r.ContentLength != 0 || r.ProtoMinor == 0,
	}
	var packed bytes.Buffer
	_ = response.Write(&packed) // Both are in memory.
	if _, err := packed.WriteTo(c.zone); err != nil {
		return nil
	}
	if !response.Close {
		return c.awaitRequest(ctx)
	}
	// Closing with unread data would reset the connection, and the zone might lose the answer.
	_ = c.zone.CloseWrite()
	_ = c.zone.SetReadDeadline(time.Now().Add(drainTimeout))
	_, _ = io.Copy(io.Discard, c.input)
	return nil
}
