package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"strconv"
	"sync/atomic"

	"github.com/edera-shim/edera/internal/relay"
)

// maxResponseHead bounds what the proxy parses of a response's head.
const maxResponseHead = 4 * maxGreeting

// An upstream is the part of a conversation that has one connection to a server.
type upstream struct {
	*conversation
	server *leg
	// awaited passes each request from sendRequests to passResponses, before it is sent. outcomes
	// passes back what has become of it, and is closed after the last that can be told.
	awaited  chan *exchange
	outcomes chan outcome
	// detached is set when the conversation goes on without this server.
	detached atomic.Bool
	// next is the request that it goes on with.
	next *attempt
	// last is the latest request that was sent.
	last *exchange
}

// An exchange is a request that has been sent, or is being sent.
type exchange struct {
	*attempt
	// unfinished counts down the request and its response. The permit is held until both are complete.
	unfinished atomic.Int32
}

func (e *exchange) finishHalf() {
	if e.unfinished.Add(-1) == 0 {
		e.permit.done()
	}
}

// An outcome says what follows a response on the server's connection.
type outcome int

const (
	// ended means that the server has closed the connection.
	ended outcome = iota
	// reusable means that the connection can take another request.
	reusable
	// upgraded means that it is now a WebSocket.
	upgraded
	// unknown means that the proxy cannot tell where the response ends.
	unknown
)

// relayTo passes requests to a server, and its responses back. It returns the first request that is
// not for this server, or nil when the conversation is over.
func (c *conversation) relayTo(ctx context.Context, server *leg, first *attempt) *attempt {
	u := &upstream{conversation: c, server: server}
	// Neither fills up. One request is open at a time, and the server may then send one thing unasked.
	u.awaited = make(chan *exchange, 1)
	u.outcomes = make(chan outcome, 2)
	c.zone.opposite = server
	server.opposite = c.zone
	relay.Couple(ctx, c.zone, server, func() error { return u.sendRequests(ctx, first) }, u.passResponses)
	c.zone.opposite = nil
	u.last.permit.done()
	return u.next
}

// sendRequests sends first, and each later request once the one before it has been answered.
func (u *upstream) sendRequests(ctx context.Context, first *attempt) error {
	for request := first; ; {
		if err := u.send(request); err != nil {
			return u.zone.failure(err)
		}
		// Waiting for the zone comes first, so that its end reaches a server that has yet to answer.
		if _, err := u.input.Peek(1); err != nil {
			return u.zone.failure(err)
		}
		previous := <-u.outcomes
		switch previous {
		case ended:
			return errors.New("the server has closed the connection")
		case upgraded:
			_, err := io.Copy(u.server, u.input)
			return err
		case reusable, unknown:
		}
		var err error
		request, err = u.readRequest(ctx)
		if err != nil {
			return u.zone.failure(err)
		}
		if previous == unknown || request.refusal != nil || !request.permit.sameServer(first.permit) {
			return u.detach(request)
		}
	}
}

// detach closes the connection to the server, and leaves a request to the conversation.
func (u *upstream) detach(next *attempt) error {
	u.next = next
	u.detached.Store(true)
	u.server.Close()
	return relay.ErrDetach
}

// send writes a request, and streams its body. It writes the framing itself, so that the server cannot
// find a request where the proxy has seen none.
func (u *upstream) send(a *attempt) error {
	u.last = &exchange{attempt: a}
	u.last.unfinished.Store(2)
	u.awaited <- u.last
	defer u.last.finishHalf()

	out := bufio.NewWriter(u.server)
	writeHead(out, a)
	if err := out.Flush(); err != nil {
		return err
	}
	if a.ContentLength >= 0 {
		_, err := io.Copy(u.server, a.Body)
		return err
	}
	chunks := httputil.NewChunkedWriter(out)
	if _, err := io.Copy(flushing{chunks, out}, a.Body); err != nil {
		return err
	}
	// The buffer keeps the first error of these writes.
	_ = chunks.Close()
	a.permit.clean(a.Trailer)
	_ = a.Trailer.Write(out)
	_, _ = out.WriteString("\r\n")
	return out.Flush()
}

// writeHead writes the head of a request. out keeps the first error.
func writeHead(out *bufio.Writer, a *attempt) {
	header := a.Header.Clone()
	a.permit.rewrite(header)
	header.Del("Keep-Alive")
	// Any other name in this header would tell a proxy before the server to drop that field.
	header.Del("Connection")
	switch {
	case header.Get("Upgrade") != "":
		header.Set("Connection", "Upgrade")
	case a.Close:
		header.Set("Connection", "close")
	case a.ProtoMinor == 0:
		header.Set("Connection", "keep-alive")
	}
	switch {
	case a.ContentLength < 0:
		header.Set("Transfer-Encoding", "chunked")
		for name := range a.Trailer {
			header.Add("Trailer", name)
		}
	case header.Get("Content-Length") != "":
		header.Set("Content-Length", strconv.FormatInt(a.ContentLength, 10))
	}
	site := siteURL(a.permit.target)
	fmt.Fprintf(out, "%s %s HTTP/1.%d\r\nHost: %s\r\n", a.Method, a.URL.RequestURI(), min(a.ProtoMinor, 1), site.Host)
	_ = header.Write(out)
	_, _ = out.WriteString("\r\n")
}

// flushing empties a buffer after each write.
type flushing struct {
	io.Writer
	buffer *bufio.Writer
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.Writer.Write(p)
	if err != nil {
		return n, err
	}
	return n, f.buffer.Flush()
}

// passResponses copies all that the server sends to the zone. It parses a copy, only to learn where
// each response ends.
func (u *upstream) passResponses() error {
	stream := &tee{from: u.server, to: u.zone}
	u.followResponses(stream)
	_, err := io.Copy(io.Discard, stream)
	if u.detached.Load() {
		return relay.ErrDetach
	}
	return err
}

// followResponses reports the outcome of each request, until one is not reusable.
func (u *upstream) followResponses(stream *tee) {
	defer close(u.outcomes)
	quota := &io.LimitedReader{R: stream}
	input := bufio.NewReaderSize(quota, 32<<10)
	for result := reusable; result == reusable; {
		result = u.followResponse(input, quota)
		if result == unknown && stream.err != nil {
			return
		}
		u.outcomes <- result
	}
}

// followResponse reads one response, and those that only announce it. input reads through quota.
func (u *upstream) followResponse(input *bufio.Reader, quota *io.LimitedReader) outcome {
	quota.N = maxResponseHead
	if _, err := input.Peek(1); err != nil || len(u.awaited) == 0 {
		return unknown
	}
	asked := <-u.awaited
	for {
		quota.N = maxResponseHead
		response, err := http.ReadResponse(input, asked.Request) //nolint:bodyclose // It is only a copy.
		switch {
		case err != nil:
			return unknown
		case response.StatusCode == http.StatusSwitchingProtocols:
			if isWebSocket(asked.Header) && isWebSocket(response.Header) {
				return upgraded
			}
			return unknown
		case response.StatusCode < http.StatusOK:
			continue
		}
		quota.N = math.MaxInt64
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			return unknown
		}
		asked.finishHalf()
		return reusable
	}
}

// A tee passes on all that is read through it. Its first error is final.
type tee struct {
	from io.Reader
	to   io.Writer
	err  error
}

func (t *tee) Read(p []byte) (int, error) {
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.from.Read(p)
	t.err = err
	if n > 0 {
		if _, err := t.to.Write(p[:n]); err != nil {
			t.err = err
		}
	}
	return n, t.err
}
