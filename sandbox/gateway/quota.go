package gateway

import (
	"context"
	"errors"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func (t *tenant) maxUpload() int64 { return int64(t.key.Spec.MaxUploadBytes.Or(0)) }

func (t *tenant) owns(o api.Object) bool {
	return o.GetLabels()[api.KeyLabel] == t.key.Name && o.GetDeletionTimestamp() == nil
}

// countSandboxes counts the key's sandboxes, including those that its forks have yet to create.
func (t *tenant) countSandboxes(ctx context.Context) (int, error) {
	var forks api.ForkList
	var sandboxes api.SandboxList
	// Forks are listed first, so that each child appears in at least one of the lists.
	if err := t.backend.List(ctx, t.namespace, &forks); err != nil {
		return 0, err
	}
	if err := t.backend.List(ctx, t.namespace, &sandboxes); err != nil {
		return 0, err
	}
	names := map[string]bool{}
	for _, f := range forks.Items {
		if t.owns(&f) && (f.Status.Phase == "" || f.Status.Phase == api.Saving) {
			for _, name := range f.ChildNames() {
				names[name] = true
			}
		}
	}
	for _, s := range sandboxes.Items {
		if t.owns(&s) {
			names[s.Name] = true
		}
	}
	return len(names), nil
}

// createWithin creates an object that adds a number of sandboxes, if the key's limit allows them.
func (t *tenant) createWithin(ctx context.Context, o api.Object, sandboxes int) error {
	room := func(more int) error {
		count, err := t.countSandboxes(ctx)
		if err != nil {
			return err
		}
		if limit := int(t.key.Spec.MaxSandboxes); count+more > limit {
			return problem.Exhausted.Errorf(
				"the key may have %d sandboxes, including suspended ones, and this would make %d: kill some first",
				limit, count+more)
		}
		return nil
	}
	t.admitting.Lock()
	defer t.admitting.Unlock()
	if err := room(sandboxes); err != nil {
		return err
	}
	if err := t.backend.Create(ctx, o); err != nil {
		return err
	}
	// Another replica may have created sandboxes meanwhile, so count again.
	if err := room(0); err != nil {
		return errors.Join(err, t.discard(ctx, o))
	}
	return nil
}

// checkBytes fails once the key's snapshots and suspended sandboxes have reached its limit.
// A snapshot's size is known only after it is taken, so one in progress may exceed the limit.
func (t *tenant) checkBytes(ctx context.Context) error {
	var snapshots api.SnapshotList
	var sandboxes api.SandboxList
	if err := t.backend.List(ctx, t.namespace, &snapshots); err != nil {
		return err
	}
	if err := t.backend.List(ctx, t.namespace, &sandboxes); err != nil {
		return err
	}
	var used quantity.Bytes
	add := func(o api.Object, stored *api.Stored) {
		if stored != nil && t.owns(o) {
			used += quantity.Bytes(stored.Bytes)
		}
	}
	for _, s := range snapshots.Items {
		add(&s, s.Status.Stored)
	}
	for _, s := range sandboxes.Items {
		add(&s, s.Status.Saved)
	}
	if limit := t.key.Spec.MaxSnapshotBytes.Or(0); used >= limit {
		return problem.Exhausted.Errorf(
			"the key's snapshots and suspended sandboxes take %v, and its limit is %v: delete some first", used, limit)
	}
	return nil
}
