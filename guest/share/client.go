package share

import (
	"bufio"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/share/v1"
)

const (
	redialPause = 20 * time.Millisecond
	// closeDelay is how long a closed file waits for a request that can take the news to the host.
	closeDelay = 50 * time.Millisecond
	// maxClosed is how many of them one request takes.
	maxClosed = 64
)

// Dial connects to the host.
type Dial func() (io.ReadWriteCloser, error)

// client sends requests to the host. It retries each one until the host answers.
type client struct {
	dial Dial
	// busy has a token for each lane that is carrying a request.
	busy chan struct{}
	// numbers gives those of handles and of holders.
	numbers atomic.Uint64
	// server is the number of the host's server, as far as the zone knows.
	server atomic.Uint64

	mu sync.Mutex
	// idle is a stack, so that a program that does one thing at a time keeps using one connection.
	idle []*lane
	// closed has the files that the host has yet to close. reminding is set while a timer runs for them.
	closed    []*api.OpenFile
	reminding bool
}

type lane struct {
	number   uint32
	sequence uint64
	conn     io.ReadWriteCloser // nil until dialled.
	in       *bufio.Reader
}

func newClient(dial Dial) *client {
	c := &client{dial: dial, busy: make(chan struct{}, api.Lanes)}
	c.server.Store(api.NoServer)
	for i := range uint32(api.Lanes) {
		c.idle = append(c.idle, &lane{number: i})
	}
	return c
}

// sendTo sends a request and waits for the answer. It cannot be interrupted, because the caller would
// not know what the host has done, and freezing a container interrupts all of its calls.
// The result is ERESTART if the host has another server now, which has then done nothing.
func (c *client) sendTo(server uint64, r *api.Request) (*api.Response, syscall.Errno) {
	if len(r.GetPath()) >= syscall.PathMax || len(r.GetName()) >= syscall.PathMax {
		return nil, syscall.ENAMETOOLONG
	}
	l, closed := c.takeLane()
	defer c.returnLane(l)
	r.Server = server
	r.Closed = closed
	resp := l.exchange(c.dial, r)
	errno := syscall.Errno(resp.GetErrno())
	if resp.GetServer() != 0 {
		c.server.Store(resp.GetServer())
	} else if errno == syscall.ERESTART {
		errno = syscall.EIO // That was the volume's own answer.
	}
	return resp, errno
}

// ping learns which server the host has.
func (c *client) ping() {
	_, _ = c.sendTo(c.server.Load(), &api.Request{Op: api.Op_OP_PING}) // It cannot fail in any other way.
}

// takeLane waits for a lane, and returns it with the closed files that its request must name.
func (c *client) takeLane() (l *lane, closed []*api.OpenFile) {
	c.busy <- struct{}{}
	c.mu.Lock()
	defer c.mu.Unlock()
	top := len(c.idle) - 1
	l, c.idle = c.idle[top], c.idle[:top]
	count := min(len(c.closed), maxClosed)
	closed, c.closed = c.closed[:count], c.closed[count:]
	return l, closed
}

func (c *client) returnLane(l *lane) {
	c.mu.Lock()
	c.idle = append(c.idle, l)
	c.mu.Unlock()
	<-c.busy
}

// closeSoon has the host close a file. There is no answer to wait for, so the next request takes it along.
func (c *client) closeSoon(f *api.OpenFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = append(c.closed, f)
	if !c.reminding {
		c.reminding = true
		time.AfterFunc(closeDelay, c.remind)
	}
}

// remind sends the closed files that no request has taken.
func (c *client) remind() {
	for {
		c.mu.Lock()
		more := len(c.closed) > 0
		c.reminding = more
		c.mu.Unlock()
		if !more {
			return
		}
		c.ping()
	}
}

func (l *lane) exchange(dial Dial, r *api.Request) *api.Response {
	l.sequence++
	r.Lane = l.number
	r.Sequence = l.sequence
	for ; ; time.Sleep(redialPause) {
		if l.conn == nil {
			conn, err := dial()
			if err != nil {
				continue
			}
			l.conn = conn
			l.in = bufio.NewReader(conn)
		}
		var resp api.Response
		err := wire.Write(l.conn, r)
		if err == nil {
			err = wire.Read(l.in, &resp, api.MaxMessage)
		}
		if err == nil {
			return &resp
		}
		// The connection has broken. This happens after a restore, when the zone has a new shim.
		l.conn.Close()
		l.conn = nil
	}
}
