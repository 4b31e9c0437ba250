package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/capability/policy"
	"github.com/edera-shim/edera/shim/network"
	"github.com/edera-shim/edera/shim/plan"
)

// reloadEvery bounds how long a pod goes on with an old address of the node, or
// with a capability whose change it has not been told of.
const reloadEvery = 30 * time.Second

// GrantSet is the capabilities of one pod. It is safe for concurrent use, once
// its fields are set.
type GrantSet struct {
	Catalog   capability.Catalog
	Namespace string
	Filter    interface{ Set(*policy.Policy) error }
	// Changed is called after each change but the first.
	Changed func(ctx context.Context, before, after *policy.Policy)

	mu      sync.Mutex
	granted []string
	// declared is what the pod's annotation names.
	declared []string
	// held has a key for each call of Hold.
	held    map[*string]bool
	inForce *policy.Policy
}

// List returns the names that were granted, and those that are held.
func (g *GrantSet) List() (granted, held []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.granted), heldNames(g.held)
}

func heldNames(held map[*string]bool) (names []string) {
	for name := range held {
		names = append(names, *name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Begin puts the first grants of a pod, or of the sandbox that claims it, in force. They need not exist.
func (g *GrantSet) Begin(ctx context.Context, names []string) error {
	return g.change(ctx, widen, func() error {
		g.granted = slices.Clone(names)
		g.declared = slices.Clone(names)
		g.held = map[*string]bool{}
		return nil
	})
}

// Declare replaces the grants, unless the last call of Declare or Begin had the same. So what Grant
// and Revoke have done lasts until the pod's annotation changes. The capabilities need not exist.
func (g *GrantSet) Declare(ctx context.Context, names []string) error {
	return g.change(ctx, narrow, func() error {
		if !slices.Equal(names, g.declared) {
			g.granted = slices.Clone(names)
			g.declared = slices.Clone(names)
		}
		return nil
	})
}

// InForce returns the policy that the filter has.
func (g *GrantSet) InForce() *policy.Policy {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inForce
}

// Grant adds a capability, until Revoke.
func (g *GrantSet) Grant(ctx context.Context, name string) error {
	return g.change(ctx, widen, func() error {
		if !slices.Contains(g.granted, name) {
			g.granted = append(g.granted, name)
		}
		return g.Catalog.Has(g.Namespace, name)
	})
}

// Hold adds a capability, until release or Revoke.
func (g *GrantSet) Hold(ctx context.Context, name string) (release func() error, err error) {
	err = g.change(ctx, widen, func() error {
		g.held[&name] = true
		return g.Catalog.Has(g.Namespace, name)
	})
	if err != nil {
		return nil, err
	}
	return func() error {
		return g.change(context.WithoutCancel(ctx), narrow, func() error { delete(g.held, &name); return nil })
	}, nil
}

// Revoke takes a capability away, however the pod has it.
func (g *GrantSet) Revoke(ctx context.Context, name string) error {
	var had bool
	err := g.change(ctx, narrow, func() error {
		had = slices.Contains(g.granted, name) || slices.Contains(heldNames(g.held), name)
		g.granted = slices.DeleteFunc(g.granted, func(other string) bool { return other == name })
		maps.DeleteFunc(g.held, func(other *string, _ bool) bool { return *other == name })
		return nil
	})
	if err == nil && !had {
		err = fmt.Errorf("the pod has no capability %.200q: %w", name, errdefs.ErrNotFound)
	}
	return err
}

// Reload takes up what has changed in the catalog.
func (g *GrantSet) Reload(ctx context.Context) error {
	return g.change(ctx, narrow, func() error { return nil })
}

// Follow reloads from time to time, until ctx ends.
func (g *GrantSet) Follow(ctx context.Context) {
	for tick := time.Tick(reloadEvery); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if err := g.Reload(ctx); err != nil {
			log.G(ctx).WithError(err).Error("reload the pod's capabilities")
		}
	}
}

// A direction says what becomes of a change that cannot be made.
type direction bool

const (
	// widen leaves all as it was.
	widen direction = true
	// narrow closes everything, since the old policy may allow too much.
	narrow direction = false
)

func (g *GrantSet) change(ctx context.Context, d direction, edit func() error) error {
	before, after, err := g.apply(d, edit)
	if before != nil && after != before {
		g.Changed(ctx, before, after)
	}
	return err
}

func (g *GrantSet) apply(d direction, edit func() error) (before, after *policy.Policy, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	granted, held, before := slices.Clone(g.granted), maps.Clone(g.held), g.inForce
	if err = edit(); err == nil {
		after, err = g.compile()
	}
	switch {
	case err != nil && d == widen:
		g.granted, g.held = granted, held
		return before, before, err
	case err != nil:
		after, err = &policy.Policy{}, fmt.Errorf("the pod is cut off until this is mended: %w", err)
	}
	if reflect.DeepEqual(before, after) {
		return before, before, err
	}
	if failure := g.Filter.Set(after); failure != nil {
		return before, before, errors.Join(err, failure)
	}
	g.inForce = after
	return before, after, err
}

func (g *GrantSet) compile() (*policy.Policy, error) {
	if len(g.granted)+len(g.held) > plan.MaxGrants {
		return nil, fmt.Errorf("a pod may have %d capabilities: %w", plan.MaxGrants, errdefs.ErrResourceExhausted)
	}
	namespace, err := g.Catalog.Load(g.Namespace)
	if err != nil {
		return nil, err
	}
	node, err := network.NodeAddresses()
	if err != nil {
		return nil, err
	}
	// What is held for one command goes first, where two have a credential for one request.
	return policy.Compile(namespace, append(heldNames(g.held), g.granted...), node)
}
