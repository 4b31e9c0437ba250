package engine

// A Snapshot and a Fork may name an ordinary pod, which is one that runs no sandbox. Only a cluster has those.

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/shim/plan"
)

// OrdinaryPods gives the engine the pods that run no sandbox.
type OrdinaryPods interface {
	// Describe fails with NotFound if there is no such pod, and with Invalid if it is not an ordinary pod in a zone.
	Describe(ctx context.Context, namespace, name string) (PodStatus, error)
	// CheckFork fails if the fork's pod cannot have children.
	CheckFork(context.Context, *api.Fork) error
	// CreateChild makes a copy of the fork's pod, which starts from a snapshot. It succeeds if it has done so before.
	CreateChild(ctx context.Context, f *api.Fork, child metav1.ObjectMeta, from *api.Stored) error
}

var errNoCluster = problem.Unsupported.Errorf("spec.pod needs a cluster")

// selectOrdinaryPod is selectPod for a snapshot that names a pod.
func (e *Engine) selectOrdinaryPod(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	if e.Ordinary == nil {
		return fail(s, errNoCluster)
	}
	stored := stateOf(s)
	if stored == nil {
		pod, err := e.Ordinary.Describe(ctx, s.Namespace, s.Spec.Pod)
		switch {
		case err != nil:
			return fail(s, err)
		case pod.State == Starting:
			s.Status.Message = pod.Message
			return soon, nil
		case pod.State != Started:
			return fail(s, problem.WrongState.Errorf("the pod %q has stopped running", s.Spec.Pod))
		}
		stored = newStored(s, pod.Node)
	}
	s.Status.Pod = s.Spec.Pod
	s.Status.Stored = stored
	enter(s, api.Saving)
	return 0, nil
}

// stateOf returns where a pod's stop has left its state, or nil if the snapshot is no such state.
func stateOf(s *api.Snapshot) *api.Stored {
	if s.Spec.Stop == nil {
		return nil
	}
	return &api.Stored{Name: plan.StateName(string(s.Spec.Stop.PodUID)), Nodes: []string{s.Spec.Stop.Node}}
}

// adoptState is takeSnapshot for a pod that has suspended itself.
func (e *Engine) adoptState(ctx context.Context, s *api.Snapshot) (time.Duration, error) {
	stored := s.Status.Stored
	saved, err := e.FindOn(ctx, stored.Nodes[0], s.Namespace, stored.Name)
	if err == nil && saved == nil {
		err = problem.NotFound.Errorf("the node %s does not have it", stored.Nodes[0])
	}
	if err != nil {
		return fail(s, err)
	}
	noteSaved(stored, *saved)
	return 0, nil
}

// FindOn describes a node's copy of a snapshot, and returns nil if there is none. It fails with
// NotFound if the node is gone for good.
func (e *Engine) FindOn(ctx context.Context, node, namespace, snapshot string) (*nodeapi.Saved, error) {
	ending, err := e.AskEnding(ctx, node, nodeapi.EndingQuery{Pod: nodeapi.Name{Namespace: namespace}, Snapshot: snapshot})
	return ending.Saved, err
}

// Supply has a node fetch a saved snapshot for a pod that is on it. It fails with WrongState if the node cannot get it.
func (e *Engine) Supply(ctx context.Context, s *api.Snapshot, node string) error {
	stored := s.Status.Stored
	elsewhere := !slices.Contains(stored.Nodes, node)
	if elsewhere {
		if stored.Reference == "" {
			return problem.WrongState.Errorf("only the node %s has the snapshot %q, the pod is on %s, "+
				"and the controller has no registry", stored.Nodes[0], s.Name, node)
		}
		if err := e.noteCopy(ctx, s, node); err != nil {
			return err
		}
	}
	if err := e.pull(ctx, s.Namespace, stored, node); err != nil {
		return err
	}
	if elsewhere && s.Spec.Stop == nil {
		e.tellNames(ctx, s, node)
	}
	return nil
}

// checkOfSandbox refuses the snapshot of an ordinary pod, which the users of sandboxes must not get.
func checkOfSandbox(s *api.Snapshot) error {
	if s.Spec.Pod != "" {
		return problem.Invalid.Errorf("the snapshot %q is of an ordinary pod, and not of a sandbox", s.Name)
	}
	return nil
}

// snapshotParentPod is snapshotParent for a fork that names a pod.
func (e *Engine) snapshotParentPod(ctx context.Context, f *api.Fork) error {
	if e.Ordinary == nil {
		return errNoCluster
	}
	if err := e.Ordinary.CheckFork(ctx, f); err != nil {
		return err
	}
	return e.createSnapshot(ctx, f, api.SnapshotSpec{Pod: f.Spec.Pod})
}

// observePod is observe for a child that is an ordinary pod.
func (e *Engine) observePod(ctx context.Context, f *api.Fork, child *api.Child) error {
	pod, err := e.Ordinary.Describe(ctx, f.Namespace, child.Name)
	switch {
	case transient(err):
		return err
	case err != nil, pod.State == Stopping:
		child.Reason, child.Message = string(problem.NotFound), "it was deleted"
	case pod.State == Starting:
		f.Status.Message = pod.Message
	case pod.State == Ended && pod.Message != "":
		child.Reason, child.Message = string(problem.Internal), pod.Message
	default:
		child.Started = true
	}
	return nil
}
