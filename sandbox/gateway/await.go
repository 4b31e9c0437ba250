package gateway

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// A watcher is a Backend that says when an object has changed, which spares the gateway most reloads.
type watcher interface {
	Watch(api.Object) (written <-chan struct{}, stop func())
}

// watch reloads an object until done reports true or fails. If the object goes meanwhile, gone is
// set and the error is NotFound.
func (t *tenant) watch(ctx context.Context, o api.Object, done func() (bool, error)) (gone bool, _ error) {
	const longestPause = time.Second
	var written <-chan struct{}
	if w, ok := t.backend.(watcher); ok {
		var stop func()
		written, stop = w.Watch(o)
		defer stop()
	}
	for began, first := time.Now(), true; ; first = false {
		if ok, err := done(); ok || err != nil {
			return false, err
		}
		// The pause adds at most a twentieth to a wait that is not very short.
		pause := min(max(time.Since(began)/20, 20*time.Millisecond), longestPause)
		// The first reload finds what was written before the watch began.
		if written != nil && !first {
			pause = longestPause
		}
		select {
		case <-written:
		case <-time.After(pause):
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
		if err := t.backend.Get(ctx, o.GetNamespace(), o.GetName(), o); err != nil {
			return problem.NotFound.Is(err), err
		}
	}
}

// await waits until done reports that the engine has brought an object into the wanted
// state. It fails if the object fails or is deleted, if the limit passes, or if the
// engine stalls on the caller's change for a reason that is not temporary.
func (t *tenant) await(ctx context.Context, o api.Reconciled, limit time.Duration, done func() bool) error {
	name := o.GetName() // A failed reload may clear o.
	_, isSandbox := o.(*api.Sandbox)
	generation := o.GetGeneration()
	deadline := time.Now().Add(limit)
	gone, err := t.watch(ctx, o, func() (bool, error) {
		p := o.Progress()
		stalled := meta.FindStatusCondition(p.Conditions, api.Stalled)
		last := p.Message
		if obstacle := cmp.Or(meta.FindStatusCondition(p.Conditions, api.Away), stalled); obstacle != nil {
			last = obstacle.Message
		}
		switch {
		case done():
			return true, nil
		case api.EndOf(o) != "":
			if isSandbox {
				return false, errEnded(name, api.EndOf(o))
			}
			return false, problem.NotFound.Errorf("%s has ended: %s", name, api.EndOf(o))
		case p.Phase == api.Failed:
			return false, problem.Kind(p.Reason).Errorf("%s", p.Message)
		case stalled != nil && stalled.ObservedGeneration >= generation &&
			problem.Kind(stalled.Reason) != problem.Unavailable:
			return false, problem.Kind(stalled.Reason).Errorf("%s", stalled.Message)
		case time.Now().After(deadline):
			return false, problem.TimedOut.Errorf("%s is still %q after %v: %s",
				o.GetName(), p.Phase, limit.Round(time.Second), last)
		}
		return false, nil
	})
	if isSandbox && gone {
		return t.vanished(ctx, name)
	}
	return err
}

// discard deletes an object, even if the client has gone.
func (t *tenant) discard(ctx context.Context, o api.Object) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return problem.NotFound.Ignore(t.backend.Delete(ctx, o))
}

// destroy deletes an object, and waits a while for the nodes to free what it used.
func (t *tenant) destroy(ctx context.Context, o api.Object) error {
	if err := t.discard(ctx, o); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 45*time.Second) // This is less than the usual timeout of clients.
	defer cancel()
	// The watch ends with NotFound. If it times out first, the engine finishes the deletion later.
	_, _ = t.watch(ctx, o, func() (bool, error) { return false, nil })
	return nil
}
