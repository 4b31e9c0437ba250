package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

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
	return fail(s, errLost(ending, pod))
}

func errLost(ending nodeapi.Ending, pod PodStatus) error {
	return problem.Internal.Errorf("%s", cmp.Or(ending.Cause, "its pod has ended: "+pod.Message))
}

// ending asks a node whether it has a snapshot of the sandbox, or else how the sandbox's
// pod has ended. It fails with NotFound if the node is gone for good.
func (e *Engine) ending(ctx context.Context, s *api.Sandbox, on, snapshot string) (nodeapi.Ending, error) {
	started := cmp.Or(s.Status.Started, s.Status.Since, &s.CreationTimestamp)
	return e.AskEnding(ctx, on, nodeapi.EndingQuery{Pod: PodOf(s), Snapshot: snapshot, Started: started.Time})
}

// AskEnding asks a node how a pod has ended. It fails with NotFound if the node is gone for good,
// and otherwise with Unavailable.
func (e *Engine) AskEnding(ctx context.Context, on string, query nodeapi.EndingQuery) (nodeapi.Ending, error) {
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	node, err := e.Node(ctx, on)
	if err != nil {
		return nodeapi.Ending{}, err
	}
	ending, err := node.Ending(ctx, query)
	if err != nil {
		return ending, problem.Unavailable.Errorf("%w", err)
	}
	return ending, nil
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
