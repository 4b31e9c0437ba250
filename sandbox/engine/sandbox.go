package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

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
	// A rollback waits for a start or a resume, but never for a sandbox that is suspended.
	if phase := s.Status.Phase; s.Spec.Rollback != nil && phase != "" && phase != api.Pending && phase != api.Resuming {
		return e.rollBack(ctx, s)
	}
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
	return e.start(ctx, s) // Its first step changes nothing but the status.
}

// PodOf returns the name of a sandbox's current pod. Each resume starts a new
// generation of the pod, with a new name. Status.Life counts those generations.
func PodOf(s *api.Sandbox) nodeapi.Name {
	return nodeapi.Name{Namespace: s.Namespace, Name: s.PodName()}
}

// nextLife ends the current generation of a sandbox's pod, which must be gone.
func nextLife(s *api.Sandbox) {
	s.Status.Life++
	s.Status.Node = ""
	s.Status.Pod = ""
	s.Status.Started = nil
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

// removeObsolete removes the snapshots that the sandbox no longer needs, and returns when to try
// again. A failure is not reported, because the node that has them may be down for a long time.
func (e *Engine) removeObsolete(ctx context.Context, s *api.Sandbox) time.Duration {
	s.Status.Obsolete = slices.DeleteFunc(s.Status.Obsolete, func(old api.Stored) bool {
		return e.remove(ctx, s, old) == nil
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
	e.saves.leave(s)
	e.refill.forget(s)
	e.announceEnd(s)
	if s.Status.Node == "" {
		pod, err := e.Pods.Get(ctx, s)
		if err != nil || noteNode(s, pod) {
			return 0, err
		}
	}
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	var err error
	if s.Status.Node != "" {
		// The pod may have suspended itself as it was stopped. That snapshot has not left its node.
		err = e.removeFromNodes(ctx, s.Namespace, *stopSnapshot(s))
	}
	if s.Status.Saved != nil {
		err = errors.Join(err, e.remove(ctx, s, *s.Status.Saved))
	}
	for _, old := range s.Status.Obsolete {
		err = errors.Join(err, e.remove(ctx, s, old))
	}
	return 0, err
}
