package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// beginSuspend moves a running sandbox to Suspending when its turn has come. Until then a
// use can still call the suspend off. Owners who wait for a suspend go before timeouts.
func (e *Engine) beginSuspend(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	if !e.saves.take(s, s.Spec.SuspendedBy == "", e.Pods.Concurrency(ctx), e.Requeue) {
		s.Status.Message = waitingForTurn
		return askAgain, nil
	}
	enterSuspending(s)
	return 0, nil
}

// suspendForNode suspends a sandbox whose pod must leave its node, or has already.
func (e *Engine) suspendForNode(ctx context.Context, s *api.Sandbox) error {
	if !s.Spec.Suspended {
		s.Spec.Suspended = true
		s.Spec.SuspendedBy = api.ByNode
		if err := e.Resources.Update(ctx, s); err != nil {
			return err
		}
	}
	enterSuspending(s)
	return nil
}

func enterSuspending(s *api.Sandbox) {
	s.Status.Saved = stopSnapshot(s)
	var cause string
	switch s.Spec.SuspendedBy {
	case api.ByTimeout:
		cause = timedOut(s)
	case api.ByNode:
		cause = "its pod had to leave the node " + s.Status.Node
	}
	enterBecause(s, api.Suspending, cause)
}

// suspend saves the sandbox and pushes the snapshot. Only then does it delete the pod,
// so a drain, which waits for the pod, also waits for the push.
func (e *Engine) suspend(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	saved := s.Status.Saved
	if saved.Taken == nil {
		err := e.unlessKilled(ctx, s, func(ctx context.Context) error { return e.save(ctx, PodOf(s), saved, true) })
		if err != nil && !transient(err) {
			s.Status.Saved = nil
			enter(s, api.Running)
		}
		return 0, err
	}
	if s.Spec.Suspended && e.Registry != "" && saved.Reference == "" {
		return 0, e.failIfLost(ctx, s, e.push(ctx, s, saved))
	}
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	nextLife(s)
	enterBecause(s, api.Suspended, s.Status.Message)
	return 0, nil
}

// rest reconciles a suspended sandbox, and begins its resume once the spec asks for it.
func (e *Engine) rest(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	saved := s.Status.Saved
	if s.Spec.Suspended {
		summarize(s)
		if e.Registry != "" && saved.Reference == "" {
			return 0, e.push(ctx, s, saved)
		}
	}
	setDurable(s, saved)
	// A refused grant must not prevent a resume. It is reported again once the sandbox runs.
	grantErr := e.grant(ctx, s)
	if problem.Denied.Ignore(grantErr) != nil {
		return 0, grantErr
	}
	if !s.Spec.Suspended {
		enter(s, api.Resuming)
		return 0, nil
	}
	template, err := TemplateOf(ctx, e.Resources, s.Namespace, s.Status.Origin)
	if err != nil {
		return 0, err
	}
	limit := template.Spec.SuspendedLimit()
	after, err := e.expire(ctx, s, limit, fmt.Sprintf("it was suspended for %v, its template's keepSuspended", limit))
	if err != nil || grantErr != nil {
		return 0, errors.Join(err, grantErr)
	}
	s.Status.ObservedGeneration = s.Generation
	return sooner(after, e.removeObsolete(ctx, s)), nil
}

func (e *Engine) resume(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	if noteNode(s, pod) {
		return 0, nil
	}
	if pod.State > Started || s.Spec.Suspended && pod.State != Started {
		return e.callOffResume(ctx, s, pod)
	}
	saved := s.Status.Saved
	if pod.Node != "" && !slices.Contains(saved.Nodes, pod.Node) {
		saved.Nodes = append(saved.Nodes, pod.Node)
		return 0, nil
	}
	if !e.mayStart(ctx, s, pod) {
		return askAgain, nil
	}
	running, err := e.bringUp(ctx, s, pod, saved)
	if err != nil {
		return 0, e.failIfLost(ctx, s, err)
	}
	if running {
		s.Status.Saved = nil
		s.Status.Obsolete = append(s.Status.Obsolete, *saved)
		meta.RemoveStatusCondition(&s.Status.Conditions, api.Durable)
		enterRunning(s)
	}
	return 0, nil
}

// callOffResume takes a sandbox back to Suspended if its new pod has ended, or is no longer
// wanted. Nobody has used that pod, so the sandbox keeps the snapshot that it had.
func (e *Engine) callOffResume(ctx context.Context, s *api.Sandbox, pod PodStatus) (time.Duration, error) {
	if after, err := e.abandonPod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	enter(s, api.Suspended)
	if pod.failed() {
		return 0, problem.Internal.Errorf("its pod has ended: %s", pod.Message)
	}
	return 0, nil
}

// retrying reports whether a sandbox is making another attempt at a suspend or a resume that has failed.
// The first steps of that attempt succeed, perhaps at once. If they cleared the failure, a caller
// who waits for the outcome might never see it.
func retrying(s *api.Sandbox) bool {
	stalled := meta.FindStatusCondition(s.Status.Conditions, api.Stalled)
	if stalled == nil || stalled.ObservedGeneration != s.Generation || problem.Kind(stalled.Reason) == problem.Unavailable {
		return false
	}
	resuming := !s.Spec.Suspended && (s.Status.Phase == api.Suspended || s.Status.Phase == api.Resuming)
	return resuming || saving(s)
}

// saving reports whether a sandbox is being saved for a suspend, or waits for that.
func saving(s *api.Sandbox) bool {
	phase := s.Status.Phase
	return phase == api.Running && s.Spec.Suspended || phase == api.Suspending && s.Status.Saved.Taken == nil
}

// failIfLost handles the error of a step that needs the sandbox's snapshot. If the only node
// that had the snapshot says that it is gone, the sandbox fails. Any other error is returned.
func (e *Engine) failIfLost(ctx context.Context, s *api.Sandbox, err error) error {
	saved := s.Status.Saved
	if !problem.NotFound.Is(err) || saved.Reference != "" {
		return err
	}
	if ending, askErr := e.ending(ctx, s, saved.Nodes[0], saved.Name); askErr != nil || ending.Saved != nil {
		return err
	}
	_, err = fail(s, problem.NotFound.Errorf("its snapshot %s is no longer on the node %s", saved.Name, saved.Nodes[0]))
	return err
}
