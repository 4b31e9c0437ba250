package engine

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// Templates returns the Reconciler of templates. It has a template built before a sandbox waits for
// that, and wakes the template's earlier builds, which are stale then.
func (e *Engine) Templates() Reconciler {
	return func(ctx context.Context, namespace, name string) (time.Duration, error) {
		template, err := e.checkedTemplate(ctx, namespace, name)
		if err == nil && template.Spec.Warm() {
			_, err = e.warmBuild(ctx, template)
		}
		if err != nil && !problem.NotFound.Is(err) && !problem.Invalid.Is(err) {
			return 0, err
		}
		var list api.BuildList
		err = e.Resources.List(ctx, namespace, &list)
		for _, b := range list.Items {
			if b.Spec.Alias == "" && b.Spec.Recipe != nil && b.Spec.Recipe.Template == name {
				e.Requeue(&b)
			}
		}
		return 0, err
	}
}
