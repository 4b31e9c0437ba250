package engine

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/log"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A template that starts warm has one Build. A change of the template changes that build's name, so
// another is made, and the old one finds itself stale.

// retryBuild is how long a template's failed build answers for new sandboxes. The next one after that has it tried again.
const retryBuild = time.Minute

// warmBuild returns the build of a template that starts warm. It creates that if necessary.
func (e *Engine) warmBuild(ctx context.Context, t *api.SandboxTemplate) (*api.Build, error) {
	b, err := resource.Get[api.Build](ctx, e.Resources, t.Namespace, t.BuildName())
	if !problem.NotFound.Is(err) {
		return b, err
	}
	b = &api.Build{
		ObjectMeta: metav1.ObjectMeta{Namespace: t.Namespace, Name: t.BuildName()},
		Spec:       api.BuildSpec{Recipe: t.Recipe()},
	}
	return b, problem.Exists.Ignore(e.Resources.Create(ctx, b))
}

// warmSnapshot returns the snapshot that a new sandbox of a warm template starts from, or nil while that is being built.
func (e *Engine) warmSnapshot(ctx context.Context, s *api.Sandbox, t *api.SandboxTemplate) (*api.Snapshot, error) {
	b, err := e.warmBuild(ctx, t)
	switch {
	case err != nil:
		return nil, err
	case !b.Finished() || api.EndOf(b) != "":
		return nil, nil
	case b.Status.Phase == api.Failed && s.CreationTimestamp.Sub(b.Status.Since.Time) > retryBuild:
		return nil, End(ctx, e.Resources, b, "it has failed, and is tried again")
	case b.Status.Phase == api.Failed:
		return nil, problem.WrongState.Errorf("the template %q could not be built: %s", t.Name, b.Status.Message)
	}
	snapshot, err := e.available(ctx, b.Namespace, b.Result())
	if snapshot == nil && err == nil {
		err = End(ctx, e.Resources, b, "no node that takes pods has its snapshot, so it is built again")
	}
	return snapshot, err
}

// successorOf reports whether a template's build is stale. If the template has another build by now, it names that.
func (e *Engine) successorOf(ctx context.Context, b *api.Build) (stale bool, successor string, _ error) {
	if b.Spec.Recipe == nil {
		return true, "", nil
	}
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, b.Namespace, b.Spec.Recipe.Template)
	if err != nil {
		return problem.NotFound.Is(err), "", problem.NotFound.Ignore(err)
	}
	if fault := template.Spec.Check(); fault == nil {
		successor = template.BuildName()
	}
	return successor != b.Name, successor, nil
}

// retireStale ends a template's build if it is stale. It waits until the successor has found the steps that it can reuse.
func (e *Engine) retireStale(ctx context.Context, b *api.Build) (stale bool, after time.Duration, _ error) {
	stale, successor, err := e.successorOf(ctx, b)
	if !stale {
		return false, 0, err
	}
	if successor != "" {
		next, err := resource.Get[api.Build](ctx, e.Resources, b.Namespace, successor)
		if err != nil || next.Status.Phase == "" || next.Status.Phase == api.Pending {
			return true, soon, problem.NotFound.Ignore(err)
		}
	}
	return true, 0, End(ctx, e.Resources, b, "its template has changed or is gone")
}

// KeepWarm has each warm template built as soon as it appears or changes, until ctx ends.
func (e *Engine) KeepWarm(ctx context.Context) {
	var known map[types.NamespacedName]bool
	for tick := time.Tick(refillEvery); ; {
		var err error
		known, err = e.buildNew(ctx, known)
		if err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Warn("build the templates that start warm")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// buildNew creates the builds that templates want and that are not known yet, and wakes those that
// are no longer wanted. It returns the builds that are known then.
func (e *Engine) buildNew(
	ctx context.Context, known map[types.NamespacedName]bool,
) (wanted map[types.NamespacedName]bool, err error) {
	var list api.SandboxTemplateList
	if err := e.Resources.List(ctx, "", &list); err != nil {
		return known, err
	}
	wanted = map[types.NamespacedName]bool{}
	for _, t := range list.Items {
		if !t.Spec.Warm() || t.Spec.Check() != nil {
			continue
		}
		name := types.NamespacedName{Namespace: t.Namespace, Name: t.BuildName()}
		var failure error
		if !known[name] {
			_, failure = e.warmBuild(ctx, &t)
		}
		wanted[name] = failure == nil
		err = errors.Join(err, failure)
	}
	for name := range known {
		if !wanted[name] {
			e.Requeue(&api.Build{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}})
		}
	}
	return wanted, err
}
