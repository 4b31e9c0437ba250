package relay

import (
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// bottom returns the connection that carries conn. As with tls.Conn, a layer shows it by a method NetConn.
func bottom(conn net.Conn) net.Conn {
	for {
		layer, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = layer.NetConn()
	}
}

// Reset closes a connection with a TCP reset, and drops any data that is not sent yet. It closes any
// other kind of connection in the usual way.
func Reset(conn net.Conn) {
	conn = bottom(conn)
	if tcp, ok := conn.(interface{ SetLinger(seconds int) error }); ok {
		_ = tcp.SetLinger(0) // It may be closed already.
	}
	conn.Close()
}

type halfCloser interface{ CloseWrite() error }

func canHalfClose(conn net.Conn) bool {
	_, ok := bottom(conn).(halfCloser)
	return ok
}

// closeWrite ends the stream to a connection's peer. It may be called again.
func closeWrite(conn net.Conn) {
	half, ok := conn.(halfCloser)
	if !ok || !canHalfClose(conn) {
		conn.Close()
		return
	}
	_ = half.CloseWrite() // A broken connection also fails the read from it.
}

func isTCP(conn net.Conn) bool {
	_, ok := bottom(conn).(*net.TCPConn)
	return ok
}

// socketOf fails if a connection is in memory.
func socketOf(conn net.Conn) (syscall.RawConn, error) {
	socket, ok := bottom(conn).(syscall.Conn)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	return socket.SyscallConn()
}

// These events tell how far a connection has ended, whether or not all of its data has been read.
const (
	// peerEnded means that the peer sends no more.
	peerEnded = unix.POLLRDHUP
	// gone means that neither side can send any more, as after a reset.
	gone = unix.POLLHUP
)

func pendingEvents(fd uintptr) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: peerEnded}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

// endOf returns those events. A connection in memory has none, and a closed one is gone.
func endOf(conn net.Conn) int16 {
	socket, err := socketOf(conn)
	if err != nil {
		return 0
	}
	var events int16 = gone
	_ = socket.Control(func(fd uintptr) { events = pendingEvents(fd) })
	return events
}

func isGone(conn net.Conn) bool { return endOf(conn)&gone != 0 }

// awaitGone waits until a connection is gone, or its deadline for reading has passed.
func awaitGone(conn net.Conn) {
	if socket, err := socketOf(conn); err == nil {
		_ = socket.Read(func(fd uintptr) bool { return pendingEvents(fd)&gone != 0 })
	}
}

// awaitDelivery waits until a TCP peer has acknowledged all that was written to it, or is gone. It
// returns false if that takes longer than linger.
func awaitDelivery(conn net.Conn) bool {
	socket, err := socketOf(conn)
	if err != nil || !isTCP(conn) {
		return true
	}
	deadline := time.Now().Add(linger)
	for pause := 2 * time.Millisecond; !delivered(socket); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// delivered reports whether a TCP socket has nothing more to deliver.
func delivered(socket syscall.RawConn) bool {
	done := true
	_ = socket.Control(func(fd uintptr) {
		// After a reset the queue is never emptied.
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		done = err != nil || info.State == unix.BPF_TCP_CLOSE || info.Unacked+info.Notsent_bytes == 0
	})
	return done
}
