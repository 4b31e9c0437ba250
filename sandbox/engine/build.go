package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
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
	origin := &api.Origin{Template: recipe.Template, Built: b.Spec.Alias, Machine: machine}
	cache, reused, err := e.findCached(ctx, b, base)
	if err == nil && reused > 0 {
		err = e.followCachedImage(ctx, b.Namespace, origin, cache[0])
		if problem.NotFound.Is(err) {
			cache, reused, err = nil, 0, nil // A cold start pulls the image again.
		}
	}
	if err != nil {
		return err
	}
	for _, step := range recipe.Inherited[min(reused, len(recipe.Inherited)):] {
		if step.Copy != nil {
			return problem.WrongState.Errorf("its base has copied files (%.200s), and no saved result of that "+
				"step fits this build: keep the base's image and size, or build the base again", step)
		}
	}
	b.Status.Origin = origin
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
	return machine, api.Digest(template.UID, machine, template.Spec.Files), err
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
	if !b.Status.Begun && b.Status.Done == 0 && b.Status.Reused == 0 {
		if err := e.adoptColdStart(ctx, b, worker); err != nil {
			return 0, err
		}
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
		return 0, nil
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

// adoptColdStart completes a build's origin from its sandbox, which has started from the template. It
// fails if that has changed meanwhile, since the steps would then be cached under the wrong digest.
func (e *Engine) adoptColdStart(ctx context.Context, b *api.Build, worker *api.Sandbox) error {
	_, base, err := e.baseOf(ctx, b)
	if err != nil {
		return err
	}
	if base != b.Status.Base {
		return problem.WrongState.Errorf("the template %q has changed meanwhile", b.Spec.Recipe.Template)
	}
	b.Status.Origin.Machine = worker.Status.Origin.Machine
	return nil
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

func (e *Engine) finishBuild(ctx context.Context, b *api.Build) (time.Duration, error) {
	e.announceEnd(b)
	if err := e.dropSandboxes(ctx, b); err != nil {
		return 0, err
	}
	return 0, e.dropUnused(ctx, b)
}
