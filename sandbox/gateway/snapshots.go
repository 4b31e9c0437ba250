package gateway

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

var validAlias = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}$`)

// snapshotRequest says how to keep a snapshot.
type snapshotRequest struct {
	Name string `json:"name"`
	TTL  *int32 `json:"ttl"`
}

// plainName returns the name of a snapshot or a template without the parts that E2B takes to be
// implied: the team, which is the key's namespace, and the tag "default".
func (t *tenant) plainName(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(name, t.namespace+"/"), ":"+defaultTag)
}

func (t *tenant) keep(ctx context.Context, r snapshotRequest) (*api.Keep, error) {
	ttl, err := seconds("ttl", r.TTL, 0)
	if err != nil || r.Name == "" {
		return &api.Keep{TTLSeconds: ttl}, err
	}
	name := t.plainName(r.Name)
	if !validAlias.MatchString(name) {
		return nil, problem.Invalid.Errorf("%.140q is not a name of up to 128 letters, digits and ._:/-", r.Name)
	}
	if err := t.checkSnapshotName(ctx, name); err != nil {
		return nil, err
	}
	return &api.Keep{Alias: name, TTLSeconds: ttl}, nil
}

// snapshots lists the snapshots that a sandbox can start from, newest first.
func (t *tenant) snapshots(ctx context.Context) ([]api.Snapshot, error) {
	var list api.SnapshotList
	err := t.backend.List(ctx, t.namespace, &list)
	return shownSnapshots(list.Items), err
}

// shownSnapshots is snapshots for a listing that the caller has. It overwrites that.
func shownSnapshots(all []api.Snapshot) []api.Snapshot {
	return newestFirst(slices.DeleteFunc(all, func(s api.Snapshot) bool { return !usable(&s) }))
}

func usable(s *api.Snapshot) bool { return s.Usable() && !api.OfBuild(s) && s.Spec.Pod == "" }

// findSnapshot finds a snapshot by its ID, or else by its name.
func (t *tenant) findSnapshot(ctx context.Context, id string) (*api.Snapshot, error) {
	s, err := resource.Get[api.Snapshot](ctx, t.backend, t.namespace, t.plainName(id))
	if problem.NotFound.Ignore(err) != nil || err == nil && usable(s) {
		return s, err
	}
	list, err := t.snapshots(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list, func(s api.Snapshot) bool { return s.Spec.Alias == id })
	if i < 0 {
		i = slices.IndexFunc(list, func(s api.Snapshot) bool { return t.plainName(s.Spec.Alias) == t.plainName(id) })
	}
	if i < 0 || list[i].Spec.Alias == "" {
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
	s, err := req.beginSnapshot(ctx, r)
	if err != nil {
		return nil, err
	}
	return req.awaitSnapshot(ctx, s)
}

// beginSnapshot asks for a snapshot, which the engine takes whether or not anybody waits for it.
func (req *sandboxRequest) beginSnapshot(ctx context.Context, r snapshotRequest) (*api.Snapshot, error) {
	keep, err := req.keep(ctx, r)
	if err != nil {
		return nil, err
	}
	if err := req.checkBytes(ctx); err != nil {
		return nil, err
	}
	s := &api.Snapshot{
		ObjectMeta: req.newObject(),
		Spec: api.SnapshotSpec{
			Sandbox:    req.sandbox.Name,
			Alias:      keep.Alias,
			Metadata:   req.sandbox.Spec.Metadata,
			TTLSeconds: keep.TTLSeconds,
		},
	}
	return s, req.store(ctx, s)
}

// awaitSnapshot waits until a snapshot has been saved. One that fails is deleted.
func (t *tenant) awaitSnapshot(ctx context.Context, s *api.Snapshot) (*api.Snapshot, error) {
	name := s.Name // A failed reload in await may clear s.
	err := t.await(ctx, s, saveTimeout, func() bool {
		// Once the spec has been observed, no older snapshot has the name.
		return s.Status.Phase == api.Saved && (s.Status.ObservedGeneration > 0 || api.EndOf(s) != "")
	})
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, t.discardUnsaved(ctx, name))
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
