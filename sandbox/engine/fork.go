package engine

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// forkPatience is how often a fork looks at its snapshot and its children unasked. It is woken each
// time that one of them enters a phase, so this is only for those that stall or are killed.
const forkPatience = 5 * time.Second

// Forks returns the Reconciler of forks. A fork derives the names of its snapshot and
// its children from its own name, so a repeated step creates nothing twice.
func (e *Engine) Forks() Reconciler { return reconciler(e, e.advanceFork, e.dropSnapshot) }

func (e *Engine) advanceFork(ctx context.Context, f *api.Fork) (time.Duration, error) {
	switch f.Status.Phase {
	case "":
		if err := e.snapshotParent(ctx, f); err != nil {
			return fail(f, err)
		}
		enter(f, api.Saving)
		return 0, nil
	case api.Saving:
		return e.spawn(ctx, f)
	case api.Running:
		return e.count(ctx, f)
	}
	if _, err := e.dropSnapshot(ctx, f); err != nil {
		return 0, err
	}
	return e.expire(ctx, f, seconds(f.Spec.TTLSecondsAfterFinished), "it has finished")
}

// ForkUID is the annotation that distinguishes a fork's objects from those of an
// earlier fork with the same name.
const ForkUID = api.Group + "/fork-uid"

func madeBy(f *api.Fork, name string) metav1.ObjectMeta {
	labels := map[string]string{}
	maps.Copy(labels, f.Labels)
	labels[api.ForkLabel] = f.Name
	return metav1.ObjectMeta{
		Namespace:   f.Namespace,
		Name:        name,
		Labels:      labels,
		Annotations: map[string]string{ForkUID: string(f.UID)},
	}
}

// WakeFork has the fork that made an object look at it, if there is such a fork.
func (e *Engine) WakeFork(o api.Object) {
	if name := o.GetLabels()[api.ForkLabel]; name != "" && o.GetAnnotations()[ForkUID] != "" {
		e.Requeue(&api.Fork{ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: name}})
	}
}

// stillForking reports whether an object was made by a fork that has not finished.
func (e *Engine) stillForking(ctx context.Context, o api.Object) (bool, error) {
	uid := o.GetAnnotations()[ForkUID]
	if uid == "" {
		return false, nil
	}
	f, err := resource.Get[api.Fork](ctx, e.Resources, o.GetNamespace(), o.GetLabels()[api.ForkLabel])
	if err != nil {
		return false, problem.NotFound.Ignore(err)
	}
	finished := f.Status.Phase == api.Succeeded || f.Status.Phase == api.Failed || f.DeletionTimestamp != nil
	return string(f.UID) == uid && !finished, nil
}

// ensure creates an object, unless the fork has done so before.
func (e *Engine) ensure(ctx context.Context, f *api.Fork, o api.Object) error {
	err := e.Resources.Create(ctx, o)
	if !problem.Exists.Is(err) {
		return err
	}
	getErr := e.Resources.Get(ctx, o.GetNamespace(), o.GetName(), o)
	if getErr == nil && o.GetAnnotations()[ForkUID] == string(f.UID) {
		return nil
	}
	return err
}

// snapshotParent creates the fork's Snapshot.
func (e *Engine) snapshotParent(ctx context.Context, f *api.Fork) error {
	if f.Spec.Pod != "" {
		return e.snapshotParentPod(ctx, f)
	}
	parent, err := resource.Get[api.Sandbox](ctx, e.Resources, f.Namespace, f.Spec.Sandbox)
	if err != nil {
		return err
	}
	return e.createSnapshot(ctx, f, api.SnapshotSpec{Sandbox: parent.Name, Metadata: parent.Spec.Metadata})
}

func (e *Engine) createSnapshot(ctx context.Context, f *api.Fork, spec api.SnapshotSpec) error {
	if keep := f.Spec.Keep; keep != nil {
		spec.Alias, spec.TTLSeconds = keep.Alias, keep.TTLSeconds
	}
	return e.ensure(ctx, f, &api.Snapshot{ObjectMeta: madeBy(f, f.Name), Spec: spec})
}

