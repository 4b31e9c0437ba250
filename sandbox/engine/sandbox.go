package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Sandboxes returns the Reconciler of sandboxes.
//
//	Pending ─► Running ─► Suspending ─► Suspended ─► Resuming ─► Running
//
// A failed suspend goes back to Running, and a failed resume goes back to Suspended.
// A sandbox becomes Failed if it cannot start, or if its pod ends by itself.
func (e *Engine) Sandboxes() Reconciler { return reconciler(e, e.advanceSandbox, e.finishSandbox) }

func (e *Engine) advanceSandbox(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	switch s.Status.Phase {
	case api.Pending:
		return e.start(ctx, s)
	case api.Running:
		return e.attend(ctx, s)
	case api.Suspending:
		return e.suspend(ctx, s)
	case api.Suspended:
		return 0, e.rest(ctx, s)
	case api.Resuming:
		return e.resume(ctx, s)
	case api.Failed:
		if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
			return after, err
		}
		return e.expireFailed(ctx, s)
	}
	enter(s, api.Pending)
	return 0, nil
}

// PodOf returns the name of a sandbox's current pod. Each resume starts a new
// generation of the pod, with a new name. Status.Life counts those generations.
func PodOf(s *api.Sandbox) nodeapi.Name {
	return nodeapi.Name{Namespace: s.Namespace, Name: s.PodName()}
}

// deletePod deletes the sandbox's pod. While the pod still exists, it returns the time until the next check.
func (e *Engine) deletePod(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	if gone, err := e.Pods.Delete(ctx, s); !gone {
		return 10 * soon, err
	}
	return 0, nil
}

// attend reconciles a running sandbox: it checks its pod, its timeout and its grants.
func (e *Engine) attend(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	if pod.State == Absent || pod.State == Ended {
		return fail(s, problem.Internal.Errorf("its pod has ended: %s", pod.Message))
	}
	deadline, expires := s.Deadline()
	expired := expires && time.Now().After(deadline)
	switch {
	case s.Spec.Suspended:
		name := fmt.Sprintf("sandbox-%s-%d", s.UID, s.Status.Life)
		s.Status.Saved = &api.Stored{Name: name, Nodes: []string{s.Status.Node}}
		enter(s, api.Suspending)
		return 0, nil
	case expired && !s.Spec.SuspendOnTimeout:
		return 0, problem.NotFound.Ignore(e.Resources.Delete(ctx, s))
	case expired, pod.Draining && e.Registry != "":
		s.Spec.Suspended = true
		return 0, e.Resources.Update(ctx, s)
	}
	var after time.Duration
	if expires {
		after = max(time.Until(deadline), time.Millisecond)
	}
	if err := e.grant(ctx, s); err != nil {
		return after, err
	}
	s.Status.ObservedGeneration = s.Generation
	// Obsolete snapshots are removed last. A failure is not reported, because the node
	// that has them may be down for a long time.
	s.Status.Obsolete = slices.DeleteFunc(s.Status.Obsolete, func(old api.Stored) bool {
		return e.remove(ctx, s.Namespace, old) == nil
	})
	if len(s.Status.Obsolete) > 0 && (after == 0 || after > time.Minute) {
		after = time.Minute
	}
	return after, nil
}

// grant makes the sandbox's grants match its spec, as far as the template allows.
// The sandbox keeps a grant that it already has, even if the template no longer allows it.
func (e *Engine) grant(ctx context.Context, s *api.Sandbox) error {
	wanted := s.Wanted()
	// After a failure the pod may have a mix of old and new grants, so they are set again.
	if slices.Equal(wanted, s.Status.Granted) && !meta.IsStatusConditionTrue(s.Status.Conditions, api.Stalled) {
		return nil
	}
	template, err := TemplateOf(ctx, e.Resources, s.Namespace, s.Status.Origin)
	if err != nil {
		return err
	}
	var refused error
	wanted = slices.DeleteFunc(wanted, func(grant string) bool {
		if slices.Contains(s.Status.Granted, grant) || template.Spec.Capabilities.Permits(grant) {
			return false
		}
		refused = Refusal(s.Status.Origin.Template, grant)
		return true
	})
	if s.Status.Phase == api.Running {
		node, err := e.Node(ctx, s.Status.Node)
		if err != nil {
			return err
		}
		if err := node.SetGrants(ctx, nodeapi.PodGrants{Pod: PodOf(s), Grants: wanted}); err != nil {
			return err
		}
	}
	s.Status.Granted = wanted
	return refused
}

