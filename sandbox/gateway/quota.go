package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func (t *tenant) maxUpload() int64 { return int64(t.key.Spec.MaxUploadBytes.Or(0)) }

// owns reports whether an object counts against a key.
func owns(key *api.APIKey, o api.Object) bool {
	return o.GetLabels()[api.KeyLabel] == key.Name && api.EndOf(o) == ""
}

// counts reports whether a sandbox counts towards its key's number, because it has a pod or wants one.
func counts(s *api.Sandbox) bool {
	asleep := s.Status.Phase == api.Suspended && s.Spec.Suspended
	return !asleep && s.Status.Phase != api.Failed
}

// A usage is what a key's sandboxes use.
type usage struct {
	// sandboxes includes those that the key's forks and builds have yet to create.
	sandboxes int
	// suspendedBytes is the size of the suspended sandboxes, and timedOut is how many of them a timeout has suspended.
	suspendedBytes quantity.Bytes
	timedOut       int
	// cacheBytes is what the running builds may still spend on the snapshots of their steps.
	cacheBytes quantity.Bytes
	// listed is the listing that has been counted. It has the sandboxes of all keys of the namespace.
	listed []api.Sandbox
}

func (t *tenant) usageOf(ctx context.Context, key *api.APIKey) (u usage, err error) {
	var forks api.ForkList
	var sandboxes api.SandboxList
	// Builds and forks are listed first, so that each of their sandboxes appears in at least one of the lists.
	builds, err := t.builds(ctx)
	if err != nil {
		return u, err
	}
	if err := t.backend.List(ctx, t.namespace, &forks); err != nil {
		return u, err
	}
	if err := t.backend.List(ctx, t.namespace, &sandboxes); err != nil {
		return u, err
	}
	names := map[string]bool{}
	for _, b := range builds {
		if owns(key, &b) && b.Spec.Recipe != nil && !b.Finished() {
			names[b.Worker()] = true
			u.cacheBytes += quantity.Bytes(b.Spec.Recipe.CacheBytes)
		}
	}
	for _, f := range forks.Items {
		if owns(key, &f) && (f.Status.Phase == "" || f.Status.Phase == api.Saving) {
			for _, name := range f.ChildNames() {
				names[name] = true
			}
		}
	}
	for _, s := range sandboxes.Items {
		if !owns(key, &s) {
			continue
		}
		if counts(&s) {
			names[s.Name] = true
		}
		if saved := s.Status.Saved; saved != nil {
			u.suspendedBytes += quantity.Bytes(saved.Bytes)
		}
		if s.Status.Phase == api.Suspended && s.Spec.SuspendedBy == api.ByTimeout {
			u.timedOut++
		}
	}
	u.sandboxes = len(names)
	u.listed = sandboxes.Items
	return u, nil
}

// checkCount fails if a key may not have that many more sandboxes.
func (u usage) checkCount(key *api.APIKey, more int) error {
	if limit := int(key.Spec.MaxSandboxes); u.sandboxes+more > limit {
		return problem.Exhausted.Errorf(
			"the key may have %d sandboxes that are not suspended, and this would make %d: kill or suspend some first",
			limit, u.sandboxes+more)
	}
	return nil
}

// checkResume fails if the key that made a suspended sandbox may not have it running.
func (t *tenant) checkResume(ctx context.Context, s *api.Sandbox) error {
	owner, err := resource.Get[api.APIKey](ctx, t.backend, t.namespace, s.Labels[api.KeyLabel])
	if err != nil {
		return problem.NotFound.Ignore(err)
	}
	u, err := t.usageOf(ctx, owner)
	if err != nil {
		return err
	}
	return u.checkCount(owner, 1)
}

// addWithin calls add if the key's limits allow a number of further sandboxes, and tells it the bytes
// that neither the key's snapshots nor its builds have. The bytes are checked too, since a timeout
// or a node may suspend any sandbox. If another replica has reached the limit meanwhile, it deletes o.
func (t *tenant) addWithin(ctx context.Context, o api.Object, sandboxes int, add func(spare int64) error) error {
	t.admitting.Lock()
	defer t.admitting.Unlock()
	u, err := t.usageOf(ctx, t.key)
	if err != nil {
		return err
	}
	if err := u.checkCount(t.key, sandboxes); err != nil {
		return err
	}
	free, err := t.freeBytes(ctx, u)
	if err != nil {
		return err
	}
	if err := add(int64(free) - int64(u.cacheBytes)); err != nil {
		return err
	}
	// Another replica may have created sandboxes meanwhile, so count again.
	if u, err = t.usageOf(ctx, t.key); err == nil {
		err = u.checkCount(t.key, 0)
	}
	if err != nil {
		return errors.Join(err, t.discard(ctx, o))
	}
	return nil
}

// createWithin creates an object that adds a number of sandboxes, if the key's limits allow them.
func (t *tenant) createWithin(ctx context.Context, o api.Object, sandboxes int) error {
	return t.addWithin(ctx, o, sandboxes, func(int64) error { return t.store(ctx, o) })
}

// checkBytes fails once the key's snapshots and suspended sandboxes have reached its limit.
// A snapshot's size is known only after it is taken, so one in progress may exceed the limit.
func (t *tenant) checkBytes(ctx context.Context) error {
	u, err := t.usageOf(ctx, t.key)
	if err != nil {
		return err
	}
	_, err = t.freeBytes(ctx, u)
	return err
}

// usedBytes returns the size of the key's suspended sandboxes, and of its snapshots among those of the namespace.
func (t *tenant) usedBytes(u usage, snapshots []api.Snapshot) quantity.Bytes {
	used := u.suspendedBytes
	for _, s := range snapshots {
		if s.Status.Stored != nil && owns(t.key, &s) {
			used += quantity.Bytes(s.Status.Stored.Bytes)
		}
	}
	return used
}

// freeBytes returns what is left of the key's limit on bytes, and fails if nothing is.
func (t *tenant) freeBytes(ctx context.Context, u usage) (quantity.Bytes, error) {
	var snapshots api.SnapshotList
	if err := t.backend.List(ctx, t.namespace, &snapshots); err != nil {
		return 0, err
	}
	used := t.usedBytes(u, snapshots.Items)
	limit := t.key.Spec.MaxSnapshotBytes.Or(0)
	if used < limit {
		return limit - used, nil
	}
	var advice string
	if u.timedOut > 0 {
		advice = fmt.Sprintf(". Timeouts have suspended %d of its sandboxes, and they are kept until they are killed: "+
			"find them with Sandbox.list() or GET /v2/sandboxes?status=suspended, "+
			"and remove each with kill() or DELETE /sandboxes/ID", u.timedOut)
	}
	return 0, problem.Exhausted.Errorf(
		"the key's snapshots and suspended sandboxes take %v, and its limit is %v: delete some first%s",
		used, limit, advice)
}
