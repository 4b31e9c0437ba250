package engine

import (
	"context"
	"time"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// rollBack carries out the rollback that a sandbox's spec asks for. Once the result is in the status,
// it removes the request, so that no restore of a backup can repeat it.
func (e *Engine) rollBack(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	request := *s.Spec.Rollback
	if s.RolledBack(request.ID) != nil {
		s.Spec.Rollback = nil
		if err := e.Resources.Update(ctx, s); err != nil {
			return 0, err
		}
		return time.Nanosecond, nil // The sandbox may have more to do.
	}
	var err error
	if s.Status.Phase != api.Running || s.Spec.Suspended {
		err = problem.WrongState.Errorf("the sandbox has stopped running")
	} else if !e.starts.take(s, true, e.Pods.Concurrency(ctx), e.Requeue) {
		return askAgain, nil
	} else {
		err = e.unlessKilled(ctx, s, func(ctx context.Context) error { return e.load(ctx, s, request) })
		e.refill.noteUse()
	}
	if transient(err) {
		return 0, err
	}
	result := &api.RollbackResult{ID: request.ID}
	if err == nil {
		e.Notify(s, false, "RolledBack", "it has gone back to the snapshot "+request.Snapshot)
	} else {
		result.Reason, result.Message = string(problem.KindOf(err)), printable.Line(err.Error(), maxMessage)
		e.Notify(s, true, "NotRolledBack", result.Message)
	}
	s.Status.Rollback = result
	return 0, nil
}

// load has the sandbox's node fetch a snapshot if it must, and load it into the sandbox's pod.
func (e *Engine) load(ctx context.Context, s *api.Sandbox, request api.Rollback) error {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, s.Namespace, request.Snapshot)
	if err != nil {
		return err
	}
	if err := checkOfSandbox(snapshot); err != nil {
		return err
	}
	if snapshot.Status.Phase != api.Saved {
		return problem.WrongState.Errorf("the snapshot %q has not been saved", snapshot.Name)
	}
	if err := e.Supply(ctx, snapshot, s.Status.Node); err != nil {
		return err
	}
	node, err := e.Node(ctx, s.Status.Node)
	if err != nil {
		return err
	}
	return node.Load(ctx, nodeapi.Load{Pod: PodOf(s), Snapshot: snapshot.Status.Stored.Name, Token: request.ID})
}
