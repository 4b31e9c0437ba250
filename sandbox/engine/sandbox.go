package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// Sandboxes returns the Reconciler of sandboxes.
//
//	Pending ─► Running ─► Suspending ─► Suspended ─► Resuming ─► Running
//
// A failed suspend goes back to Running, and a failed resume goes back to Suspended.
// A sandbox becomes Failed if it cannot start, or if its state is gone.
func (e *Engine) Sandboxes() Reconciler { return reconciler(e, e.advanceSandbox, e.finishSandbox) }

func (e *Engine) advanceSandbox(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	after, err := e.sandboxStep(ctx, s)
	e.giveUpTurns(s, err)
	if reason := e.away(ctx, s, err); reason != "" {
		setCondition(s, api.Away, true, api.Away, reason)
	} else {
		meta.RemoveStatusCondition(&s.Status.Conditions, api.Away)
	}
	return after, err
}

func (e *Engine) sandboxStep(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	switch s.Status.Phase {
	case api.Pending:
		return e.start(ctx, s)
	case api.Running:
		return e.attend(ctx, s)
	case api.Suspending:
		return e.suspend(ctx, s)
	case api.Suspended:
		return e.rest(ctx, s)
	case api.Resuming:
		return e.resume(ctx, s)
	case api.Failed:
		if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
			return after, err
		}
		return e.expireFailed(ctx, s, keepFailedSandbox)
	}
	enter(s, api.Pending)
	return 0, nil
}

// errUnsettled marks the error of a step that cannot tell whether a sandbox was saved or is lost.
var errUnsettled = errors.New("its pod has stopped, and its node has yet to say whether it was saved")

// away returns why a sandbox's node can neither be asked about it nor resume it, or "" if it can.
func (e *Engine) away(ctx context.Context, s *api.Sandbox, stepErr error) string {
	switch saved := s.Status.Saved; s.Status.Phase {
	case api.Running, api.Suspending:
		if _, err := e.Node(ctx, s.Status.Node); problem.Unavailable.Is(err) {
			return err.Error()
		}
		if errors.Is(stepErr, errUnsettled) {
			return stepErr.Error()
		}
	case api.Suspended, api.Resuming:
		if saved.Reference != "" {
			return ""
		}
		if absence := e.Pods.Absence(ctx, saved.Nodes[0]); absence != "" {
			return fmt.Sprintf("its only copy is on the node %s, which %s", saved.Nodes[0], absence)
		}
	}
	return ""
}

// PodOf returns the name of a sandbox's current pod. Each resume starts a new
// generation of the pod, with a new name. Status.Life counts those generations.
func PodOf(s *api.Sandbox) nodeapi.Name {
	return nodeapi.Name{Namespace: s.Namespace, Name: s.PodName()}
}

// deletePod deletes the sandbox's pod. While the pod still exists, it returns the time until the next check.
func (e *Engine) deletePod(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	if gone, err := e.Pods.Delete(ctx, s); !gone {
		return 10 * soon, err
	}
	return 0, nil
}

// attend reconciles a running sandbox: it checks its pod, its timeout and its grants.
func (e *Engine) attend(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	switch {
	case pod.State == Absent, pod.State == Ended:
		return e.attendEnded(ctx, s, pod)
	case pod.State == Stopping, pod.Draining && e.Registry != "":
		return 0, e.suspendForNode(ctx, s)
	case s.Spec.Suspended:
		return e.beginSuspend(ctx, s)
	case s.Spec.SuspendedBy != "":
		s.Spec.SuspendedBy = ""
		return 0, e.Resources.Update(ctx, s)
	}
	var after time.Duration
	if deadline, expires := s.Deadline(); expires {
		after = time.Until(deadline)
		if after <= 0 {
			forking, err := e.stillForking(ctx, s)
			if err != nil {
				return 0, err
			}
			if !forking {
				return 0, e.timeOut(ctx, s)
			}
			after = 5 * soon
		}
	}
	s.Status.Message = ""
	summarize(s)
	if err := e.grant(ctx, s); err != nil {
		return after, err
	}
	s.Status.ObservedGeneration = s.Generation
	return sooner(after, e.removeObsolete(ctx, s)), nil
}

