package engine

import (
	"context"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// savedSnapshot returns the snapshot that a sandbox starts from, or nil while it is still being taken.
func (e *Engine) savedSnapshot(ctx context.Context, s *api.Sandbox) (*api.Snapshot, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, s.Namespace, s.StartsFrom())
	if err == nil {
		err = checkOfSandbox(snapshot)
	}
	switch {
	case err != nil:
		return nil, err
	case snapshot.Status.Phase == api.Failed:
		return nil, problem.WrongState.Errorf("its snapshot has failed: %s", snapshot.Status.Message)
	case snapshot.Status.Phase != api.Saved && snapshot.DeletionTimestamp != nil:
		return nil, problem.WrongState.Errorf("its snapshot was deleted before it had been taken")
	case snapshot.Status.Phase != api.Saved:
		return nil, nil
	}
	return snapshot, nil
}

func (e *Engine) checkedTemplate(ctx context.Context, namespace, name string) (*api.SandboxTemplate, error) {
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, namespace, name)
	if err != nil {
		return nil, err
	}
	if fault := template.Spec.Check(); fault != nil {
		return nil, problem.Invalid.Errorf("the template %q: spec.%w", template.Name, fault)
	}
	return template, nil
}

// source returns what a new sandbox is made from. snapshot is nil if it names a template. The
// origin is nil while that template is being built.
func (e *Engine) source(
	ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot,
) (*api.Origin, *api.SandboxTemplate, error) {
	if snapshot != nil {
		origin := snapshot.Status.Origin
		if err := origin.Keeps(s.Spec.Choice); err != nil {
			return nil, nil, err
		}
		template, err := TemplateOf(ctx, e.Resources, s.Namespace, origin)
		return origin, template, err
	}
	template, err := e.checkedTemplate(ctx, s.Namespace, s.Spec.Template)
	if err != nil {
		return nil, nil, err
	}
	if !template.Spec.Warm() || api.OfBuild(s) {
		machine, err := template.Choose(s.Spec.Choice)
		return &api.Origin{Template: template.Name, Machine: machine}, template, err
	}
	snapshot, err = e.warmSnapshot(ctx, s, template)
	if snapshot == nil {
		s.Status.Message = "waiting for its template to be built"
		return nil, nil, err
	}
	s.Status.Message = ""
	s.Status.Warm = snapshot.Name
	return e.source(ctx, s, snapshot)
}

// resolve copies the settings of the source into the sandbox's status, because the source may
// later change or be deleted. It sets no origin while the source is being built.
func (e *Engine) resolve(ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot) error {
	origin, template, err := e.source(ctx, s, snapshot)
	if err != nil || origin == nil {
		return err
	}
	grants := template.Spec.Capabilities
	for _, grant := range s.Spec.Capabilities {
		if !grants.Permits(grant) {
			return Refusal(origin.Template, grant)
		}
	}
	s.Status.Origin = origin
	s.Status.Parent = snapshot.Parent()
	s.Status.Defaults = grants.Default
	s.Status.Granted = s.Wanted()
	return nil
}

// furnish gives a sandbox that has started cold its template's user and files.
func (e *Engine) furnish(ctx context.Context, s *api.Sandbox) error {
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, s.Namespace, s.Spec.Template)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	if err := e.followImage(ctx, s.Status.Origin, s.Status.Node); err != nil {
		return err
	}
	if err := e.provideUser(ctx, s, template); err != nil {
		return err
	}
	for _, f := range template.Spec.Files {
		request := &wire.UploadRequest{Path: f.Path, Executable: f.Executable}
		if _, err := workspace.Upload(ctx, Workspace(e.Node, s), request, strings.NewReader(f.Content)); err != nil {
			return problem.KindOf(err).Errorf("write the template's file %q: %w", f.Path, err)
		}
	}
	return nil
}

// provideUser checks that a sandbox has its template's user. The template's owner cannot know the
// images that keys will choose, so the user is added to one of those that lacks it.
func (e *Engine) provideUser(ctx context.Context, s *api.Sandbox, template *api.SandboxTemplate) error {
	origin := s.Status.Origin
	if origin.User == "" {
		return nil
	}
	client := Workspace(e.Node, s)
	_, err := workspace.Call(ctx, client, wire.Ping, &wire.Nothing{})
	if !problem.Invalid.Is(err) || origin.Image == template.Spec.Image || origin.User != template.Spec.User {
		return err
	}
	client.User = root
	_, err = addUser(ctx, client, origin.User, origin.Home)
	return err
}
