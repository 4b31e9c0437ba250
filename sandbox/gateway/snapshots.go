package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// keepFork is how long a Fork stays that no gateway has waited for.
const keepFork = 60

var validAlias = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}$`)

// snapshotRequest is the body of POST /sandboxes/{id}/snapshots.
type snapshotRequest struct {
	Name string `json:"name"`
	TTL  *int32 `json:"ttl"`
}

func (t *tenant) keep(ctx context.Context, r snapshotRequest) (*api.Keep, error) {
	ttl, err := seconds("ttl", r.TTL, 0)
	if err != nil || r.Name == "" {
		return &api.Keep{TTLSeconds: ttl}, err
	} else if !validAlias.MatchString(r.Name) {
		return nil, problem.Invalid.Errorf("%.140q is not a name of up to 128 letters, digits and ._:/-", r.Name)
	}
	if _, err := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, r.Name); err == nil {
		return nil, problem.Invalid.Errorf("%q is the name of a template: choose another for the snapshot", r.Name)
	} else if !problem.NotFound.Is(err) {
		return nil, err
	}
	return &api.Keep{Alias: r.Name, TTLSeconds: ttl}, nil
}

// snapshots lists those that can be started, newest first.
func (t *tenant) snapshots(ctx context.Context) ([]api.Snapshot, error) {
	var list api.SnapshotList
	err := t.backend.List(ctx, t.namespace, &list)
	items := slices.DeleteFunc(list.Items, func(s api.Snapshot) bool { return s.DeletionTimestamp != nil || s.Status.Phase != api.Saved })
	slices.SortFunc(items, func(a, b api.Snapshot) int { return strings.Compare(position(&b), position(&a)) })
	return items, err
}

// findSnapshot takes an id or a name.
func (t *tenant) findSnapshot(ctx context.Context, id string) (*api.Snapshot, error) {
	list, err := t.snapshots(ctx)
	if err != nil {
		return nil, err
	}
	for _, key := range []func(api.Snapshot) string{func(s api.Snapshot) string { return s.Name }, func(s api.Snapshot) string { return s.Spec.Alias }} {
		if i := slices.IndexFunc(list, func(s api.Snapshot) bool { return key(s) == id }); i >= 0 && id != "" {
			return &list[i], nil
		}
	}
	return nil, problem.NotFound.Errorf("there is no snapshot %.200q: it may have expired, or its name have moved to another", id)
}

func (t *tenant) deleteSnapshot(ctx context.Context, id string) error {
	s, err := t.findSnapshot(ctx, id)
	if err == nil {
		return t.destroy(ctx, s)
	} else if _, failure := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, id); failure == nil {
		return problem.Denied.Errorf("%q is a template, which only the namespace's owner can delete", id)
	}
	return err
}

func (v *visit) snapshot(ctx context.Context, r snapshotRequest) (*api.Snapshot, error) {
	keep, err := v.keep(ctx, r)
	if err := cmp.Or(err, v.checkBytes(ctx)); err != nil {
		return nil, err
	}
	s := &api.Snapshot{ObjectMeta: v.newObject(), Spec: api.SnapshotSpec{Sandbox: v.sandbox.Name, Alias: keep.Alias, TTLSeconds: keep.TTLSeconds}}
	if err := v.backend.Create(ctx, s); err != nil {
		return nil, err
	}
	doomed := s.DeepCopy()
	if err = v.await(ctx, s, saveTimeout, func() bool { return s.Status.Phase == api.Saved }); err != nil && ctx.Err() == nil {
		err = errors.Join(err, v.discard(ctx, doomed))
	}
	return s, err
}

// forkRequest is the body of POST /sandboxes/{id}/fork.
type forkRequest struct {
	Count   *int32 `json:"count"`
	Timeout *int32 `json:"timeout"`

	Capabilities []string          `json:"capabilities"`
	Metadata     map[string]string `json:"metadata"`
	Snapshot     *snapshotRequest  `json:"snapshot"`
}

// A child is a sandbox of a fork, or why there is none.
type child struct {
	sandbox *api.Sandbox
	err     error
}

// planFork gives the children their parent's network rules, and none of its other grants.
func (v *visit) planFork(ctx context.Context, r forkRequest) (spec api.ForkSpec, err error) {
	spec = api.ForkSpec{Sandbox: v.sandbox.Name, Count: *cmp.Or(r.Count, new(int32(1))), Child: *v.sandbox.Spec.Settings.DeepCopy(), TTLSecondsAfterFinished: keepFork}
	if limit := v.key.Spec.MaxForkCount; spec.Count < 1 || spec.Count > limit {
		return spec, problem.Invalid.Errorf("count must be from 1 to %d, the key's limit", limit)
	}
	template, err := engine.TemplateOf(ctx, v.backend, v.namespace, v.sandbox.Status.Origin)
	if err != nil {
		return spec, err
	}
	c := &spec.Child
	c.Env = nil // The snapshot has it.
	c.StartTimeoutSeconds = int32(v.options.StartTimeout.Seconds())
	c.Capabilities = slices.DeleteFunc(c.Capabilities, func(grant string) bool { return !narrowed(grant) })
	if c.Metadata == nil {
		c.Metadata = map[string]string{}
	}
	maps.Copy(c.Metadata, r.Metadata)
	c.TimeoutSeconds, err = seconds("timeout", r.Timeout, cmp.Or(c.TimeoutSeconds, template.Spec.TimeoutSeconds, defaultTimeout))
	if err == nil && r.Snapshot != nil {
		spec.Keep, err = v.keep(ctx, *r.Snapshot)
	}
	return spec, cmp.Or(err, checkText(nil, c.Metadata), v.addGrants(ctx, c, template, r.Capabilities), v.checkBytes(ctx))
}

// fork returns the id of its snapshot too. One whose client has gone is
// finished all the same, and its children are listed.
func (v *visit) fork(ctx context.Context, r forkRequest) (snapshot string, children []child, err error) {
	f := &api.Fork{ObjectMeta: v.newObject()}
	if f.Spec, err = v.planFork(ctx, r); err != nil {
		return "", nil, err
	}
	if err := v.createWithin(ctx, f, int(f.Spec.Count)); err != nil {
		return "", nil, err
	}
	doomed := f.DeepCopy()
	err = v.await(ctx, f, saveTimeout+time.Duration(f.Spec.Count)*v.options.StartTimeout, func() bool {
		return f.Status.Children != nil && f.Status.Phase != api.Running
	})
	if ctx.Err() != nil {
		return "", nil, err
	} else if err := errors.Join(err, v.discard(ctx, doomed)); err != nil {
		return "", nil, err
	}
	for _, c := range f.Status.Children {
		s, err := resource.Get[api.Sandbox](ctx, v.backend, v.namespace, c.Name)
		if !c.Started && err == nil {
			_ = v.discard(ctx, s) // Otherwise the engine does, a little later.
		}
		if !c.Started {
			err = problem.Kind(c.Reason).Errorf("the sandbox could not start: %s", c.Message)
		}
		children = append(children, child{s, err})
	}
	return f.Name, children, nil
}
