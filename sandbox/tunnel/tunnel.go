// Package tunnel carries a TCP connection over a WebSocket, which passes through any ingress.
//
// A binary message has data, and an empty one is a keepalive. A text message says that its sender
// has no more data. If the WebSocket ends before both sides have said so, the connection was reset.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
)

const (
	// Protocol is the WebSocket's subprotocol, which has the version of the format above.
	Protocol = "tcp.v1.edera.dev"
	// maxMessage is the default limit of package websocket.
	maxMessage = 32 << 10
	// keepaliveEvery is shorter than the idle timeouts of load balancers.
	keepaliveEvery = 25 * time.Second
)

// Join copies data in both directions until both have ended, or one has failed. It closes both connections.
func Join(ctx context.Context, socket *websocket.Conn, conn net.Conn) error {
	group, copying := errgroup.WithContext(ctx)
	defer context.AfterFunc(copying, func() { _ = conn.SetDeadline(time.Now()) })() // It may be closed.
	group.Go(func() error {
		// Once this side has ended, the other may close. A later message would then reset what it has sent.
		sent := make(chan struct{})
		defer close(sent)
		go keepAlive(copying, sent, socket)
		return send(copying, socket, conn)
	})
	group.Go(func() error { return receive(copying, socket, conn) })
	err := group.Wait()
	// The result of the copy is the one to report.
	if err == nil {
		_ = conn.Close()
		_ = socket.Close(websocket.StatusNormalClosure, "")
		return nil
	}
	Reset(conn)
	_ = socket.CloseNow()
	return err
}

// Reset closes a connection so that its peer cannot mistake what it has got for all the data.
func Reset(conn net.Conn) {
	// Both calls fail only for a connection that is closed.
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

func keepAlive(ctx context.Context, stop <-chan struct{}, socket *websocket.Conn) {
	for tick := time.Tick(keepaliveEvery); ; {
		select {
		case <-stop:
			return
		case <-tick:
			_ = socket.Write(ctx, websocket.MessageBinary, nil) // The copy fails too.
		}
	}
}

func send(ctx context.Context, to *websocket.Conn, from net.Conn) error {
	for buffer := make([]byte, maxMessage); ; {
		n, readErr := from.Read(buffer)
		if n > 0 {
			if err := to.Write(ctx, websocket.MessageBinary, buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return to.Write(ctx, websocket.MessageText, []byte("end"))
		}
		if readErr != nil {
			return readErr
		}
	}
}

func receive(ctx context.Context, from *websocket.Conn, to net.Conn) error {
	for {
		kind, data, err := from.Read(ctx)
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			return closeWrite(to)
		}
		if _, err := to.Write(data); err != nil {
			return err
		}
	}
}

func closeWrite(conn net.Conn) error {
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.New("the connection cannot be half closed")
	}
	_ = half.CloseWrite() // If the peer has gone, the other direction finds out how.
	return nil
}
