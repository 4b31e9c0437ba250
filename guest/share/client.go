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

// client sends requests to the host. It retries each one until the host answers.
type client struct {
	dial func() (net.Conn, error)
	// idle holds the lanes that are not carrying a request.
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

// send sends a request and waits for the answer. It cannot be interrupted, because the caller would
// not know what the host has done, and freezing a container interrupts all of its calls.
func (c *client) send(r *api.Request) (*api.Response, syscall.Errno) {
	if len(r.GetPath()) >= syscall.PathMax || len(r.GetName()) >= syscall.PathMax {
		return nil, syscall.ENAMETOOLONG
	}
	l := <-c.idle
	defer func() { c.idle <- l }()
	l.sequence++
	r.Lane = l.number
	r.Sequence = l.sequence
	for ; ; time.Sleep(redialPause) {
		if l.conn == nil {
			conn, err := c.dial()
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
			return &resp, syscall.Errno(resp.GetErrno())
		}
		// The connection has broken. This happens after a restore, when the zone has a new shim.
		l.conn.Close()
		l.conn = nil
	}
}
