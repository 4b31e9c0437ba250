package gateway

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

type denialView struct {
	nodeapi.Denial
	Grantable []string `json:"grantable,omitempty" jsonschema:"capabilities that the sandbox may add, and that allow this host"`
}

// denials lists what a sandbox has been refused since it last started or resumed. It does not resume the sandbox.
func (t *tenant) denials(ctx context.Context, id string) ([]denialView, error) {
	views := []denialView{}
	s, err := t.get(ctx, id)
	if err != nil || !running(s) {
		return views, err
	}
	node, err := t.backend.Node(ctx, s.Status.Node)
	if err != nil {
		return nil, err
	}
	denials, err := node.Denials(ctx, engine.PodOf(s))
	if err != nil || len(denials) == 0 {
		return views, err
	}
	specs, err := t.ungranted(ctx, s)
	for _, d := range denials {
		views = append(views, denialView{d, covering(specs, hostOfTarget(d.Target))})
	}
	return views, err
}

// ungranted returns the capabilities that a sandbox's template allows, and that it does not have.
func (t *tenant) ungranted(ctx context.Context, s *api.Sandbox) (map[string]capability.Spec, error) {
	template, err := engine.TemplateOf(ctx, t.backend, t.namespace, s.Status.Origin)
	if err != nil {
		return nil, err
	}
	specs := map[string]capability.Spec{}
	for _, name := range template.Spec.Capabilities.All() {
		if slices.Contains(s.Status.Granted, name) {
			continue
		}
		// One that is absent or malformed covers nothing.
		specs[name], err = t.backend.Capability(ctx, t.namespace, name)
		if problem.WrongState.Ignore(problem.NotFound.Ignore(err)) != nil {
			return nil, err
		}
	}
	return specs, nil
}

func covering(specs map[string]capability.Spec, host string) (names []string) {
	grant, err := capability.ParseDestination(host)
	if err != nil {
		return nil
	}
	for name, spec := range specs {
		if policy.Covers(spec, grant) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// hostOfTarget finds the host in HOST, HOST:PORT or METHOD URL. It returns "" for any other target.
func hostOfTarget(target string) string {
	if _, rest, hasMethod := strings.Cut(target, " "); hasMethod {
		target = rest
	}
	if !strings.Contains(target, "://") {
		target = "//" + target
	}
	parsed, err := url.Parse(target)
	if err != nil || strings.Contains(parsed.Host, "*") {
		return ""
	}
	return parsed.Hostname()
}
