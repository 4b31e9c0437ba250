package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// uploadLimit is how long a build may wait for its recipe.
	uploadLimit = time.Hour
	// buildLimit is how long a build may run. Each of its steps has stepTimeout.
	buildLimit = 4 * time.Hour
	// keepFailedBuild is how long a key's failed build stays, with its log and the results of its steps.
	keepFailedBuild = 24 * time.Hour
	// buildPatience is how often a build looks at its sandbox or its snapshot unasked.
	buildPatience = 5 * time.Second
)

// Builds returns the Reconciler of builds.
//
//	Pending ─► Running ─► Succeeded or Failed
//
// A build derives the names of its sandboxes, its snapshots and its commands from its own, so a
// repeated step does nothing twice.
func (e *Engine) Builds() Reconciler { return reconciler(e, e.advanceBuild, e.finishBuild) }

func (e *Engine) advanceBuild(ctx context.Context, b *api.Build) (time.Duration, error) {
	if b.Status.Phase == "" {
		enter(b, api.Pending)
		return 0, nil
	}
	if b.Spec.Alias == "" {
		if stale, after, err := e.retireStale(ctx, b); stale || err != nil {
			return after, err
		}
	}
	switch {
	case b.Finished():
		return e.keepBuild(ctx, b)
	case b.Spec.Recipe == nil:
		return e.expire(ctx, b, uploadLimit, "it was never given its steps")
	case b.Status.Phase == api.Pending:
		return failBuild(b, e.planBuild(ctx, b))
	case time.Since(b.Status.Since.Time) > buildLimit:
		return failBuild(b, problem.TimedOut.Errorf("it has not ended within %v", buildLimit))
	}
	after, err := e.runBuild(ctx, b)
	if err != nil {
		return failBuild(b, err)
	}
	return after, nil
}

// failBuild is fail, with a last line in the build's log.
func failBuild(b *api.Build, err error) (time.Duration, error) {
	if err != nil && !transient(err) {
		note(b, "The build has failed: "+firstLine(err.Error()))
	}
	return fail(b, err)
}

// planBuild settles the build's machine, and finds the steps that an earlier build has done.
func (e *Engine) planBuild(ctx context.Context, b *api.Build) error {
	recipe := b.Spec.Recipe
	if err := recipe.Check(); err != nil {
		return err
	}
	machine, base, err := e.baseOf(ctx, b)
	if err != nil {
		return err
	}
	cache, reused, err := e.findCached(ctx, b, base)
	if err != nil {
		return err
	}
	for _, step := range recipe.Inherited[min(reused, len(recipe.Inherited)):] {
		if step.Copy != nil {
			return problem.WrongState.Errorf("its base has copied files (%.200s), and no saved result of that "+
				"step fits this build: keep the base's image and size, or build the base again", step)
		}
	}
	b.Status.Origin = &api.Origin{Template: recipe.Template, Built: b.Spec.Alias, Machine: machine}
	b.Status.Base = base
	b.Status.Cache = cache
	b.Status.Reused = int32(reused)
	note(b, "FROM "+machine.Image)
	enter(b, api.Running)
	return nil
}

// baseOf returns the machine that a build begins with, and a digest of all that its first step depends on.
func (e *Engine) baseOf(ctx context.Context, b *api.Build) (_ api.Machine, base string, _ error) {
	template, err := e.checkedTemplate(ctx, b.Namespace, b.Spec.Recipe.Template)
	if err == nil && b.Spec.Alias != "" {
		err = template.CheckBuilds()
	}
	if err != nil {
		return api.Machine{}, "", err
	}
	machine, err := template.Choose(b.Spec.Choice)
	return machine, digest(template.UID, machine, template.Spec.Files), err
}

// runBuild takes a running build one step further.
func (e *Engine) runBuild(ctx context.Context, b *api.Build) (time.Duration, error) {
	worker, err := e.workerOf(ctx, b)
	if worker == nil {
		return buildPatience, err
	}
	if b.Status.Saving != "" {
		return e.awaitSaved(ctx, b)
	}
	steps := b.Spec.Recipe.All()
	index := int(b.Status.Done)
	run := stepRun{Engine: e, build: b, worker: worker}
	if index == len(steps) {
		if err := run.startServers(ctx); err != nil {
			return 0, err
		}
		note(b, "Saving the template")
		b.Status.Saving = b.Result()
		return 0, nil
	}
	step := steps[index]
	reused := b.Status.Done < b.Status.Reused
	if !b.Status.Begun {
		b.Status.Begun = true
		note(b, heading(index, len(steps), step, reused))
		return 0, e.checkBase(ctx, b)
	}
	if err := run.apply(ctx, step, reused); err != nil {
		return 0, fmt.Errorf("%.200s: %w", firstLine(step.String()), err)
	}
	if step.Saved() && !reused {
		if err := e.planCache(ctx, b); err != nil {
			return 0, err
		}
	}
	b.Status.Done++
	b.Status.Begun = false
	b.Status.Read = 0
	return 0, nil
}

func heading(index, count int, step api.Step, reused bool) string {
	text := fmt.Sprintf("[%d/%d] %.200s", index+1, count, firstLine(step.String()))
	if reused {
		return "CACHED " + text
	}
	return text
}

// checkBase fails if the template has changed while the build's sandbox was starting from it. The
// results of the steps would otherwise be cached under the wrong digest.
func (e *Engine) checkBase(ctx context.Context, b *api.Build) error {
	if b.Status.Done > 0 {
		return nil
	}
	_, base, err := e.baseOf(ctx, b)
	if err == nil && base != b.Status.Base {
		err = problem.WrongState.Errorf("the template %q has changed meanwhile", b.Spec.Recipe.Template)
	}
	return err
}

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
	case !usable(snapshot):
		return buildPatience, nil
	}
	b.Status.Saving = ""
	if snapshot.Name == b.Result() {
		note(b, "The template is ready")
		enter(b, api.Succeeded)
	}
	return 0, nil
}

func usable(s *api.Snapshot) bool { return s.Status.Phase == api.Saved && api.EndOf(s) == "" }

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
	origin.Env = Env(s, nil)
	return &origin, nil
}

// keepBuild attends to a build that has finished.
func (e *Engine) keepBuild(ctx context.Context, b *api.Build) (time.Duration, error) {
	if err := e.dropSandboxes(ctx, b); err != nil {
		return 0, err
	}
	switch {
	case b.Status.Phase == api.Failed:
		return e.expireFailed(ctx, b, keepFailedBuild)
	case b.Spec.Alias == "":
		return 0, nil
	}
	return e.keepTags(ctx, b)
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
		others, err := e.otherBuilds(ctx, b)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(others, func(o api.Build) bool { return !o.Finished() && o.Holder() == name }) {
			continue
		}
		if err := e.Resources.Delete(ctx, s); problem.NotFound.Ignore(err) != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) finishBuild(ctx context.Context, b *api.Build) (time.Duration, error) {
	e.announceEnd(b)
	if err := e.dropSandboxes(ctx, b); err != nil {
		return 0, err
	}
	return 0, e.dropUnused(ctx, b)
}

// wakeBuild has the build that made an object look at it, if there is such a build.
func (e *Engine) wakeBuild(o api.Object) {
	if name := o.GetLabels()[api.BuildLabel]; name != "" {
		e.Requeue(&api.Build{ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: name}})
	}
}