func (e *Engine) spawn(ctx context.Context, f *api.Fork) (time.Duration, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, f.Namespace, f.Name)
	if err != nil {
		return fail(f, err)
	}
	p := snapshot.Status.Progress
	if p.Phase == api.Failed {
		return fail(f, problem.Kind(p.Reason).Errorf("%s", p.Message))
	}
	if stalled := meta.FindStatusCondition(p.Conditions, api.Stalled); stalled != nil {
		return 0, problem.Kind(stalled.Reason).Errorf("%s", stalled.Message)
	}
	if p.Phase != api.Saved {
		return forkPatience, nil
	}
	var children []api.Child
	for i, name := range f.ChildNames() {
		child := api.Child{Name: name}
		err := e.createChild(ctx, f, i, name, snapshot.Status.Stored)
		if transient(err) {
			return 0, err
		}
		if err != nil {
			child.Reason, child.Message = string(problem.KindOf(err)), err.Error()
		}
		children = append(children, child)
	}
	f.Status.Children = children
	enter(f, api.Running)
	return 0, nil
}

// createChild creates one child of a fork, counted from 0, unless it exists.
func (e *Engine) createChild(ctx context.Context, f *api.Fork, i int, name string, from *api.Stored) error {
	child := madeBy(f, name)
	if f.Spec.Pod != "" {
		return e.Ordinary.CreateChild(ctx, f, child, from)
	}
	s := &api.Sandbox{
		ObjectMeta: child,
		Spec:       api.SandboxSpec{Source: api.Source{Snapshot: f.Name}, Settings: f.ChildSettings(i)},
	}
	s.MarkCreated()
	return e.ensure(ctx, f, s)
}

// count waits until each child has started or failed.
func (e *Engine) count(ctx context.Context, f *api.Fork) (time.Duration, error) {
	var waiting, started int32
	for i := range f.Status.Children {
		child := &f.Status.Children[i]
		if !child.Started && child.Reason == "" {
			if err := e.observe(ctx, f, child); err != nil {
				return 0, err
			}
		}
		if child.Started {
			started++
		} else if child.Reason == "" {
			waiting++
		}
	}
	f.Status.Started = started
	if waiting > 0 {
		return forkPatience, nil
	}
	if err := e.startTimeouts(ctx, f); err != nil {
		return 0, err
	}
	if started < f.Spec.Count {
		return fail(f, problem.Internal.Errorf("%d of %d children have failed", f.Spec.Count-started, f.Spec.Count))
	}
	enter(f, api.Succeeded)
	return 0, nil
}

// startTimeouts renews the children of a fork that is about to finish. None of them has
// timed out so far, since their owner may have been waiting for all of them.
func (e *Engine) startTimeouts(ctx context.Context, f *api.Fork) error {
	for _, child := range f.Status.Children {
		if !child.Started || f.Spec.Child.TimeoutSeconds == 0 {
			continue
		}
		_, err := resource.Change(ctx, e.Resources, f.Namespace, child.Name, func(s *api.Sandbox) error {
			s.Spec.RenewedAt = new(metav1.Now())
			return nil
		})
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) observe(ctx context.Context, f *api.Fork, child *api.Child) error {
	if f.Spec.Pod != "" {
		return e.observePod(ctx, f, child)
	}
	s, err := resource.Get[api.Sandbox](ctx, e.Resources, f.Namespace, child.Name)
	switch {
	case problem.NotFound.Is(err), err == nil && api.EndOf(s) != "":
		child.Reason, child.Message = string(problem.NotFound), "it was killed"
	case err != nil:
		return err
	case s.Status.Phase == api.Failed:
		child.Reason, child.Message = s.Status.Reason, s.Status.Message
	default:
		child.Started = s.Status.Phase != "" && s.Status.Phase != api.Pending
	}
	return nil
}

// dropSnapshot deletes the fork's snapshot. A saved one stays if the spec keeps it, since it may have
// replaced another of its alias. It also stays if the parent has failed, since it is the parent's last state.
func (e *Engine) dropSnapshot(ctx context.Context, f *api.Fork) (time.Duration, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, f.Namespace, f.Name)
	if err != nil || snapshot.Annotations[ForkUID] != string(f.UID) || snapshot.DeletionTimestamp != nil {
		return 0, problem.NotFound.Ignore(err)
	}
	if snapshot.Status.Phase == api.Saved {
		parent, err := resource.Get[api.Sandbox](ctx, e.Resources, f.Namespace, f.Spec.Sandbox)
		if problem.NotFound.Ignore(err) != nil {
			return 0, err
		}
		if f.Spec.Keep != nil || err == nil && parent.Status.Phase == api.Failed {
			return 0, nil
		}
	}
	return 0, End(ctx, e.Resources, snapshot, "its fork has finished")
}
