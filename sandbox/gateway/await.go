package gateway

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// watch reloads an object until done is true of it, or fails.
func (t *tenant) watch(ctx context.Context, o api.Object, done func() (bool, error)) error {
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := t.backend.Get(ctx, o.GetNamespace(), o.GetName(), o); err != nil {
			return err
		}
	}
}

// await waits for the engine to bring an object into a state. It fails if that
// fails, or stalls on the caller's generation for a cause that will not pass.
func (t *tenant) await(ctx context.Context, o api.Reconciled, limit time.Duration, done func() bool) error {
	generation, deadline := o.GetGeneration(), time.Now().Add(limit)
	return t.watch(ctx, o, func() (bool, error) {
		p := o.Progress()
		stalled, last := meta.FindStatusCondition(p.Conditions, api.Stalled), p.Message
		if stalled != nil {
			last = stalled.Message
		}
		switch {
		case done():
			return true, nil
		case o.GetDeletionTimestamp() != nil:
			return false, problem.NotFound.Errorf("%s was deleted meanwhile", o.GetName())
		case p.Phase == api.Failed:
			return false, problem.Kind(p.Reason).Errorf("%s", p.Message)
		case stalled != nil && stalled.ObservedGeneration >= generation && problem.Kind(stalled.Reason) != problem.Unavailable:
			return false, problem.Kind(stalled.Reason).Errorf("%s", stalled.Message)
		case time.Now().After(deadline):
			return false, problem.TimedOut.Errorf("%s is still %q after %v: %s", o.GetName(), p.Phase, limit, last)
		}
		return false, nil
	})
}

// discard deletes an object, even if the client has gone.
func (t *tenant) discard(ctx context.Context, o api.Object) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return problem.NotFound.Ignore(t.backend.Delete(ctx, o))
}

// destroy also waits a while for what the object has on nodes to be freed.
func (t *tenant) destroy(ctx context.Context, o api.Object) error {
	if err := t.discard(ctx, o); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 45*time.Second) // Less than clients' usual patience.
	defer cancel()
	_ = t.watch(ctx, o, func() (bool, error) { return false, nil }) // It ends in NotFound, or goes on without us.
	return nil
}
