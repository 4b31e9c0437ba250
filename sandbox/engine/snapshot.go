package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Snapshots returns the Reconciler of snapshots. If there is a registry, a snapshot
// becomes Saved only once it has been pushed.
func (e *Engine) Snapshots() Reconciler { return reconciler(e, e.advanceSnapshot, e.finishSnapshot) }

func (e *Engine) advanceSnapshot(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	switch stored := s.Status.Stored; {
	case s.Status.Phase == "":
		enter(s, api.Pending)
	case s.Status.Phase == api.Pending && s.Spec.Pod != "":
		return e.selectOrdinaryPod(ctx, s)
	case s.Status.Phase == api.Pending:
		return e.selectPod(ctx, s)
	case s.Status.Phase == api.Failed:
		return e.expireFailed(ctx, s, keepFailedSnapshot)
	case s.Status.Phase == api.Saved:
		// The alias moves only now, so that it always leads to a snapshot that can be started.
		if s.Status.ObservedGeneration != s.Generation && s.Spec.Stop == nil {
			if err := e.takeAlias(ctx, s); err != nil {
				return 0, err
			}
			e.tellNames(ctx, s, slices.Concat(stored.Nodes, copies(s))...)
			s.Status.ObservedGeneration = s.Generation
			return 0, nil
		}
		return e.expire(ctx, s, seconds(s.Spec.TTLSeconds), "its time to live has passed")
	case stored.Taken == nil && s.Spec.Stop != nil:
		return e.adoptState(ctx, s)
	case stored.Taken == nil:
		return e.takeSnapshot(ctx, s)
	case e.Registry != "" && stored.Reference == "":
		return 0, e.push(ctx, s, stored)
	default:
		setDurable(s, stored)
		enter(s, api.Saved)
	}
	return 0, nil
}

// selectPod records which pod is to be saved, on which node, and under which name.
func (e *Engine) selectPod(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	source, err := resource.Get[api.Sandbox](ctx, e.Resources, s.Namespace, s.Spec.Sandbox)
	if err != nil {
		return fail(s, err)
	}
	switch phase := source.Status.Phase; {
	case phase != api.Running && phase != api.Failed && !source.Spec.Suspended:
		return soon, nil
	case phase == api.Running:
		if s.Status.Origin, err = e.originOf(ctx, source); err != nil {
			return fail(s, err)
		}
		s.Status.Pod = source.PodName()
		s.Status.Stored = newStored(s, source.Status.Node)
		enter(s, api.Saving)
		return 0, nil
	default:
		return fail(s, problem.WrongState.Errorf("the sandbox %q is %s, and must be running", source.Name, phase))
	}
}

// newStored returns where a snapshot that is taken on a node will be.
func newStored(s *api.Snapshot, node string) *api.Stored {
	return &api.Stored{Name: "snapshot-" + string(s.UID), Nodes: []string{node}}
}

// takeSnapshot saves the selected pod when the snapshot's turn has come.
func (e *Engine) takeSnapshot(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	if !e.saves.take(s, true, e.Pods.Concurrency(ctx), e.Requeue) {
		s.Status.Message = waitingForTurn
		return askAgain, nil
	}
	defer e.saves.leave(s)
	s.Status.Message = ""
	err := e.save(ctx, nodeapi.Name{Namespace: s.Namespace, Name: s.Status.Pod}, s.Status.Stored, false)
	if problem.NotFound.Is(err) {
		// Only the pod has gone. Its sandbox may be suspended, and must not seem to have ended.
		what := fmt.Sprintf("the sandbox %q", s.Spec.Sandbox)
		if s.Spec.Pod != "" {
			what = fmt.Sprintf("the pod %q", s.Spec.Pod)
		}
		err = problem.WrongState.Errorf("%s stopped running before it was saved", what)
	}
	return fail(s, err)
}

// takeAlias deletes all but the newest of the saved snapshots that have the same alias.
// That may be s itself, if it was taken first and saved last.
func (e *Engine) takeAlias(ctx context.Context, s *api.Snapshot) error {
	if s.Spec.Alias == "" {
		return nil
	}
	var list api.SnapshotList
	if err := e.Resources.List(ctx, s.Namespace, &list); err != nil {
		return err
	}
	rivals := slices.DeleteFunc(list.Items, func(other api.Snapshot) bool {
		return other.Name == s.Name || other.Spec.Alias != s.Spec.Alias || !other.Usable()
	})
	rivals = append(rivals, *s)
	slices.SortFunc(rivals, func(a, b api.Snapshot) int {
		return cmp.Or(b.Status.Stored.Taken.Compare(a.Status.Stored.Taken.Time), cmp.Compare(b.Name, a.Name))
	})
	for _, older := range rivals[1:] {
		if err := e.Resources.Delete(ctx, &older); problem.NotFound.Ignore(err) != nil {
			return err
		}
	}
	return nil
}

// finishSnapshot removes every copy of a snapshot, once nothing is still starting from it.
func (e *Engine) finishSnapshot(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	e.saves.leave(s)
	e.announceEnd(s)
	where := cmp.Or(s.Status.Stored, stateOf(s))
	if where == nil {
		return 0, nil
	}
	if needed, err := e.needed(ctx, s); needed || err != nil {
		return 5 * soon, err
	}
	stored := *where
	stored.Nodes = slices.Concat(stored.Nodes, copies(s))
	return 0, e.remove(ctx, s, stored)
}

// needed reports whether a sandbox is starting from a snapshot or going back to it, or a fork has yet to start one.
func (e *Engine) needed(ctx context.Context, s *api.Snapshot) (bool, error) {
	if s.Status.Phase != api.Saved {
		return false, nil
	}
	if forking, err := e.stillForking(ctx, s); forking || err != nil {
		return forking, err
	}
	var list api.SandboxList
	err := e.Resources.List(ctx, s.Namespace, &list)
	return slices.ContainsFunc(list.Items, func(child api.Sandbox) bool {
		starting := child.StartsFrom() == s.Name && (child.Status.Phase == "" || child.Status.Phase == api.Pending)
		return starting || child.RollingBack() && child.Spec.Rollback.Snapshot == s.Name
	}), err
}
