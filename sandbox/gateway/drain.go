package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/poll"
)

// cleanupTimeout is how long requests that have been cut off get to undo their grants and the like.
const cleanupTimeout = 5 * time.Second

type drainKey struct{}

// A drain lets a server leave without failing its clients' requests.
type drain struct {
	next  http.Handler
	begun atomic.Bool
	// open counts the requests in progress. http.Server itself forgets those that have become WebSockets.
	open atomic.Int64
}

func (d *drain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.open.Add(1)
	defer d.open.Add(-1)
	if d.begun.Load() && r.Header.Get("Upgrade") == "" {
		// The client's next request then takes a new connection, which leads to another replica.
		w.Header().Set("Connection", "close")
	}
	d.next.ServeHTTP(w, r)
}

// serveReadiness tells a load balancer whether to send requests here.
func serveReadiness(w http.ResponseWriter, r *http.Request) {
	if d, ok := r.Context().Value(drainKey{}).(*drain); ok && d.begun.Load() {
		http.Error(w, "this gateway is about to stop", http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// awaitIdle reports whether all requests have ended within a time.
func (d *drain) awaitIdle(ctx context.Context, timeout time.Duration) bool {
	return poll.Until(ctx, timeout, "open requests", func() (bool, error) { return d.open.Load() == 0, nil }) == nil
}

// serveAndDrain calls serve, which runs server. Once stop has ended, the server is no longer ready, but goes on for
// o.DrainDelay. It then accepts nothing new, and cuts off the requests that are still open after o.DrainTimeout.
func serveAndDrain(stop context.Context, server *http.Server, serve func() error, o Options) error {
	d := &drain{next: server.Handler}
	ctx := context.WithoutCancel(stop)
	requests, cutOff := context.WithCancel(context.WithValue(ctx, drainKey{}, d))
	defer cutOff()
	server.Handler = d
	server.BaseContext = func(net.Listener) context.Context { return requests }

	served := make(chan error, 1)
	go func() { served <- serve() }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-stop.Done():
	}
	d.begun.Store(true)
	log.G(ctx).Infof("draining, with %d requests open", d.open.Load())
	time.Sleep(o.DrainDelay)

	grace, cancel := context.WithTimeout(ctx, o.DrainTimeout)
	defer cancel()
	if server.Shutdown(grace) != nil || !d.awaitIdle(grace, o.DrainTimeout) {
		log.G(ctx).Infof("cutting off %d requests", d.open.Load())
	}
	// The connections go first, so that no client takes the end of a cancelled stream for a complete answer.
	closeErr := server.Close()
	cutOff()
	d.awaitIdle(ctx, cleanupTimeout)
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return closeErr
}
