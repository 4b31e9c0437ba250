package gateway

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

// network is E2B's description of what a sandbox may reach.
type network struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	// AllowPublicTraffic can only decline the template's public ports, and only at a create. Where those are
	// none it is not refused, since some of E2B's clients add it to every network without being asked.
	AllowPublicTraffic *bool          `json:"allowPublicTraffic"`
	DNSServers         []string       `json:"dnsServers,omitempty"`
	Rules              map[string]any `json:"rules,omitempty"`
	EgressProxy        any            `json:"egressProxy,omitempty"`
	MaskRequestHost    string         `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int          `json:"httpsPorts,omitempty"`
}

func (network) restricts() {}

func (n network) check() error {
	switch {
	case len(n.DNSServers) > 0:
		return unsupported("dnsServers", "the node resolves the names that the sandbox may reach")
	case len(n.Rules) > 0:
		return unsupported("network.rules", "a capability can add a credential to requests")
	case n.EgressProxy != nil:
		return unsupported("egressProxy", "grant a capability for the proxy, and set its variables")
	case n.MaskRequestHost != "":
		return unsupported("maskRequestHost", "the sandbox gets the request's own Host")
	case len(n.HTTPSPorts) > 0:
		return unsupported("httpsPorts", "the gateway connects to a sandbox's ports with plain HTTP")
	case len(n.DenyOut) > 0 && !n.deniesAll():
		return unsupported("a denyOut without 0.0.0.0/0", "deny all, and list what is allowed in allowOut")
	case len(n.AllowOut) > plan.MaxGrants:
		return problem.Invalid.Errorf("allowOut may have %d entries", plan.MaxGrants)
	}
	return nil
}

func (n network) deniesAll() bool {
	return slices.ContainsFunc(n.DenyOut, func(text string) bool {
		prefix, _ := netip.ParsePrefix(text)
		return prefix.Bits() == 0 && prefix.Addr().Is4()
	})
}

func narrowed(grant string) bool {
	g, _ := capability.ParseGrant(grant) // A malformed grant counts as not narrowed.
	return g.Narrowed()
}

// networkOf describes the grants that a sandbox has. It says that all else is denied only
// if the sandbox has no whole capability, whether by default or not.
func networkOf(s *api.Sandbox) (n network) {
	n.AllowPublicTraffic = new(s.Spec.Public)
	grants := s.Status.Granted
	if s.Status.Origin == nil {
		grants = s.Spec.Capabilities
	}
	closed := s.Spec.WithoutDefaults
	for _, text := range grants {
		g, _ := capability.ParseGrant(text)
		if !g.Narrowed() {
			closed = false
		} else if !slices.Contains(n.AllowOut, g.Destination()) {
			n.AllowOut = append(n.AllowOut, g.Destination())
		}
	}
	if closed {
		n.DenyOut = []string{"0.0.0.0/0"}
	}
	return n
}

// replaceNetwork is setNetwork for a sandbox that has started. Its spec may list some of its
// defaults by name, because others were revoked. Those must follow the new rules too.
func (t *tenant) replaceNetwork(
	ctx context.Context, s *api.Sandbox, template *api.SandboxTemplate, r networkRequest,
) error {
	s.Spec.Capabilities = slices.DeleteFunc(s.Spec.Capabilities, func(grant string) bool {
		return slices.Contains(s.Status.Defaults, grant)
	})
	return t.setNetwork(ctx, &s.Spec.Settings, template, r.network, r.AllowInternetAccess)
}

// setNetwork decides whether the default grants apply, and replaces the narrowed grants.
// For each destination, it grants only what the template's capabilities allow there.
func (t *tenant) setNetwork(
	ctx context.Context, s *api.Settings, template *api.SandboxTemplate, n network, internet *bool,
) error {
	if err := n.check(); err != nil {
		return err
	}
	s.WithoutDefaults = isFalse(internet) || n.deniesAll()
	s.Capabilities = slices.DeleteFunc(s.Capabilities, narrowed)
	if len(n.AllowOut) == 0 {
		return nil
	}
	specs := map[string]capability.Spec{}
	for _, name := range template.Spec.Capabilities.All() {
		spec, err := t.backend.Capability(ctx, t.namespace, name)
		if problem.NotFound.Ignore(err) != nil {
			return err
		}
		specs[name] = spec
	}
	for _, destination := range n.AllowOut {
		grant, err := capability.ParseDestination(destination)
		if err != nil {
			return problem.Invalid.Errorf("allowOut: %w", err)
		}
		before := len(s.Capabilities)
		for _, name := range template.Spec.Capabilities.All() {
			grant.Name = name
			if policy.Covers(specs[grant.Name], grant) {
				s.Capabilities = append(s.Capabilities, grant.String())
			}
		}
		if len(s.Capabilities) == before {
			return problem.Denied.Errorf(
				"allowOut has %q, which no capability of the template %q covers", destination, template.Name)
		}
	}
	return tidy(s, template)
}

// checkGrants fails for a capability that the template does not allow, or that does not exist.
func (t *tenant) checkGrants(ctx context.Context, template *api.SandboxTemplate, names []string) error {
	if len(names) > plan.MaxGrants {
		return problem.Invalid.Errorf("a sandbox may have %d capabilities", plan.MaxGrants)
	}
	for _, name := range names {
		if narrowed(name) || !template.Spec.Capabilities.Permits(name) {
			return engine.Refusal(template.Name, name)
		}
		_, err := t.backend.Capability(ctx, t.namespace, name)
		if problem.NotFound.Is(err) {
			return problem.Invalid.Errorf(
				"the template %q names the capability %q, but the namespace lacks it", template.Name, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tenant) addGrants(ctx context.Context, s *api.Settings, template *api.SandboxTemplate, names []string) error {
	if err := t.checkGrants(ctx, template, names); err != nil {
		return err
	}
	s.Capabilities = append(s.Capabilities, names...)
	return tidy(s, template)
}

// tidy sorts the grants, removes duplicates, and checks their number.
func tidy(s *api.Settings, template *api.SandboxTemplate) error {
	slices.Sort(s.Capabilities)
	s.Capabilities = slices.Compact(s.Capabilities)
	if len(s.Capabilities)+len(template.Spec.Capabilities.Default) > plan.MaxGrants {
		return problem.Invalid.Errorf("a sandbox may have %d capabilities", plan.MaxGrants)
	}
	return nil
}

// regrant changes a sandbox's grants, and returns once the change is in force.
func (t *tenant) regrant(ctx context.Context, id string, edit func(*api.Sandbox, *api.SandboxTemplate) error) error {
	var before []string
	s, err := t.change(ctx, id, func(s *api.Sandbox) error {
		before = slices.Concat(s.Wanted(), s.Status.Granted)
		if !started(s) {
			return problem.WrongState.Errorf("the sandbox %q is still starting", id)
		}
		template, err := engine.TemplateOf(ctx, t.backend, t.namespace, s.Status.Origin)
		if err != nil {
			return err
		}
		return edit(s, template)
	})
	if err != nil {
		return err
	}
	id = s.Name
	generation := s.Generation
	wanted := s.Wanted()
	isAdded := func(grant string) bool { return slices.Contains(wanted, grant) && !slices.Contains(before, grant) }
	err = t.await(ctx, s, t.options.StartTimeout, func() bool { return s.Status.ObservedGeneration >= generation })
	if err == nil || ctx.Err() != nil {
		return err
	}
	// A grant that is reported as failed must not come into force later, so it is
	// withdrawn. A revoked grant stays revoked.
	_, failure := t.change(ctx, id, func(s *api.Sandbox) error {
		if slices.ContainsFunc(s.Status.Defaults, isAdded) {
			listDefaults(s)
		}
		s.Spec.Capabilities = slices.DeleteFunc(s.Spec.Capabilities, isAdded)
		return nil
	})
	return errors.Join(err, problem.NotFound.Ignore(failure))
}

// revoke removes a capability from a sandbox, whether it is a default, an added or a narrowed grant.
func revoke(s *api.Sandbox, name string) error {
	named := func(grant string) bool {
		g, _ := capability.ParseGrant(grant)
		return g.Name == name
	}
	if !slices.ContainsFunc(s.Wanted(), named) {
		return problem.NotFound.Errorf("the sandbox has no capability %.200q", name)
	}
	if slices.Contains(s.Status.Defaults, name) {
		listDefaults(s)
	}
	s.Spec.Capabilities = slices.DeleteFunc(s.Spec.Capabilities, named)
	return nil
}

// listDefaults makes a sandbox's spec name the default grants that it has, so that they can be removed one by one.
func listDefaults(s *api.Sandbox) {
	s.Spec.Capabilities = s.Wanted()
	s.Spec.WithoutDefaults = true
}
