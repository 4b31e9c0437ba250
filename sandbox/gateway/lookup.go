package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// An endError says that a sandbox has ended, has failed or has never existed. Its kind is NotFound,
// but it is still recognized after it has been given another kind.
type endError struct{ error }

func (e endError) Unwrap() error { return e.error }

func ended(err error) bool {
	_, ok := errors.AsType[endError](err)
	return ok
}

func endErrorf(format string, args ...any) error {
	return endError{problem.NotFound.Errorf(format, args...)}
}

func errEnded(id, cause string) error { return endErrorf("the sandbox %.63q has ended: %s", id, cause) }

// locate returns the sandbox that has an ID, or else a name. One that is found by its ID may have ended.
func (t *tenant) locate(ctx context.Context, id string) (*api.Sandbox, error) {
	s, err := resource.Get[api.Sandbox](ctx, t.backend, t.namespace, id)
	if problem.NotFound.Ignore(err) != nil || err == nil && !api.OfBuild(s) {
		return s, err
	}
	// A token is for one ID. It must not open a later sandbox that has taken that ID as its name.
	if t.byToken || !validName.MatchString(id) {
		return nil, t.missing(ctx, id)
	}
	return t.findByName(ctx, id)
}

// find returns a sandbox that has not ended, although it may have failed. It takes an ID or a name.
func (t *tenant) find(ctx context.Context, id string) (*api.Sandbox, error) {
	s, err := t.locate(ctx, id)
	if err != nil {
		return nil, err
	}
	if cause := api.EndOf(s); cause != "" {
		return nil, errEnded(id, cause)
	}
	return s, nil
}

// missing returns the error for a sandbox whose resource is gone.
func (t *tenant) missing(ctx context.Context, id string) error {
	if cause := t.backend.EndOf(ctx, t.namespace, id); cause != "" {
		return errEnded(id, cause)
	}
	return endErrorf("there is no sandbox %.63q: it has never existed, or it ended some time ago", id)
}

// vanished returns the error for a sandbox whose resource was there a moment ago. In a
// cluster, the event that has its cause may arrive a little after the resource has gone.
func (t *tenant) vanished(ctx context.Context, id string) error {
	var cause string
	_ = poll.Until(ctx, 2*time.Second, "the cause", func() (bool, error) {
		cause = t.backend.EndOf(ctx, t.namespace, id)
		return cause != "", nil
	})
	return errEnded(id, cmp.Or(cause, "its resource was deleted"))
}

// get returns a sandbox that has neither ended nor failed.
func (t *tenant) get(ctx context.Context, id string) (*api.Sandbox, error) {
	s, err := t.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s, t.checkAlive(ctx, s)
}

// checkAlive returns NotFound, with the cause, for a sandbox that has ended or failed.
func (t *tenant) checkAlive(ctx context.Context, s *api.Sandbox) error {
	if cause := api.EndOf(s); cause != "" {
		return errEnded(s.Name, cause)
	}
	if s.Status.Phase != api.Failed {
		return nil
	}
	return endErrorf("the sandbox %q has failed: %s%s", s.Name, s.Status.Message, t.remains(ctx)(s))
}

// remains returns a function that tells which snapshot is left of a failed sandbox. Its
// result ends a sentence, and is empty if there is none. The snapshots are listed at its first call.
func (t *tenant) remains(ctx context.Context) func(*api.Sandbox) string {
	var takenOf, byName map[string]*api.Snapshot
	return func(s *api.Sandbox) string {
		if byName == nil {
			takenOf = map[string]*api.Snapshot{}
			byName = map[string]*api.Snapshot{}
			list, _ := t.snapshots(ctx) // The sandbox's failure is the one to report.
			for i := range slices.Backward(list) {
				takenOf[list[i].Spec.Sandbox] = &list[i]
				byName[list[i].Name] = &list[i]
			}
		}
		latest := cmp.Or(takenOf[s.Name], byName[s.Spec.Snapshot])
		if latest == nil {
			return ""
		}
		name := latest.Name
		if latest.Spec.Alias != "" {
			name += " (" + latest.Spec.Alias + ")"
		}
		taken := latest.Status.Stored.Taken.UTC().Format(time.RFC3339)
		return fmt.Sprintf("; a new sandbox can start from its latest snapshot, %s, of %s", name, taken)
	}
}

// change edits the spec of a sandbox that has neither ended nor failed. edit may be called more than once.
func (t *tenant) change(ctx context.Context, id string, edit func(*api.Sandbox) error) (*api.Sandbox, error) {
	for {
		s, err := t.get(ctx, id)
		if err != nil {
			return nil, err
		}
		if err := edit(s); err != nil {
			return nil, err
		}
		if err := t.backend.Update(ctx, s); !problem.Conflict.Is(err) {
			return s, err
		}
	}
}

// list returns the namespace's sandboxes that have not ended, newest first.
func (t *tenant) list(ctx context.Context) ([]api.Sandbox, error) {
	var list api.SandboxList
	err := t.backend.List(ctx, t.namespace, &list)
	return shownSandboxes(list.Items), err
}

// shownSandboxes is list for a listing that the caller has. It overwrites that.
func shownSandboxes(all []api.Sandbox) []api.Sandbox {
	return newestFirst(slices.DeleteFunc(all, func(s api.Sandbox) bool { return api.EndOf(&s) != "" || api.OfBuild(&s) }))
}
