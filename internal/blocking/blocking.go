// Package blocking is for programs that answer one small request at a time, on a machine where it
// is costly to switch between threads. That is so under PV, where each switch goes through Xen.
package blocking

import (
	"errors"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is about one tick of the kernel's clock.
const timerSlack = 4 * time.Millisecond

// Relax lets the timers of the programs that the calling thread starts be a little late. Go's runtime
// otherwise wakes a thread every 20 microseconds for as long as a program makes system calls that wait.
func Relax() error {
	return os.NewSyscallError("set the timer slack", unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0))
}

// Allow lets so many goroutines wait in the kernel while others run. Each keeps one of the runtime's
// processors for a while, and a machine with one CPU would otherwise have none left.
func Allow(waiting int) {
	runtime.GOMAXPROCS(max(waiting, runtime.GOMAXPROCS(0)))
}

// Conn is a connection whose reads and writes wait in the kernel. It has no deadlines.
type Conn struct {
	*os.File
	local, remote net.Addr
}

// Adopt takes a connection out of Go's poller. It closes conn, even after a failure.
func Adopt(conn *net.TCPConn) (net.Conn, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(closed, err); err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &Conn{File: os.NewFile(uintptr(fd), "socket"), local: conn.LocalAddr(), remote: conn.RemoteAddr()}, nil
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Close also ends the reads and writes that are waiting.
func (c *Conn) Close() error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	// These fail for a connection that is closed or broken, on which nothing waits.
	_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	return c.File.Close()
}

// Listener adopts the connections of a TCP listener.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Adopt(conn.(*net.TCPConn))
}
