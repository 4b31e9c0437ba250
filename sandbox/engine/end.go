package engine

import (
	"context"
	"errors"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// keepFailedSandbox is how long a failed sandbox of the gateway's stays, for its owner to learn the cause.
	keepFailedSandbox = 24 * time.Hour
	// keepFailedSnapshot is how long a failed snapshot of the gateway's stays, for the gateway to read the failure.
	keepFailedSnapshot = time.Minute
)

// End deletes an object for a cause. If the object has changed since it was read, End fails
// with Conflict and deletes nothing, because that change may have been a renewal or a resume.
func End(ctx context.Context, objects resource.Repository, o api.Object, cause string) error {
	annotate(o, api.EndedAnnotation, cause)
	err := objects.Update(ctx, o)
	if err == nil {
		err = objects.Delete(ctx, o)
	}
	return problem.NotFound.Ignore(err)
}

func annotate(o api.Object, key, value string) {
	annotations := o.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = value
	o.SetAnnotations(annotations)
}

// announceEnd tells once why an object that is being deleted has ended.
func (e *Engine) announceEnd(o api.Reconciled) {
	if cause := api.EndOf(o); setCondition(o, api.Ready, false, api.Ended, cause) {
		e.Notify(o, false, api.Ended, cause)
	}
}

// expire ends an object once it has been in its phase for ttl. A ttl of 0 means never.
func (e *Engine) expire(ctx context.Context, o api.Reconciled, ttl time.Duration, cause string) (time.Duration, error) {
	if ttl == 0 {
		return 0, nil
	}
	if left := time.Until(o.Progress().Since.Add(ttl + time.Second)); left > 0 {
		return left, nil
	}
	return 0, End(ctx, e.Resources, o, cause)
}

// expireFailed ends a failed object that the gateway created. Any other stays until its owner deletes it.
func (e *Engine) expireFailed(ctx context.Context, o api.Reconciled, keep time.Duration) (time.Duration, error) {
	if o.GetLabels()[api.KeyLabel] == "" {
		return 0, nil
	}
	return e.expire(ctx, o, keep, "it had failed: "+o.Progress().Message)
}

var errKilled = problem.Conflict.Errorf("the sandbox was killed meanwhile")

// unlessKilled runs a slow part of a step. If the sandbox is deleted meanwhile, it cancels
// that part and fails with Conflict.
func (e *Engine) unlessKilled(ctx context.Context, s *api.Sandbox, slow func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for {
			select {
			case <-time.After(soon / 2):
			case <-ctx.Done():
				return
			}
			now, err := resource.Get[api.Sandbox](ctx, e.Resources, s.Namespace, s.Name)
			if problem.NotFound.Is(err) || err == nil && now.DeletionTimestamp != nil {
				cancel(errKilled)
			}
		}
	}()
	err := slow(ctx)
	cancel(nil)
	<-watched
	if errors.Is(context.Cause(ctx), errKilled) {
		return errKilled
	}
	return err
}
