package gateway

import (
	"context"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// source finds what a new sandbox starts from, and checks that it can have the chosen image and size.
// It also returns the template whose limits apply, which is empty if it has been deleted.
func (t *tenant) source(ctx context.Context, id string, choice api.Choice) (api.Source, *api.SandboxTemplate, error) {
	template, err := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, id)
	if err == nil {
		_, err = template.Choose(choice)
	}
	if !problem.NotFound.Is(err) {
		return api.Source{Template: id}, template, err
	}
	snapshot, err := t.findSnapshot(ctx, id)
	if problem.NotFound.Is(err) {
		err = problem.NotFound.Errorf(
			`there is no template or snapshot %.200q in the namespace %s: `+
				`"edera template apply" or kubectl makes a template`,
			id, t.namespace)
	}
	if err != nil {
		return api.Source{}, nil, err
	}
	if err := snapshot.Status.Origin.Keeps(choice); err != nil {
		return api.Source{}, nil, err
	}
	template, err = engine.TemplateOf(ctx, t.backend, t.namespace, snapshot.Status.Origin)
	return api.Source{Snapshot: snapshot.Name}, template, err
}

// checkSnapshotName fails if a template has a name, which would hide a snapshot of that name.
func (t *tenant) checkSnapshotName(ctx context.Context, name string) error {
	_, err := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, name)
	if err == nil {
		return problem.Invalid.Errorf("%q is the name of a template: choose another for the snapshot", name)
	}
	return problem.NotFound.Ignore(err)
}
