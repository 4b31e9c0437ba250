package gateway

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// rollbackRequest is the body of POST /sandboxes/{id}/rollback.
type rollbackRequest struct {
	SnapshotID string `json:"snapshotID"`
}

// rollback takes the sandbox back to a snapshot, which goes by its ID or its name. After a
// failure the sandbox goes on as it was. If the client goes away, the engine still finishes.
func (req *sandboxRequest) rollback(ctx context.Context, snapshotID string) error {
	if snapshotID == "" {
		return problem.Invalid.Errorf("the snapshot is required")
	}
	snapshot, err := req.findSnapshot(ctx, snapshotID)
	if err != nil {
		return err
	}
	request := api.Rollback{Snapshot: snapshot.Name, ID: rand.Text()}
	s, err := req.change(ctx, req.sandbox.Name, func(s *api.Sandbox) error {
		if s.RollingBack() {
			return problem.WrongState.Errorf("the sandbox %q is being rolled back already", s.Name)
		}
		s.Spec.Rollback = &request
		return nil
	})
	if err != nil {
		return err
	}
	replaced := func() bool { return s.Spec.Rollback == nil || s.Spec.Rollback.ID != request.ID }
	err = req.await(ctx, s, req.options.StartTimeout, func() bool { return s.RolledBack(request.ID) != nil || replaced() })
	if err != nil {
		return req.callOffRollback(ctx, request, err)
	}
	switch result := s.RolledBack(request.ID); {
	case result == nil:
		return problem.Unavailable.Errorf("another rollback has followed, so the result of this one is unknown")
	case result.Reason != "":
		return rollbackKind(problem.Kind(result.Reason)).Errorf("the sandbox could not be rolled back: %s", result.Message)
	}
	return nil
}

// rollbackKind keeps a snapshot or a pod that is missing from looking like a sandbox that has ended.
func rollbackKind(kind problem.Kind) problem.Kind {
	if kind == problem.NotFound {
		return problem.WrongState
	}
	return kind
}

// callOffRollback withdraws a rollback that has not finished in time, so that it does not undo later work.
func (req *sandboxRequest) callOffRollback(ctx context.Context, request api.Rollback, cause error) error {
	if !problem.TimedOut.Is(cause) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, err := req.change(ctx, req.sandbox.Name, func(s *api.Sandbox) error {
		if s.Spec.Rollback != nil && *s.Spec.Rollback == request {
			s.Spec.Rollback = nil
		}
		return nil
	})
	if err != nil {
		return err
	}
	return problem.TimedOut.Errorf("the rollback has not finished in time, and may or may not take effect: %w", cause)
}
