package devnode

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/relay"
)

// forwardCommand is how startForwarder starts runForwarder.
const forwardCommand = "forward"

const (
	maxForwarded = 1024
	// admitTimeout is how long QEMU may take to make room for a connection.
	admitTimeout = time.Minute
	// redialAfter saves the second for which TCP waits after a dropped SYN.
	redialAfter = 20 * time.Millisecond
)

// startForwarder returns a port that leads to one of QEMU's, and bears a burst.
// QEMU listens with a backlog of one, so of clients that come together, Linux
// resets some. The ssh port can do without: Linux resets only those that send a
// second segment before the server has spoken.
func (n *Node) startForwarder(qemuPort int) (port int, err error) {
	listener, err := listenOnLoopback()
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	cmd := exec.Command(filepath.Join(n.checkout, "bin/devnode"), forwardCommand, loopback(qemuPort)) //nolint:noctx // It outlives this run.
	cmd.Stdin, cmd.SysProcAttr = socket, &syscall.SysProcAttr{Setsid: true}
	return listener.Addr().(*net.TCPAddr).Port, cmd.Start()
}

// runForwarder serves the listener that is its standard input, for as long as
// the node's present QEMU runs.
func (n *Node) runForwarder(ctx context.Context, address string) error {
	listener, err := net.FileListener(os.Stdin)
	if err != nil {
		return err
	}
	go forward(ctx, listener, address)
	for first, up := n.pid(); up && ctx.Err() == nil; {
		time.Sleep(time.Second)
		now, running := n.pid()
		up = running && now == first
	}
	return nil
}

// forward joins each client to address. It connects for one at a time, so that
// a full backlog there delays the handshake, rather than breaks it.
func forward(ctx context.Context, listener net.Listener, address string) {
	var turn sync.Mutex
	dialer := net.Dialer{Timeout: redialAfter}
	relay.Serve(ctx, listener, maxForwarded, func(client net.Conn) {
		var server net.Conn
		turn.Lock()
		err := poll.Until(ctx, admitTimeout, "room at "+address, func() (connected bool, err error) {
			if server, err = dialer.DialContext(ctx, "tcp", address); os.IsTimeout(err) {
				return false, nil
			}
			return err == nil, err
		})
		turn.Unlock()
		if err == nil {
			relay.Join(ctx, client, server)
		}
	})
}
