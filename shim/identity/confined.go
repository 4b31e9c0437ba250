package identity

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	"github.com/edera-shim/edera/shim/confine"
)

// Role is the process that serves the Workload API to one zone. It has no key, and passes each call on to the shim.
var Role = confine.Role{Name: "edera-identity", Number: 2, Run: runServer}

// ServeConfined is like Serve, but only a confined process sees what the zone sends. listener must be a socket.
func ServeConfined(ctx context.Context, listener net.Listener, issuer Issuer) {
	defer listener.Close()
	helper := confine.Helper{Role: Role, Sockets: []confine.Socket{listener.(confine.Socket)}}
	helper.Supervise(ctx, func(p *confine.Process) { serveRelay(ctx, p.Control, issuer) })
}

func runServer(ctx context.Context, control *net.UnixConn, sockets []*os.File) error {
	listener, err := net.FileListener(sockets[0])
	if err != nil {
		return err
	}
	toShim := newOnly(control)
	shim, err := openRemote(func(context.Context) (net.Conn, error) { return toShim.Accept() })
	if err != nil {
		return err
	}
	defer shim.Close()
	shim.Connect()
	go Serve(ctx, listener, shim)
	<-toShim.closed
	return errors.New("the connection to the shim has ended")
}

// only is a listener that has one connection. It closes when that does.
type only struct {
	conn    chan net.Conn
	address net.Addr
	closed  chan struct{}
	close   func()
}

func newOnly(conn net.Conn) *only {
	l := &only{conn: make(chan net.Conn, 1), address: conn.LocalAddr(), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	l.conn <- boundConn{conn, func() bool {
		l.close()
		return true
	}}
	return l
}

func (l *only) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conn:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *only) Close() error {
	l.close()
	return nil
}

func (l *only) Addr() net.Addr { return l.address }
