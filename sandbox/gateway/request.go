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

// A sandboxRequest is one request that uses a running sandbox. Its owner must call end.
type sandboxRequest struct {
	*tenant
	sandbox   *api.Sandbox
	workspace workspace.Client
	end       func()
}

type requestKey struct{}

func requestOf(ctx context.Context) *sandboxRequest { return ctx.Value(requestKey{}).(*sandboxRequest) }

func errSuspended(id string) error {
	return problem.WrongState.Errorf("the sandbox %q is suspended: resume it first", id)
}

// beginRequest waits until a sandbox runs, and resumes it if it has ResumeOnUse. If it
// has RenewOnUse, it does not time out until the request's end is called.
func (t *tenant) beginRequest(ctx context.Context, id string) (*sandboxRequest, error) {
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
	req := &sandboxRequest{tenant: t, sandbox: s, workspace: engine.Workspace(t.backend.Node, s), end: func() {}}
	if deadline, expires := s.Deadline(); expires && s.Spec.RenewOnUse {
		req.end = req.keepAlive(ctx, deadline)
	}
	return req, nil
}

// keepAlive renews the sandbox's timeout whenever a tenth of it has passed. A burst of
// requests therefore causes few writes.
func (req *sandboxRequest) keepAlive(ctx context.Context, deadline time.Time) (stop func()) {
	timeout := time.Duration(req.sandbox.Spec.TimeoutSeconds) * time.Second
	renew := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = req.renew(ctx, req.sandbox.Name, 0) // If the sandbox has gone, the request itself fails.
	}
	if time.Until(deadline) < timeout*9/10 {
		renew()
	}
	stopped := make(chan struct{})
	go func() {
		tick := time.Tick(max(timeout/10, 500*time.Millisecond))
		for {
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

// health checks that a sandbox answers. It does not resume the sandbox or renew its timeout.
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

// withRequest runs use between the beginning and the end of a sandboxRequest.
func withRequest[Result any](
	ctx context.Context, t *tenant, id string, use func(*sandboxRequest) (Result, error),
) (none Result, _ error) {
	req, err := t.beginRequest(ctx, id)
	if err != nil {
		return none, err
	}
	defer req.end()
	return use(req)
}
