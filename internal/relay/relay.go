// Package relay accepts connections and copies data between pairs of them.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// linger bounds the time in which the last data of a connection that is gone must be taken by the other.
const linger = 5 * time.Second

// ErrDetach is what both functions of Couple return to leave the connections as they are.
var ErrDetach = errors.New("the connections are detached")

// Join copies data in both directions until both have ended, and then closes both connections. Each
// peer learns of the other's half-close or reset, after the data that came before it. If ctx ends,
// Join resets both.
func Join(ctx context.Context, a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	Couple(ctx, a, b, copier(b, a), copier(a, b))
}

func copier(to, from net.Conn) func() error {
	return func() error {
		_, err := io.Copy(to, from)
		return err
	}
}

// Couple is Join for a caller that moves the data itself, and closes the connections afterwards. Each
// function returns nil when its source has ended in good order. Neither may set a deadline.
func Couple(ctx context.Context, a, b net.Conn, aToB, bToA func() error) {
	defer context.AfterFunc(ctx, func() {
		Reset(a)
		Reset(b)
	})()
	forth := &direction{from: a, to: b, copied: make(chan struct{})}
	back := &direction{from: b, to: a, copied: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(func() { back.run(bToA, forth) })
	forth.run(aToB, back)
	running.Wait()
}

// A direction is one half of a relay. It alone decides how the peer of to sees the stream end.
type direction struct {
	from, to net.Conn
	// err is the result of the copy. It may be read once copied is closed.
	err    error
	copied chan struct{}
}

func (d *direction) hasCopied() bool {
	select {
	case <-d.copied:
		return true
	default:
		return false
	}
}

func (d *direction) run(transfer func() error, opposite *direction) {
	d.err = transfer()
	close(d.copied)
	switch {
	case errors.Is(d.err, ErrDetach):
	case d.err != nil && isGone(d.to) && !isGone(d.from):
		// The opposite direction passes on what it can still read, and then ends the relay.
		_ = d.from.SetWriteDeadline(time.Now().Add(linger))
	case d.err == nil && !isGone(d.from) && canHalfClose(d.to):
		closeWrite(d.to)
		// A peer that has closed for good looks the same, until it answers a packet with a reset.
		if !opposite.hasCopied() {
			awaitGone(d.from)
		}
		d.finish(opposite)
	default:
		d.finish(opposite)
	}
}

// finish stops the opposite direction, if it still runs, and passes on the way in which from has ended.
func (d *direction) finish(opposite *direction) {
	// These calls fail only for a connection that is closed, which ends the copy as well.
	_ = d.to.SetReadDeadline(time.Now())
	if d.err != nil {
		_ = d.from.SetWriteDeadline(time.Now())
	}
	<-opposite.copied

	// Only one call on a socket reports its reset. If that was a write, the read has seen a plain end.
	orderly := d.err == nil && !errors.Is(opposite.err, syscall.ECONNRESET)
	if !orderly {
		awaitDelivery(d.to)
		Reset(d.to)
		return
	}
	closeWrite(d.to)
	nothingLost := errors.Is(opposite.err, os.ErrDeadlineExceeded)
	if opposite.err == nil || nothingLost && !isTCP(d.from) {
		return
	}
	// The peer has sent a reset after its end. If the other is slow to read, the kernel goes on delivering.
	if awaitDelivery(d.to) || !nothingLost {
		Reset(d.to)
	}
}
