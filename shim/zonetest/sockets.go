package zonetest

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"google.golang.org/grpc/test/bufconn"
)

// listener is one in memory. A wait on it, or on its connections, lets a bubble's
// clock advance, which a wait on a real socket does not.
type listener struct {
	*bufconn.Listener
	release func()
}

func newListener(release func()) *listener {
	return &listener{bufconn.Listen(32 << 10), sync.OnceFunc(release)}
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return connection{conn}, nil
}

func (l *listener) Close() error {
	l.release()
	return l.Listener.Close()
}

func (l *listener) dial(ctx context.Context) (net.Conn, error) {
	conn, err := l.DialContext(ctx)
	if err != nil {
		return nil, errors.Join(syscall.ECONNREFUSED, err)
	}
	return connection{conn}, nil
}

// connection fails with the errors of a socket, which ttrpc goes by.
type connection struct{ net.Conn }

func (c connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = syscall.ECONNRESET
	}
	return n, err
}

// sockets implements host.Sockets in memory.
type sockets struct {
	node *Node

	mu        sync.Mutex
	listeners map[string]*listener
}

func (s *sockets) Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := s.node.Faults.Reach(ctx, "socket.Listen"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listeners[path] != nil {
		return nil, &os.PathError{Op: "listen on", Path: path, Err: syscall.EADDRINUSE}
	}
	if s.listeners == nil {
		s.listeners = map[string]*listener{}
	}
	release := s.node.open.add("socket " + path)
	s.listeners[path] = newListener(func() {
		release()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, path)
	})
	return s.listeners[path], nil
}

func (s *sockets) Dial(ctx context.Context, path string) (net.Conn, error) {
	s.mu.Lock()
	l := s.listeners[path]
	s.mu.Unlock()
	if l == nil {
		return nil, &os.PathError{Op: "dial", Path: path, Err: syscall.ENOENT}
	}
	return l.dial(ctx)
}
