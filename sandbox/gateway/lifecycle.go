package gateway

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func running(s *api.Sandbox) bool { return s.Status.Phase == api.Running && !s.Spec.Suspended }

// kill deletes a sandbox. It waits for the node to free it, unless the sandbox was pending:
// then it may be waiting for that node already.
func (t *tenant) kill(ctx context.Context, id string) error {
	s, err := t.locate(ctx, id)
	if err != nil {
		return err
	}
	if state, _ := s.State(); state == api.StatePending {
		return t.discard(ctx, s)
	}
	return t.destroy(ctx, s)
}

// suspend suspends a sandbox, and waits for that. After a failure the sandbox keeps running.
func (t *tenant) suspend(ctx context.Context, id string) error {
	s, err := t.get(ctx, id)
	if err != nil {
		return err
	}
	id = s.Name
	if !s.Spec.Suspended {
		if err := t.checkBytes(ctx); err != nil {
			return err
		}
	}
	var already bool
	s, err = t.change(ctx, id, func(s *api.Sandbox) error {
		already = s.Spec.Suspended && s.Status.Phase == api.Suspended
		s.Spec.Suspended = true
		s.Spec.SuspendedBy = "" // From now on it is the owner's suspend, even if a timeout has begun it.
		return nil
	})
	if err != nil {
		return err
	}
	if already {
		return problem.WrongState.Errorf("the sandbox %q is suspended already", id)
	}
	err = t.await(ctx, s, saveTimeout, func() bool { return s.Reached(api.Suspended) || !s.Spec.Suspended })
	if err != nil {
		return t.callOff(ctx, id, true, err)
	}
	if !s.Spec.Suspended {
		return problem.Unavailable.Errorf("another request has kept the sandbox from being suspended")
	}
	return nil
}

// resume resumes a sandbox or calls its suspend off, and waits until it runs.
// After a failure it stays suspended. For a sandbox that is starting or resuming already, resume only waits.
func (t *tenant) resume(ctx context.Context, id string) (*api.Sandbox, error) {
	deadline := time.Now().Add(t.options.StartTimeout)
	for {
		s, err := t.askToResume(ctx, id)
		if err != nil {
			return nil, err
		}
		starting := !started(s)
		err = t.await(ctx, s, time.Until(deadline), func() bool { return s.Reached(api.Running) || s.Spec.Suspended })
		switch {
		case err != nil && starting:
			return nil, err
		case err != nil:
			return nil, t.callOff(ctx, id, false, err)
		case !s.Spec.Suspended:
			return s, nil
		case s.Spec.SuspendedBy == "", time.Now().After(deadline):
			return nil, problem.Unavailable.Errorf("another request has kept the sandbox from being resumed")
		}
		// Its node has suspended it at the same moment.
	}
}

// askToResume clears a sandbox's wish to be suspended, if its key may have one more sandbox.
func (t *tenant) askToResume(ctx context.Context, id string) (*api.Sandbox, error) {
	t.admitting.Lock()
	defer t.admitting.Unlock()
	return t.change(ctx, id, func(s *api.Sandbox) error {
		if !s.Spec.Suspended {
			return nil
		}
		if !counts(s) {
			if err := t.checkResume(ctx, s); err != nil {
				return err
			}
		}
		s.Spec.Suspended = false
		s.Spec.RenewedAt = new(metav1.Now()) // If the suspend has not begun, the old deadline would begin it again.
		return nil
	})
}

// callOff takes back a suspend or a resume that has failed, and returns the error for it.
// If the client has gone instead, the engine still finishes the work.
func (t *tenant) callOff(ctx context.Context, id string, suspend bool, cause error) error {
	if ctx.Err() != nil {
		return cause
	}
	_, err := t.change(ctx, id, func(s *api.Sandbox) error {
		// A sandbox that another request has resumed meanwhile stays running.
		s.Spec.Suspended = !suspend && (s.Spec.Suspended || s.Status.Phase != api.Running)
		return nil
	})
	if problem.NotFound.Is(err) {
		return err // The sandbox has ended or failed, and this error says how.
	}
	kind := problem.KindOf(cause)
	if kind == problem.WrongState || kind == problem.Exists || kind == problem.NotFound {
		kind = problem.Internal // Clients take these to mean that there was nothing to do, or that it is gone.
	}
	if suspend {
		return kind.Errorf("the sandbox could not be suspended: %w", cause)
	}
	return kind.Errorf("the sandbox could not be resumed: %w", cause)
}

// connect resumes a sandbox if it is suspended, and renews its timeout. It never brings
// the deadline of a running sandbox forward.
func (t *tenant) connect(ctx context.Context, id string, timeout *int32) (s *api.Sandbox, resumed bool, err error) {
	if s, err = t.get(ctx, id); err != nil {
		return nil, false, err
	}
	wanted, err := seconds("timeout", timeout, s.Spec.TimeoutSeconds)
	if err != nil {
		return nil, false, err
	}
	if s, err = t.prolong(ctx, s, wanted); err != nil {
		return nil, false, err
	}
	resumed = s.Spec.Suspended
	if !running(s) {
		s, err = t.resume(ctx, s.Name)
	}
	return s, resumed, err
}

// prolong gives a sandbox a new timeout, unless it is running and has at least that much time left.
func (t *tenant) prolong(ctx context.Context, s *api.Sandbox, timeout int32) (*api.Sandbox, error) {
	deadline, expires := s.Deadline()
	if expires && (s.Spec.Suspended || time.Until(deadline) < time.Duration(timeout)*time.Second) {
		return t.renew(ctx, s.Name, timeout)
	}
	return s, nil
}

// extend gives a sandbox a new timeout. That counts as a use, so the sandbox runs afterwards
// even if its old timeout has just suspended it.
func (t *tenant) extend(ctx context.Context, id string, timeout int32) error {
	s, err := t.renew(ctx, id, timeout)
	if err != nil || !s.Spec.Suspended || s.Spec.SuspendedBy == "" {
		return err
	}
	if s.WakesOnUse() || s.Status.Phase != api.Suspended {
		_, err = t.resume(ctx, s.Name)
	}
	return err
}

// renew restarts the sandbox's timeout. If timeout is not 0, it becomes the new length.
func (t *tenant) renew(ctx context.Context, id string, timeout int32) (*api.Sandbox, error) {
	return t.change(ctx, id, func(s *api.Sandbox) error {
		s.Spec.TimeoutSeconds = cmp.Or(timeout, s.Spec.TimeoutSeconds)
		s.Spec.RenewedAt = new(metav1.Now())
		return nil
	})
}
