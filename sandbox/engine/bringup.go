package engine

import (
	"context"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// mayStart reports whether a sandbox has a pod or may make one now. Resumes go before first starts.
func (e *Engine) mayStart(ctx context.Context, s *api.Sandbox, pod PodStatus) bool {
	if pod.Unschedulable {
		e.starts.leave(s) // The pod loads no node, and may wait for a long time.
	}
	if pod.State != Absent || e.starts.take(s, s.Status.Phase == api.Resuming, e.Pods.Concurrency(ctx), e.Requeue) {
		return true
	}
	s.Status.Message = waitingForTurn
	return false
}

// giveUpTurns ends the turns that a sandbox no longer needs after a step. A step that has
// failed is tried again only after a pause, during which others go on.
func (e *Engine) giveUpTurns(s *api.Sandbox, stepErr error) {
	phase := s.Status.Phase
	failed := stepErr != nil && !problem.Conflict.Is(stepErr)
	starting := phase == api.Pending || phase == api.Resuming
	if failed || !starting {
		e.starts.leave(s)
	}
	saving := phase == api.Running && s.Spec.Suspended || phase == api.Suspending && s.Status.Saved.Taken == nil
	if failed || !saving {
		e.saves.leave(s)
	}
}

// bringUp takes a pod one step towards running, and reports whether its workspace answers.
func (e *Engine) bringUp(
	ctx context.Context, s *api.Sandbox, pod PodStatus, from *api.Stored,
) (running bool, err error) {
	if pod.State == Absent && s.Status.Message == waitingForTurn {
		s.Status.Message = "" // This is saved first, since the start may take long.
		return false, nil
	}
	if pod.State == Absent {
		err := e.unlessKilled(ctx, s, func(ctx context.Context) error { return e.Pods.Create(ctx, s, from) })
		if err != nil {
			return false, err
		}
		if pod, err = e.Pods.Get(ctx, s); err != nil {
			return false, err
		}
		// A copy of a snapshot must be recorded before it is made, so the next step does the pull.
		if pod.State != Started {
			s.Status.Node = pod.Node
			s.Status.Message = "waiting for pod " + s.PodName()
			return false, nil
		}
	}
	s.Status.Node = pod.Node
	s.Status.Message = pod.Message
	if pod.Node == "" {
		return false, nil
	}
	if pod.State == Starting {
		return false, e.supply(ctx, s, from)
	}
	err = e.unlessKilled(ctx, s, func(ctx context.Context) error { return e.ping(ctx, s) })
	return err == nil, err
}

// noteNode records the node of a sandbox's pod, and reports whether that is news. The status
// must be saved before the pod is deleted, since the pod may leave a snapshot on that node.
func noteNode(s *api.Sandbox, pod PodStatus) (changed bool) {
	if pod.Node == "" || pod.Node == s.Status.Node {
		return false
	}
	s.Status.Node = pod.Node
	return true
}

// abandonPod deletes a pod that nobody has used, so that the sandbox can get another. While
// the pod still exists, it returns the time until the next check.
func (e *Engine) abandonPod(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	if s.Status.Node != "" {
		s.Status.Obsolete = append(s.Status.Obsolete, *stopSnapshot(s))
	}
	nextLife(s)
	return 0, nil
}

// enterRunning notes that a sandbox's new pod answers.
func enterRunning(s *api.Sandbox) {
	enter(s, api.Running)
	s.Status.Started = s.Status.Since
}

// supply gives a pod's node what it needs to restore a snapshot that is in the registry.
func (e *Engine) supply(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	if from == nil || from.Reference == "" {
		return nil
	}
	if err := e.pull(ctx, s.Namespace, from, s.Status.Node); err != nil {
		return err
	}
	if chooser, ok := e.Pods.(imageChooser); ok {
		return chooser.ChooseImage(ctx, s, from)
	}
	return nil
}

// ping waits for the workspace, which has been started but may not be listening yet.
func (e *Engine) ping(ctx context.Context, s *api.Sandbox) (err error) {
	client := Workspace(e.Node, s)
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	// The error of the last ping says more than that of the poll.
	_ = poll.Until(ctx, workspaceTimeout/8, "the sandbox", func() (bool, error) {
		_, err = workspace.Call(ctx, client, wire.Ping, &wire.Nothing{})
		return !transient(err), nil
	})
	return err
}
