package engine

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// grant makes the sandbox's grants match its spec, as far as the template allows.
// The sandbox keeps a grant that it already has, even if the template no longer allows it.
func (e *Engine) grant(ctx context.Context, s *api.Sandbox) error {
	wanted := s.Wanted()
	// After a failure the pod may have a mix of old and new grants, so they are set again.
	if slices.Equal(wanted, s.Status.Granted) && !meta.IsStatusConditionTrue(s.Status.Conditions, api.Stalled) {
		return nil
	}
	template, err := TemplateOf(ctx, e.Resources, s.Namespace, s.Status.Origin)
	if err != nil {
		return err
	}
	var refused error
	wanted = slices.DeleteFunc(wanted, func(grant string) bool {
		if slices.Contains(s.Status.Granted, grant) || template.Spec.Capabilities.Permits(grant) {
			return false
		}
		refused = Refusal(s.Status.Origin.Template, grant)
		return true
	})
	if s.Status.Phase == api.Running {
		node, err := e.Node(ctx, s.Status.Node)
		if err != nil {
			return err
		}
		if err := node.SetGrants(ctx, nodeapi.PodGrants{Pod: PodOf(s), Grants: wanted}); err != nil {
			return err
		}
	}
	s.Status.Granted = wanted
	return refused
}

// TemplateOf returns the template of an origin. If that has been deleted, it returns
// an empty template, which allows no grants.
func TemplateOf(
	ctx context.Context, objects resource.Repository, namespace string, origin *api.Origin,
) (*api.SandboxTemplate, error) {
	template, err := resource.Get[api.SandboxTemplate](ctx, objects, namespace, origin.Template)
	if problem.NotFound.Is(err) {
		template = &api.SandboxTemplate{}
		template.Name = origin.Template
		return template, nil
	}
	return template, err
}

// Refusal is the error for a grant that a template does not allow.
func Refusal(template, grant string) error {
	return problem.Denied.Errorf(
		"the template %q does not allow the capability %.300q: its owner can add that to spec.capabilities.allowed",
		template, grant)
}
