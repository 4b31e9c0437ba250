package nodeapi

import (
	"bytes"
	"errors"
	"io"
	"net"
	"time"

	api "github.com/edera-shim/edera/proto/node/v1"
)

// linger is how long a closed conn may take to deliver what was written to it.
const linger = 30 * time.Second

// conn is the net.Conn of a Dial call. Each direction passes through a net.Pipe,
// which provides the deadlines. A pipe has no buffer, so gRPC's flow control
// reaches the caller.
type conn struct {
	reader, writer net.Conn
	link           *link
	// readError is why the pod's data has ended. It is set before Read can see io.EOF.
	readError error
	// done is closed once the call has ended and its connection is closed.
	done chan struct{}
}

// newConn takes over the link. explain gives an error of the stream its kind.
func newConn(stream api.Node_DialClient, l *link, explain func(error) error) *conn {
	reader, incoming := net.Pipe()
	writer, outgoing := net.Pipe()
	c := &conn{reader: reader, writer: writer, link: l, readError: io.EOF, done: make(chan struct{})}
	go sendAll(stream, outgoing)
	go func() {
		defer close(c.done)
		defer l.close()
		defer outgoing.Close()
		err := receiveAll(stream, incoming)
		if err != nil {
			c.readError = explain(err)
		}
		incoming.Close()
		if err == nil {
			// The pod has half-closed. The call goes on until the caller has too.
			_, _ = stream.Recv()
		}
	}()
	return c
}

// sendAll sends what the caller writes, and then half-closes the stream.
func sendAll(stream api.Node_DialClient, from net.Conn) {
	defer from.Close()
	buffer := make([]byte, maxChunk)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			_ = stream.CloseSend() // The receiving side reports a failure of the stream.
			return
		}
		if stream.Send(&api.DialRequest{Content: &api.DialRequest_Data{Data: bytes.Clone(buffer[:n])}}) != nil {
			return
		}
	}
}

// receiveAll passes on the pod's data. It returns nil once the pod has half-closed.
func receiveAll(stream api.Node_DialClient, to net.Conn) error {
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if data := response.GetData(); len(data) > 0 {
			if _, err := to.Write(data); err != nil {
				return err
			}
		}
		if response.GetEnd() {
			return nil
		}
	}
}

// Read returns io.EOF only if the pod has closed its side. A broken call gives another error.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	if errors.Is(err, io.EOF) {
		return n, c.readError
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) { return c.writer.Write(p) }

// CloseWrite tells the pod that no more data follows. Reading goes on.
func (c *conn) CloseWrite() error { return c.writer.Close() }

// Close returns at once. As with TCP, data that was written is still delivered,
// unless the pod sends more or does not read it in time.
func (c *conn) Close() error {
	c.reader.Close()
	c.writer.Close()
	go func() {
		select {
		case <-c.done:
		case <-time.After(linger):
			c.link.close()
		}
	}()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.link.socket.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr { return c.link.socket.RemoteAddr() }

func (c *conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline never fails. A pipe refuses a deadline only once it is closed,
// when it cannot block, and the other direction may still be in use.
func (c *conn) SetReadDeadline(t time.Time) error {
	_ = c.reader.SetReadDeadline(t)
	return nil
}

// SetWriteDeadline never fails, for the same reason as SetReadDeadline.
func (c *conn) SetWriteDeadline(t time.Time) error {
	_ = c.writer.SetWriteDeadline(t)
	return nil
}
