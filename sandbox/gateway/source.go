package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// defaultTag is the tag that a template's name implies.
const defaultTag = "default"

// splitName divides [NAMESPACE/]NAME[:TAG]. The tag is empty if the text has none.
func (t *tenant) splitName(text string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.TrimPrefix(text, t.namespace+"/"), ":")
	return name, tag
}

// builds lists the namespace's builds that have not ended, newest first.
func (t *tenant) builds(ctx context.Context) ([]api.Build, error) {
	var list api.BuildList
	err := t.backend.List(ctx, t.namespace, &list)
	items := slices.DeleteFunc(list.Items, func(b api.Build) bool { return api.EndOf(&b) != "" })
	return newestFirst(items), err
}

// buildsOf lists the builds of a template that keys have built, newest first.
func (t *tenant) buildsOf(ctx context.Context, alias string) ([]api.Build, error) {
	builds, err := t.builds(ctx)
	return slices.DeleteFunc(builds, func(b api.Build) bool { return b.Spec.Alias != alias || alias == "" }), err
}

// tagged returns the build that has succeeded and has a tag or an ID, or nil. For a moment two
// builds may have one tag, and then the later one counts.
func tagged(builds []api.Build, tag string) (found *api.Build) {
	for i, b := range builds {
		matches := b.Status.Phase == api.Succeeded && (b.Name == tag || slices.Contains(b.Spec.Tags, tag))
		if matches && (found == nil || b.Status.Since.After(found.Status.Since.Time)) {
			found = &builds[i]
		}
	}
	return found
}

// findTemplate finds an admin's template, or else the build of a key's. One of the two is nil, and both
// are if no template has the name.
func (t *tenant) findTemplate(ctx context.Context, id string) (*api.SandboxTemplate, *api.Build, error) {
	name, tag := t.splitName(id)
	tag = cmp.Or(tag, defaultTag)
	template, err := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, name)
	if problem.NotFound.Ignore(err) != nil || err == nil && tag == defaultTag {
		return template, nil, err
	}
	builds, err := t.buildsOf(ctx, name)
	if err != nil || len(builds) == 0 {
		return nil, nil, err
	}
	if b := tagged(builds, tag); b != nil {
		return nil, b, nil
	}
	return nil, nil, problem.NotFound.Errorf("the template %q has no finished build with the tag %.128q", name, tag)
}

// source finds what a new sandbox starts from, and checks that it can have the chosen image and size.
// It also returns the template whose limits apply, which is empty if it has been deleted.
func (t *tenant) source(ctx context.Context, id string, choice api.Choice) (api.Source, *api.SandboxTemplate, error) {
	template, build, err := t.findTemplate(ctx, id)
	switch {
	case template != nil && template.Spec.Warm():
		return api.Source{Template: template.Name}, template, template.Spec.Keeps(choice)
	case template != nil:
		_, err = template.Choose(choice)
		return api.Source{Template: template.Name}, template, err
	case problem.NotFound.Ignore(err) != nil:
		return api.Source{}, nil, err
	}
	noTemplate := cmp.Or(err, problem.NotFound.Errorf(
		`there is no template or snapshot %.200q in the namespace %s: GET /templates lists the templates, `+
			`and "edera template apply" or kubectl makes one`, id, t.namespace))
	var snapshot *api.Snapshot
	if build != nil {
		snapshot, err = resource.Get[api.Snapshot](ctx, t.backend, t.namespace, build.Result())
	} else if snapshot, err = t.findSnapshot(ctx, id); problem.NotFound.Is(err) {
		err = noTemplate
	}
	if err != nil {
		return api.Source{}, nil, err
	}
	if snapshot.Status.Phase != api.Saved {
		return api.Source{}, nil, problem.WrongState.Errorf("the snapshot of %.200q is %s", id, snapshot.Status.Phase)
	}
	if err := snapshot.Status.Origin.Keeps(choice); err != nil {
		return api.Source{}, nil, err
	}
	template, err = engine.TemplateOf(ctx, t.backend, t.namespace, snapshot.Status.Origin)
	return api.Source{Snapshot: snapshot.Name}, template, err
}

// checkSnapshotName fails if a template has a name, which would hide a snapshot of that name.
func (t *tenant) checkSnapshotName(ctx context.Context, name string) error {
	template, build, err := t.findTemplate(ctx, name)
	if template != nil || build != nil {
		return problem.Invalid.Errorf("%q is the name of a template: choose another for the snapshot", name)
	}
	return problem.NotFound.Ignore(err)
}
