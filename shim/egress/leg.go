package egress

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// A socket is a TCP connection that can have TLS on top of it.
type socket struct {
	net.Conn
	// input has the bytes that were read ahead, and then the rest of the connection.
	input io.Reader
	// ended is set once a read has met the end of the connection.
	ended atomic.Bool
}

func (s *socket) NetConn() net.Conn { return s.Conn }

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.input.Read(p)
	if errors.Is(err, io.EOF) {
		s.ended.Store(true)
	}
	return n, err
}

// SetWriteDeadline does nothing. Package tls would give up on its last alert when the peer is slow to read.
func (*socket) SetWriteDeadline(time.Time) error { return nil }

// A leg is the connection of a conversation to the zone or to the server. It hides whether that has TLS.
type leg struct {
	// Conn is the TCP connection. The data goes through stream.
	net.Conn
	socket *socket
	// stream is either socket, or a *tls.Conn on top of it.
	stream net.Conn
	// opposite is the leg whose data this one passes on, or nil.
	opposite *leg
	// err is the latest error of Read.
	err error
}

func newLeg(conn net.Conn, input io.Reader) *leg {
	s := &socket{Conn: conn, input: input}
	return &leg{Conn: conn, socket: s, stream: s}
}

func (l *leg) NetConn() net.Conn           { return l.Conn }
func (l *leg) Write(p []byte) (int, error) { return l.stream.Write(p) }

func (l *leg) Read(p []byte) (int, error) {
	n, err := l.stream.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF // The peer has closed within a record of TLS.
	}
	if err != nil {
		l.err = err
	}
	return n, err
}

// failure returns err, unless it stems from the orderly end of this leg's stream.
func (l *leg) failure(err error) error {
	if errors.Is(l.err, io.EOF) {
		return nil
	}
	return err
}

// CloseWrite ends the stream as the opposite peer has ended its own. If that one has sent no close_notify
// alert, neither does this leg, so that its peer can still tell that the stream may be cut short.
func (l *leg) CloseWrite() error {
	secure, ok := l.stream.(*tls.Conn)
	if ok && (l.opposite == nil || !l.opposite.socket.ended.Load()) {
		_ = secure.CloseWrite() // A failure shows again below.
	}
	if half, ok := l.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return l.Close()
}