// sooner returns the shorter of two waits, of which 0 means for ever.
func sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// timeOut suspends or ends a sandbox whose timeout has passed. Both fail with Conflict after a renewal.
func (e *Engine) timeOut(ctx context.Context, s *api.Sandbox) error {
	if !s.Spec.SuspendOnTimeout {
		return End(ctx, e.Resources, s, timedOut(s))
	}
	s.Spec.Suspended = true
	s.Spec.SuspendedBy = api.ByTimeout
	return e.Resources.Update(ctx, s)
}

func timedOut(s *api.Sandbox) string {
	return fmt.Sprintf("it timed out after %d s", s.Spec.TimeoutSeconds)
}

// attendEnded handles a running sandbox whose pod is gone or has ended. A pod that was
// stopped in good order has suspended itself. Any other has lost its state.
func (e *Engine) attendEnded(ctx context.Context, s *api.Sandbox, pod PodStatus) (time.Duration, error) {
	ending, err := e.ending(ctx, s, s.Status.Node, s.SuspendName())
	switch {
	case problem.NotFound.Is(err):
		return fail(s, problem.Internal.Errorf("its node %s has been removed from the cluster", s.Status.Node))
	case err != nil:
		return 0, fmt.Errorf("%w: %w", errUnsettled, err)
	case ending.Saved != nil:
		return 0, e.suspendForNode(ctx, s)
	}
	return fail(s, problem.Internal.Errorf("%s", cmp.Or(ending.Cause, "its pod has ended: "+pod.Message)))
}

// ending asks a node whether it has a snapshot of the sandbox, or else how the sandbox's
// pod has ended. It fails with NotFound if the node is gone for good.
func (e *Engine) ending(ctx context.Context, s *api.Sandbox, on, snapshot string) (nodeapi.Ending, error) {
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	node, err := e.Node(ctx, on)
	if err != nil {
		return nodeapi.Ending{}, err
	}
	started := cmp.Or(s.Status.Started, s.Status.Since, &s.CreationTimestamp)
	query := nodeapi.EndingQuery{Pod: PodOf(s), Snapshot: snapshot, Started: started.Time}
	ending, err := node.Ending(ctx, query)
	if err != nil {
		return ending, problem.Unavailable.Errorf("%w", err)
	}
	return ending, nil
}

// removeObsolete removes the snapshots that the sandbox no longer needs, and returns when to try
// again. A failure is not reported, because the node that has them may be down for a long time.
func (e *Engine) removeObsolete(ctx context.Context, s *api.Sandbox) time.Duration {
	s.Status.Obsolete = slices.DeleteFunc(s.Status.Obsolete, func(old api.Stored) bool {
		return e.remove(ctx, s.Namespace, old) == nil
	})
	if len(s.Status.Obsolete) > 0 {
		return time.Minute
	}
	return 0
}

// stopSnapshot returns where the sandbox's current pod is saved, should it be suspended.
func stopSnapshot(s *api.Sandbox) *api.Stored {
	return &api.Stored{Name: s.SuspendName(), Nodes: []string{s.Status.Node}}
}

func (e *Engine) finishSandbox(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	e.starts.leave(s)
	e.suspends.leave(s)
	e.announceEnd(s)
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	var err error
	if s.Status.Node != "" {
		// The pod may have suspended itself as it was stopped. That snapshot has not left its node.
		err = e.removeFromNodes(ctx, s.Namespace, *stopSnapshot(s))
	}
	if s.Status.Saved != nil {
		err = errors.Join(err, e.remove(ctx, s.Namespace, *s.Status.Saved))
	}
	for _, old := range s.Status.Obsolete {
		err = errors.Join(err, e.remove(ctx, s.Namespace, old))
	}
	return 0, err
}
