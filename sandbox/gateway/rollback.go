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
	s, err := req.beginRollback(ctx, snapshotID)
	if err != nil {
		return err
	}
	return req.awaitRollback(ctx, s, s.Spec.Rollback.ID)
}

// beginRollback asks for a rollback, and returns the sandbox with that request in its spec.
func (req *sandboxRequest) beginRollback(ctx context.Context, snapshotID string) (*api.Sandbox, error) {
	if snapshotID == "" {
		return nil, problem.Invalid.Errorf("the snapshot is required")
	}
	snapshot, err := req.findSnapshot(ctx, snapshotID)
	if err != nil {
		return nil, err
	}
	return req.change(ctx, req.sandbox.Name, func(s *api.Sandbox) error {
		if s.RollingBack() {
			return problem.WrongState.Errorf("the sandbox %q is being rolled back already", s.Name)
		}
		s.Spec.Rollback = &api.Rollback{Snapshot: snapshot.Name, ID: rand.Text()}
		return nil
	})
}

// awaitRollback waits for the result of the rollback with an ID. It reloads s meanwhile.
func (t *tenant) awaitRollback(ctx context.Context, s *api.Sandbox, id string) error {
	name := s.Name // A failed reload in await may clear s.
	replaced := func() bool { return s.Spec.Rollback == nil || s.Spec.Rollback.ID != id }
	err := t.await(ctx, s, t.options.StartTimeout, func() bool { return s.RolledBack(id) != nil || replaced() })
	if err != nil {
		return t.callOffRollback(ctx, name, id, err)
	}
	switch result := s.RolledBack(id); {
	case result == nil:
		return problem.Unavailable.Errorf("another rollback has followed, so the result of this one is unknown")
	case result.Reason != "":
		kind := rollbackKind(problem.Kind(result.Reason))
		return kind.Errorf("the sandbox could not be rolled back: %s", result.Message)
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
func (t *tenant) callOffRollback(ctx context.Context, sandbox, id string, cause error) error {
	if !problem.TimedOut.Is(cause) || ctx.Err() != nil {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, err := t.change(ctx, sandbox, func(s *api.Sandbox) error {
		if s.Spec.Rollback != nil && s.Spec.Rollback.ID == id {
			s.Spec.Rollback = nil
		}
		return nil
	})
	if err != nil {
		return err
	}
	return problem.TimedOut.Errorf("the rollback has not finished in time, and may or may not take effect: %w", cause)
}
