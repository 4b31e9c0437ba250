package egress

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
)

type lastPolicy struct{ *policy.Policy }

func (l *lastPolicy) Set(p *policy.Policy) error {
	l.Policy = p
	return nil
}

func TestGrants(t *testing.T) {
	ctx, filter, names := t.Context(), &lastPolicy{}, []string{"a", "b"}
	g := &GrantSet{Catalog: capability.Catalog{Dir: t.TempDir()}, Namespace: "n", Filter: filter, Changed: func(context.Context, *policy.Policy, *policy.Policy) {}}
	for _, name := range names {
		spec := capability.Spec{Egress: []capability.Egress{{Hosts: []capability.Host{capability.Host(name)}}}}
		must(g.Catalog.Apply(capability.File{Capabilities: []capability.Capability{{Name: capability.Name{Namespace: "n", Name: name}, Spec: spec}}}))
	}
	step := func(what string, ok bool, want string) {
		t.Helper()
		if got := strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !filter.Resolves(name) }), ""); !ok || got != want {
			t.Fatalf("after %s (as expected: %v), the pod has %q, want %q", what, ok, got, want)
		}
	}
	step("the start", g.Begin(ctx, []string{"a"}) == nil, "a")
	step("a grant of what is absent", errdefs.IsNotFound(g.Grant(ctx, "c")), "a")
	step("a revocation of what it lacks", errdefs.IsNotFound(g.Revoke(ctx, "c")), "a")

	first, second, own := must(g.Hold(ctx, "b")), must(g.Hold(ctx, "b")), must(g.Hold(ctx, "a"))
	granted, held := g.List()
	step("three holds", slices.Equal(granted, names[:1]) && slices.Equal(held, names), "ab")
	step("the end of two", first() == nil && own() == nil, "ab")
	step("a revocation of what is held", g.Revoke(ctx, "b") == nil, "a")
	step("a grant, and the end of the old hold", g.Grant(ctx, "b") == nil && second() == nil, "ab")

	step("a removal from the store", g.Catalog.Remove("n", names[:1], nil) == nil && g.Reload(ctx) == nil, "b")
	step("damage to the store", os.WriteFile(g.Catalog.Dir+"/n.json", []byte("{"), 0o600) == nil && g.Reload(ctx) != nil, "")
}
