package engine

import (
	"cmp"
	"context"
	"errors"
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
	if !starting {
		e.refill.forget(s)
	}
	if failed || !starting && !s.RollingBack() {
		e.starts.leave(s)
	}
	if failed || !saving(s) {
		e.saves.leave(s)
	}
}

// bringUp takes a pod one step towards running, and reports whether its workspace answers.
func (e *Engine) bringUp(
	ctx context.Context, s *api.Sandbox, pod PodStatus, from *api.Stored,
) (running bool, err error) {
	if pod.State == Absent {
		var proceed bool
		if pod, proceed, err = e.providePod(ctx, s, from); !proceed {
			return false, err
		}
	}
	s.Status.Node = pod.Node
	s.Status.Message = pod.Message
	switch {
	case pod.Node == "":
		return false, e.relieve(ctx, pod, from)
	case pod.State == Starting:
		return false, e.supply(ctx, s, from)
	}
	err = e.unlessKilled(ctx, s, func(ctx context.Context) error {
		if pod.Standby {
			if err := e.claim(ctx, s, pod, from); err != nil {
				return err
			}
		}
		return e.ping(ctx, s)
	})
	if err != nil {
		return false, err
	}
	s.Status.Pod = pod.Name
	e.refill.noteUse()
	return true, nil
}

// providePod reserves a standby pod for a sandbox that has no pod, or else creates one. proceed is
// false if the status must be saved before the pod is used.
func (e *Engine) providePod(
	ctx context.Context, s *api.Sandbox, from *api.Stored,
) (pod PodStatus, proceed bool, err error) {
	if s.Status.Message == waitingForTurn {
		s.Status.Message = "" // This is saved first, since the start may take long.
		return pod, false, nil
	}
	pod, err = e.reserveStandby(ctx, s, from)
	if err == nil && pod.State == Absent {
		pod, err = e.createPod(ctx, s, from)
	}
	if err != nil {
		return pod, false, err
	}
	// A copy of a snapshot must be recorded before it is made, so the next step does the pull.
	if pod.State != Started || from != nil && pod.Node != from.Nodes[0] && pod.Standby {
		s.Status.Node = pod.Node
		s.Status.Message = "waiting for pod " + cmp.Or(pod.Name, s.PodName())
		return pod, false, nil
	}
	return pod, true, nil
}

func (e *Engine) createPod(ctx context.Context, s *api.Sandbox, from *api.Stored) (PodStatus, error) {
	err := e.unlessKilled(ctx, s, func(ctx context.Context) error { return e.Pods.Create(ctx, s, from) })
	if errors.Is(err, ErrNoQuota) {
		// The quota's own error is the one to report.
		if freed, _ := e.makeRoom(ctx, func(p StandbyPod) bool { return p.Namespace == s.Namespace }); freed {
			err = problem.Unavailable.Errorf("a standby pod is making room: %w", err)
		}
	}
	if err != nil {
		return PodStatus{}, err
	}
	return e.Pods.Get(ctx, s)
}

// relieve has standby pods make room for a pod that fits on no node.
func (e *Engine) relieve(ctx context.Context, pod PodStatus, from *api.Stored) error {
	if !pod.Crowded || time.Since(pod.Created) > crowdedFor {
		return nil
	}
	freed, err := e.makeRoom(ctx, func(p StandbyPod) bool { return p.canGet(from) })
	if freed {
		return problem.Unavailable.Errorf("a standby pod is making room: %s", pod.Message)
	}
	return err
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
	client.User = root // The template's user may not have been added yet.
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	// The error of the last ping says more than that of the poll.
	_ = poll.Until(ctx, workspaceTimeout/8, "the sandbox", func() (bool, error) {
		_, err = workspace.Call(ctx, client, wire.Ping, &wire.Nothing{})
		return !transient(err), nil
	})
	return err
}
