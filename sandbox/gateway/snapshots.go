package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// keepFork is how many seconds a finished Fork stays if no gateway deletes it.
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
	}
	if !validAlias.MatchString(r.Name) {
		return nil, problem.Invalid.Errorf("%.140q is not a name of up to 128 letters, digits and ._:/-", r.Name)
	}
	if err := t.checkSnapshotName(ctx, r.Name); err != nil {
		return nil, err
	}
	return &api.Keep{Alias: r.Name, TTLSeconds: ttl}, nil
}

// snapshots lists the snapshots that a sandbox can start from, newest first.
func (t *tenant) snapshots(ctx context.Context) ([]api.Snapshot, error) {
	var list api.SnapshotList
	err := t.backend.List(ctx, t.namespace, &list)
	items := slices.DeleteFunc(list.Items, func(s api.Snapshot) bool { return !usable(&s) })
	return newestFirst(items), err
}

func usable(s *api.Snapshot) bool {
	return s.Status.Phase == api.Saved && api.EndOf(s) == "" && !api.OfBuild(s)
}

// findSnapshot finds a snapshot by its ID, or else by its name.
func (t *tenant) findSnapshot(ctx context.Context, id string) (*api.Snapshot, error) {
	s, err := resource.Get[api.Snapshot](ctx, t.backend, t.namespace, id)
	if problem.NotFound.Ignore(err) != nil || err == nil && usable(s) {
		return s, err
	}
	list, err := t.snapshots(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list, func(s api.Snapshot) bool { return s.Spec.Alias == id })
	if i < 0 || id == "" {
		return nil, problem.NotFound.Errorf(
			"there is no snapshot %.200q: it may have expired, or a newer snapshot may have taken its name", id)
	}
	return &list[i], nil
}

func (t *tenant) deleteSnapshot(ctx context.Context, id string) error {
	s, err := t.findSnapshot(ctx, id)
	if err == nil {
		return t.destroy(ctx, s)
	}
	if _, failure := resource.Get[api.SandboxTemplate](ctx, t.backend, t.namespace, id); failure == nil {
		return problem.Denied.Errorf("%q is a template, which only the namespace's owner can delete", id)
	}
	return err
}

func (req *sandboxRequest) snapshot(ctx context.Context, r snapshotRequest) (*api.Snapshot, error) {
	keep, err := req.keep(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := req.checkBytes(ctx); err != nil {
		return nil, err
	}
	s := &api.Snapshot{
		ObjectMeta: req.newObject(),
		Spec:       api.SnapshotSpec{Sandbox: req.sandbox.Name, Alias: keep.Alias, TTLSeconds: keep.TTLSeconds},
	}
	if err := req.backend.Create(ctx, s); err != nil {
		return nil, err
	}
	name := s.Name // A failed reload in await may clear s.
	err = req.await(ctx, s, saveTimeout, func() bool {
		// Once the spec has been observed, no older snapshot has the name.
		return s.Status.Phase == api.Saved && (s.Status.ObservedGeneration > 0 || api.EndOf(s) != "")
	})
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, req.discardUnsaved(ctx, name))
	}
	return s, err
}

// discardUnsaved deletes a snapshot unless it has been saved, and so may have replaced an older one.
func (t *tenant) discardUnsaved(ctx context.Context, name string) error {
	for {
		s, err := resource.Get[api.Snapshot](ctx, t.backend, t.namespace, name)
		if err != nil || s.Status.Phase == api.Saved {
			return problem.NotFound.Ignore(err)
		}
		if err := engine.End(ctx, t.backend, s, "it could not be taken"); !problem.Conflict.Is(err) {
			return err
		}
	}
}

// forkRequest is the body of POST /sandboxes/{id}/fork.
type forkRequest struct {
	Count   *int32 `json:"count"`
	Timeout *int32 `json:"timeout"`

	Capabilities []string          `json:"capabilities"`
	Metadata     map[string]string `json:"metadata"`
	Snapshot     *snapshotRequest  `json:"snapshot"`
}

// A child is one result of a fork: a sandbox, or the reason why it could not start.
type child struct {
	sandbox *api.Sandbox
	err     error
}

// planFork returns the spec of a fork. The children inherit their parent's default grants
// and network rules, but none of its other grants.
func (req *sandboxRequest) planFork(ctx context.Context, r forkRequest) (spec api.ForkSpec, err error) {
	spec = api.ForkSpec{
		Sandbox:                 req.sandbox.Name,
		Count:                   *cmp.Or(r.Count, new(int32(1))),
		Child:                   *req.sandbox.Spec.Settings.DeepCopy(),
		TTLSecondsAfterFinished: keepFork,
	}
	if limit := req.key.Spec.MaxForkCount; spec.Count < 1 || spec.Count > limit {
		return spec, problem.Invalid.Errorf("count must be from 1 to %d, the key's limit", limit)
	}
	template, err := engine.TemplateOf(ctx, req.backend, req.namespace, req.sandbox.Status.Origin)
	if err != nil {
		return spec, err
	}
	c := &spec.Child
	c.Env = nil // The children get the environment from the snapshot.
	c.StartTimeoutSeconds = int32(req.options.StartTimeout.Seconds())
	// After one default has been revoked, the spec lists the others.
	c.Capabilities = slices.DeleteFunc(c.Capabilities, func(grant string) bool {
		return !narrowed(grant) && !slices.Contains(template.Spec.Capabilities.Default, grant)
	})
	if c.Metadata == nil {
		c.Metadata = map[string]string{}
	}
	maps.Copy(c.Metadata, r.Metadata)
	inherited := cmp.Or(c.TimeoutSeconds, template.Spec.TimeoutSeconds, defaultTimeout)
	if c.TimeoutSeconds, err = seconds("timeout", r.Timeout, inherited); err != nil {
		return spec, err
	}
	if r.Snapshot != nil {
		if spec.Keep, err = req.keep(ctx, *r.Snapshot); err != nil {
			return spec, err
		}
	}
	if err := checkText(nil, c.Metadata); err != nil {
		return spec, err
	}
	return spec, req.addGrants(ctx, c, template, r.Capabilities)
}

// fork returns the children and the ID of their snapshot. If the client goes away, the
// engine still finishes the fork, and its children appear in listings.
func (req *sandboxRequest) fork(ctx context.Context, r forkRequest) (snapshot string, children []child, err error) {
	f := &api.Fork{ObjectMeta: req.newObject()}
	if f.Spec, err = req.planFork(ctx, r); err != nil {
		return "", nil, err
	}
	if err := req.createWithin(ctx, f, int(f.Spec.Count)); err != nil {
		return "", nil, err
	}
	original := f.DeepCopy() // A failed reload in await may clear f.
	err = req.await(ctx, f, saveTimeout+time.Duration(f.Spec.Count)*req.options.StartTimeout, func() bool {
		return f.Status.Children != nil && f.Status.Phase != api.Running
	})
	if ctx.Err() != nil {
		return "", nil, err
	}
	discardErr := req.discard(ctx, original)
	if err := errors.Join(err, discardErr); err != nil {
		return "", nil, err
	}
	for _, c := range f.Status.Children {
		s, err := resource.Get[api.Sandbox](ctx, req.backend, req.namespace, c.Name)
		if !c.Started && err == nil {
			_ = req.discard(ctx, s) // If this fails, the engine deletes the child a little later.
		}
		if !c.Started {
			err = problem.Kind(c.Reason).Errorf("the sandbox could not start: %s", c.Message)
		}
		children = append(children, child{s, err})
	}
	return f.Name, children, nil
}
