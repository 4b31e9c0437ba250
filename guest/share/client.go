package share

import (
	"bufio"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/wire"
	api "github.com/edera-shim/edera/proto/share/v1"
)

const redialPause = 20 * time.Millisecond

// client sends requests to the host, for however long that takes.
type client struct {
	dial func() (net.Conn, error)
	// idle has the lanes that carry no request.
	idle    chan *lane
	handles atomic.Uint64
}

type lane struct {
	number   uint32
	sequence uint64
	conn     net.Conn // nil until dialled.
	in       *bufio.Reader
}

func newClient(dial func() (net.Conn, error)) *client {
	c := &client{dial: dial, idle: make(chan *lane, api.Lanes)}
	for i := range uint32(api.Lanes) {
		c.idle <- &lane{number: i}
	}
	return c
}

// send cannot be interrupted: the caller would not know what the host has done,
// and freezing a container interrupts all of its calls.
func (c *client) send(r *api.Request) (*api.Response, syscall.Errno) {
	if len(r.GetPath()) >= syscall.PathMax || len(r.GetName()) >= syscall.PathMax {
		return nil, syscall.ENAMETOOLONG
	}
	l := <-c.idle
	defer func() { c.idle <- l }()
	l.sequence++
	r.Lane, r.Sequence = l.number, l.sequence
	for ; ; time.Sleep(redialPause) {
		if l.conn == nil {
			conn, err := c.dial()
			if err != nil {
				continue
			}
			l.conn, l.in = conn, bufio.NewReader(conn)
		}
		var resp api.Response
		if wire.Write(l.conn, r) == nil && wire.Read(l.in, &resp, api.MaxMessage) == nil {
			return &resp, syscall.Errno(resp.GetErrno())
		}
		// As after a restore, when the host is another.
		l.conn.Close()
		l.conn = nil
	}
}