// TemplateOf returns the template of an origin. If that has been deleted, it returns
// an empty template, which allows no grants.
func TemplateOf(
	ctx context.Context, objects resource.Repository, namespace string, origin *api.Origin,
) (*api.SandboxTemplate, error) {
	template, err := resource.Get[api.SandboxTemplate](ctx, objects, namespace, origin.Template)
	if problem.NotFound.Is(err) {
		template = &api.SandboxTemplate{}
		template.Name = origin.Template
		return template, nil
	}
	return template, err
}

// Refusal is the error for a grant that a template does not allow.
func Refusal(template, grant string) error {
	return problem.Denied.Errorf(
		"the template %q does not allow the capability %.300q: its owner can add that to spec.capabilities.allowed",
		template, grant)
}

// suspend saves the sandbox and pushes the snapshot. Only then does it delete the pod,
// so a drain, which waits for the pod, also waits for the push.
func (e *Engine) suspend(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	saved := s.Status.Saved
	if saved.Taken == nil {
		err := e.save(ctx, PodOf(s), saved, true)
		if err != nil && !transient(err) {
			s.Status.Saved = nil
			enter(s, api.Running)
		}
		return 0, err
	}
	if s.Spec.Suspended && e.Registry != "" && saved.Reference == "" {
		return 0, e.push(ctx, s, saved)
	}
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	enterSuspended(s)
	return 0, nil
}

// enterSuspended ends the current generation of a sandbox's pod, which must be gone.
func enterSuspended(s *api.Sandbox) {
	s.Status.Life++
	s.Status.Node = ""
	enter(s, api.Suspended)
}

// rest reconciles a suspended sandbox, and begins its resume once the spec asks for it.
func (e *Engine) rest(ctx context.Context, s *api.Sandbox) error {
	if s.Spec.Suspended && e.Registry != "" && s.Status.Saved.Reference == "" {
		return e.push(ctx, s, s.Status.Saved)
	}
	setDurable(s, s.Status.Saved)
	// A refused grant must not prevent a resume. It is reported again once the sandbox runs.
	err := e.grant(ctx, s)
	switch {
	case !s.Spec.Suspended && problem.Denied.Ignore(err) == nil:
		enter(s, api.Resuming)
		return nil
	case err == nil:
		s.Status.ObservedGeneration = s.Generation
	}
	return err
}

func (e *Engine) resume(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	// If the pod has ended, or the resume is called off before it runs, the sandbox keeps its snapshot.
	if pod.State == Ended || s.Spec.Suspended && pod.State != Started {
		if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
			return after, err
		}
		enterSuspended(s)
		if pod.State == Ended {
			err = problem.Internal.Errorf("its pod has ended: %s", pod.Message)
		}
		return 0, err
	}
	saved := s.Status.Saved
	if pod.Node != "" && !slices.Contains(saved.Nodes, pod.Node) {
		saved.Nodes = append(saved.Nodes, pod.Node)
		return 0, nil
	}
	if running, err := e.bringUp(ctx, s, pod, saved); !running {
		return 0, err
	}
	s.Status.Saved = nil
	s.Status.Obsolete = append(s.Status.Obsolete, *saved)
	meta.RemoveStatusCondition(&s.Status.Conditions, api.Durable)
	enter(s, api.Running)
	return 0, nil
}

func (e *Engine) finishSandbox(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	if after, err := e.deletePod(ctx, s); after > 0 || err != nil {
		return after, err
	}
	var err error
	if s.Status.Saved != nil {
		err = e.remove(ctx, s.Namespace, *s.Status.Saved)
	}
	for _, old := range s.Status.Obsolete {
		err = errors.Join(err, e.remove(ctx, s.Namespace, old))
	}
	return 0, err
}
