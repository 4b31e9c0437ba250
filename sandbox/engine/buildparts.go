package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A build's parts are ordinary sandboxes and snapshots, which their own reconcilers look after.

// workerOf returns the sandbox in which a build's steps run, or nil until that is running.
func (e *Engine) workerOf(ctx context.Context, b *api.Build) (*api.Sandbox, error) {
	worker, err := e.awake(ctx, b.Namespace, b.Worker())
	begun := b.Status.Done > 0 || b.Status.Begun || b.Status.Saving != ""
	if !problem.NotFound.Is(err) || begun {
		return worker, err
	}
	spec := api.SandboxSpec{
		Source:   api.Source{Template: b.Spec.Recipe.Template},
		Choice:   b.Spec.Choice,
		Settings: api.Settings{Capabilities: b.Spec.Recipe.Capabilities, StartTimeoutSeconds: int32(stepTimeout.Seconds())},
	}
	if cache := b.Status.Cache; len(cache) > 0 {
		spec.Source = api.Source{Snapshot: cache[len(cache)-1].Snapshot}
	}
	return nil, e.Resources.Create(ctx, &api.Sandbox{ObjectMeta: b.Part(b.Worker()), Spec: spec})
}

// awake returns one of a build's sandboxes, or nil until it is running. It resumes one that a drain has suspended.
func (e *Engine) awake(ctx context.Context, namespace, name string) (*api.Sandbox, error) {
	s, err := resource.Get[api.Sandbox](ctx, e.Resources, namespace, name)
	switch {
	case err != nil:
		return nil, err
	case !api.OfBuild(s):
		return nil, problem.Exists.Errorf("the sandbox %q is not this build's", name)
	case s.Status.Phase == api.Failed:
		return nil, problem.Kind(s.Status.Reason).Errorf("its sandbox has failed: %s", s.Status.Message)
	case s.Status.Phase == api.Suspended && s.Spec.Suspended:
		s.Spec.Suspended = false
		return nil, e.Resources.Update(ctx, s)
	case s.Status.Phase != api.Running || s.Spec.Suspended || api.EndOf(s) != "":
		return nil, nil
	}
	return s, nil
}

// awaitSaved has the snapshot taken that the build waits for. The last one completes the build.
func (e *Engine) awaitSaved(ctx context.Context, b *api.Build) (time.Duration, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, b.Namespace, b.Status.Saving)
	if problem.NotFound.Is(err) {
		snapshot = &api.Snapshot{ObjectMeta: b.Part(b.Status.Saving), Spec: api.SnapshotSpec{Sandbox: b.Worker()}}
		err = e.Resources.Create(ctx, snapshot)
	}
	if err != nil {
		return 0, err
	}
	switch status := snapshot.Status; {
	case snapshot.Spec.Sandbox != b.Worker():
		return 0, problem.Exists.Errorf("the snapshot %q is not this build's", snapshot.Name)
	case status.Phase == api.Failed:
		return 0, problem.Kind(status.Reason).Errorf("its snapshot has failed: %s", status.Message)
	case !snapshot.Usable():
		return buildPatience, nil
	}
	b.Status.Saving = ""
	if snapshot.Name == b.Result() {
		note(b, "The template is ready")
		enter(b, api.Succeeded)
	}
	return 0, nil
}

// originOf returns what the sandboxes that start from a snapshot of this one inherit.
func (e *Engine) originOf(ctx context.Context, s *api.Sandbox) (*api.Origin, error) {
	if api.OfBuild(s) {
		b, err := resource.Get[api.Build](ctx, e.Resources, s.Namespace, s.Labels[api.BuildLabel])
		if err != nil {
			return nil, err
		}
		return cmp.Or(b.Status.Origin, s.Status.Origin), nil
	}
	origin := *s.Status.Origin
	origin.Env = GivenEnv(s)
	return &origin, nil
}

// dropSandboxes deletes a build's worker, and its holder unless another build may still need that.
func (e *Engine) dropSandboxes(ctx context.Context, b *api.Build) error {
	for _, name := range []string{b.Worker(), b.Holder()} {
		s, err := resource.Get[api.Sandbox](ctx, e.Resources, b.Namespace, name)
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
		if err != nil || !api.OfBuild(s) || s.DeletionTimestamp != nil {
			continue
		}
		if name == b.Holder() {
			others, err := e.otherBuilds(ctx, b)
			needs := func(other api.Build) bool { return !other.Finished() && other.Holder() == name }
			if err != nil || slices.ContainsFunc(others, needs) {
				return err
			}
		}
		if err := e.Resources.Delete(ctx, s); problem.NotFound.Ignore(err) != nil {
			return err
		}
	}
	return nil
}

// wakeBuild has the build that made an object look at it, if there is such a build.
func (e *Engine) wakeBuild(o api.Object) {
	if name := o.GetLabels()[api.BuildLabel]; name != "" {
		e.Requeue(&api.Build{ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: name}})
	}
}
