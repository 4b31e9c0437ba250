package service

import (
	"context"
	"sync"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/problem"
)

// adviser lets one controller at a time answer the shims. The newest one wins, since a controller
// that has died may seem to be connected for a minute more.
type adviser struct {
	// serving is held while the socket is served.
	serving broadcast.LongMutex

	mu      sync.Mutex
	dismiss context.CancelCauseFunc
}

var errReplaced = problem.Unavailable.Errorf("another controller answers the node's questions now")

// Consult implements nodeapi.Member.
func (s *Service) Consult(ctx context.Context, answer consult.Answerer) error {
	ctx, dismiss := context.WithCancelCause(ctx)
	defer dismiss(nil)
	a := &s.adviser
	a.mu.Lock()
	if a.dismiss != nil {
		a.dismiss(errReplaced)
	}
	a.dismiss = dismiss
	a.mu.Unlock()

	if err := a.serving.LockContext(ctx); err != nil {
		return context.Cause(ctx)
	}
	defer a.serving.Unlock()
	return consult.Serve(ctx, s.Machine.Sockets, s.Config, answer)
}
