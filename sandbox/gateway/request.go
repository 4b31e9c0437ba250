package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// A visit is the use of a running sandbox.
type visit struct {
	*tenant
	sandbox   *api.Sandbox
	workspace workspace.Client
	end       func()
}

type visitKey struct{}

func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

func errSuspended(id string) error {
	return problem.WrongState.Errorf("the sandbox %q is suspended: resume it first", id)
}

// visit wakes a sandbox, and keeps it from timing out until end, if it was made to be so.
func (t *tenant) visit(ctx context.Context, id string) (*visit, error) {
	s, err := t.get(ctx, id)
	switch {
	case err != nil || running(s):
	case !s.Spec.Suspended:
		err = t.await(ctx, s, t.options.StartTimeout, func() bool { return s.Status.Phase == api.Running })
	case s.Spec.ResumeOnUse:
		s, err = t.setSuspended(ctx, id, false)
	default:
		err = errSuspended(id)
	}
	if err != nil {
		return nil, err
	}
	v := &visit{tenant: t, sandbox: s, workspace: engine.Workspace(t.backend.Node, s), end: func() {}}
	if deadline, expires := s.Deadline(); expires && s.Spec.RenewOnUse {
		v.end = v.keepAlive(ctx, deadline)
	}
	return v, nil
}

// keepAlive renews the sandbox whenever a tenth of its time has passed, so a
// burst of requests costs few writes.
func (v *visit) keepAlive(ctx context.Context, deadline time.Time) (stop func()) {
	timeout := time.Duration(v.sandbox.Spec.TimeoutSeconds) * time.Second
	renew := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = v.renew(ctx, v.sandbox.Name, 0) // The request finds out if the sandbox has gone.
	}
	if time.Until(deadline) < timeout*9/10 {
		renew()
	}
	stopped := make(chan struct{})
	go func() {
		for tick := time.Tick(max(timeout/10, 500*time.Millisecond)); ; {
			select {
			case <-tick:
				renew()
			case <-stopped:
				return
			}
		}
	}()
	return func() { close(stopped) }
}

// health neither wakes nor renews.
func (t *tenant) health(w http.ResponseWriter, r *http.Request, id string) error {
	s, err := t.get(r.Context(), id)
	if err == nil && !running(s) {
		err = errSuspended(id)
	} else if err == nil {
		_, err = workspace.Call(r.Context(), engine.Workspace(t.backend.Node, s), wire.Ping, &wire.Nothing{})
	}
	if err != nil {
		return problem.Unavailable.Errorf("%w", err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// visiting runs use within a visit.
func visiting[Result any](ctx context.Context, t *tenant, id string, use func(*visit) (Result, error)) (none Result, _ error) {
	v, err := t.visit(ctx, id)
	if err != nil {
		return none, err
	}
	defer v.end()
	return use(v)
}
