// Package relay accepts TCP connections and copies data between pairs of them.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// Serve handles up to limit connections at once, and leaves the others waiting.
// When ctx ends, it closes the listener and all connections, and waits for the handlers.
func Serve(ctx context.Context, listener net.Listener, limit int, handle func(net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	slots := make(chan struct{}, limit)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // The process is probably out of descriptors or memory.
			<-slots
			continue
		}
		handlers.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			handle(conn)
		})
	}
}

// Join copies data in both directions until both have ended, one has failed, or
// ctx ends. It closes both connections.
func Join(ctx context.Context, a, b net.Conn) {
	abort := func() {
		a.Close()
		b.Close()
	}
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	pass := func(to, from net.Conn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
			return
		}
		// Pass the end of the stream on, and leave the other direction open if that is possible.
		half, ok := to.(interface{ CloseWrite() error })
		if !ok || half.CloseWrite() != nil {
			abort()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pass(a, b) })
	pass(b, a)
	back.Wait()
}
