package devnode

import (
	"context"
	"net"
	"os"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/relay"
)

// forwardCommand is the internal command with which startForwarder starts runForwarder.
const forwardCommand = "forward"

const (
	maxForwarded = 1024
	// admitTimeout is how long QEMU may take to make room for a connection.
	admitTimeout = time.Minute
	// redialAfter ends an attempt early, because TCP would wait a second to repeat a dropped SYN.
	redialAfter = 20 * time.Millisecond
)

// startForwarder returns a port that leads to one of QEMU's, and that accepts many
// clients at once. QEMU listens with a backlog of one, so Linux resets some of the
// clients that connect together. The ssh port needs no forwarder, because Linux only
// resets a client that sends a second segment before the server has sent anything.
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
	cmd := n.background(forwardCommand, loopback(qemuPort))
	cmd.Stdin = socket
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

// forward connects each client to address. It dials for one client at a time, so
// that a full backlog there delays a connection instead of breaking it.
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
