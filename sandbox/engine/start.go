package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// start takes a new sandbox to Running.
func (e *Engine) start(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	var snapshot *api.Snapshot
	if s.StartsFrom() != "" {
		var err error
		snapshot, err = e.savedSnapshot(ctx, s)
		if snapshot == nil {
			return wait(s, err)
		}
	}
	if s.Status.Origin == nil {
		if err := e.resolve(ctx, s, snapshot); err != nil || s.Status.Origin == nil {
			return wait(s, err)
		}
		return 0, nil
	}
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	if noteNode(s, pod) {
		return 0, nil
	}
	if pod.State > Started {
		return e.startEnded(ctx, s, pod)
	}
	// The time that the sandbox has waited for its turn does not count.
	var left time.Duration
	if pod.State == Starting {
		left = startTimeLeft(s, pod.Created)
	}
	if left < 0 {
		return fail(s, problem.TimedOut.Errorf(
			"its pod has not started within %d s: %s", s.Spec.StartTimeoutSeconds, pod.Message))
	}
	var from *api.Stored
	if snapshot != nil {
		from = snapshot.Status.Stored
		if pod.Node != "" && pod.Node != from.Nodes[0] {
			if err := e.noteCopy(ctx, snapshot, pod.Node); err != nil {
				return 0, err
			}
		}
	}
	// A standby pod that loads no snapshot is so little work that it needs no turn.
	if pod.State == Absent && from == nil {
		if pod, err = e.reserveStandby(ctx, s, nil); err != nil {
			return 0, err
		}
	}
	if !e.mayStart(ctx, s, pod) {
		return askAgain, nil
	}
	running, err := e.bringUp(ctx, s, pod, from)
	if errors.Is(err, ErrNoQuota) && startTimeLeft(s, s.CreationTimestamp.Time) < 0 {
		err = problem.Exhausted.Errorf("after %d s, %w", s.Spec.StartTimeoutSeconds, err)
	}
	if running && snapshot == nil {
		err = e.furnish(ctx, s)
	} else if running && s.Status.Node != from.Nodes[0] {
		e.tellNames(ctx, snapshot, s.Status.Node)
	}
	if err != nil {
		return fail(s, err)
	}
	if running {
		enterRunning(s)
	}
	return left, nil
}

// startEnded handles a first pod that has ended before its sandbox was handed out. If the pod
// only had to leave its node, was rejected there, or was a standby pod, the sandbox gets another. Otherwise it fails.
func (e *Engine) startEnded(ctx context.Context, s *api.Sandbox, pod PodStatus) (time.Duration, error) {
	if pod.failed() {
		ending, _ := e.ending(ctx, s, s.Status.Node, s.SuspendName()) // Without an answer, the pod's message will do.
		if ending.Saved == nil {
			return fail(s, errLost(ending, pod))
		}
	}
	return e.abandonPod(ctx, s)
}

// startTimeLeft returns what remains of the start timeout, counted from a time. It returns 0 if there is none.
func startTimeLeft(s *api.Sandbox, from time.Time) time.Duration {
	if s.Spec.StartTimeoutSeconds == 0 {
		return 0
	}
	return cmp.Or(time.Until(from.Add(seconds(s.Spec.StartTimeoutSeconds))), -1)
}

// wait handles a sandbox whose template or snapshot is not ready. That is normal when
// one manifest creates both.
func wait(s *api.Sandbox, err error) (time.Duration, error) {
	if err != nil && (!problem.NotFound.Is(err) || s.Labels[api.KeyLabel] != "") {
		return fail(s, err)
	}
	if startTimeLeft(s, s.CreationTimestamp.Time) < 0 {
		return fail(s, problem.TimedOut.Errorf("its template or snapshot was not ready within %d s",
			s.Spec.StartTimeoutSeconds))
	}
	return soon, err
}
