package gateway

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// noticeStop is how long the engine may take to notice that a pod has stopped.
const noticeStop = 15 * time.Second

// A sandboxRequest is one request that uses a running sandbox. Its owner must call end.
type sandboxRequest struct {
	*tenant
	sandbox   *api.Sandbox
	workspace workspace.Client
	end       func()
}

type requestKey struct{}

func requestOf(ctx context.Context) *sandboxRequest { return ctx.Value(requestKey{}).(*sandboxRequest) }

// errNotRunning says why a sandbox cannot be used now.
func errNotRunning(s *api.Sandbox) error {
	state, reason := s.State()
	if state == api.StateSuspended {
		return problem.WrongState.Errorf("the sandbox %q is suspended: resume it first", s.Name)
	}
	return problem.WrongState.Errorf("the sandbox %q cannot be used now: %s", s.Name, reason)
}

// ready returns a sandbox once it runs. It resumes the sandbox if a use may do so.
func (t *tenant) ready(ctx context.Context, id string) (*api.Sandbox, error) {
	s, err := t.get(ctx, id)
	if err != nil {
		return nil, err
	}
	// A renewal is made only when a tenth of the timeout has passed, so a burst of requests
	// causes few writes. Its result shows whether the timeout has come first.
	deadline, expires := s.Deadline()
	if expires && s.Spec.RenewOnUse && running(s) && time.Until(deadline) < timeoutOf(s)*9/10 {
		if s, err = t.renew(ctx, s.Name, 0); err != nil {
			return nil, err
		}
	}
	switch {
	case running(s):
		return s, nil
	case s.Spec.Suspended && !s.WakesOnUse():
		return nil, errNotRunning(s)
	}
	return t.wake(ctx, s)
}

// wake is resume for a request that only wants to use a sandbox.
func (t *tenant) wake(ctx context.Context, s *api.Sandbox) (*api.Sandbox, error) {
	if s.Spec.Suspended {
		t.audit(ctx, act{what: "wake", target: s.Name, outcome: asked})
	}
	return t.resume(ctx, s.Name)
}

func timeoutOf(s *api.Sandbox) time.Duration {
	return time.Duration(s.Spec.TimeoutSeconds) * time.Second
}

// beginRequest waits until a sandbox runs. If it has RenewOnUse, it does not time out
// until the request's end is called.
func (t *tenant) beginRequest(ctx context.Context, id string) (*sandboxRequest, error) {
	s, err := t.ready(ctx, id)
	if err != nil {
		return nil, err
	}
	req := &sandboxRequest{tenant: t, sandbox: s, workspace: engine.Workspace(t.backend.Node, s), end: func() {}}
	req.workspace.Dial = func(ctx context.Context) (net.Conn, error) { return req.dial(ctx, wire.Port) }
	req.workspace.WhyLost = req.whyLost
	if s.Spec.TimeoutSeconds > 0 && s.Spec.RenewOnUse {
		req.end = req.keepAlive(ctx)
	}
	return req, nil
}

// dial connects to a port of the sandbox. If its pod has just stopped, the engine will soon
// know why. The request then wakes the sandbox, or fails with the true cause.
func (req *sandboxRequest) dial(ctx context.Context, port uint16) (net.Conn, error) {
	conn, dialErr := engine.Dial(ctx, req.backend.Node, req.sandbox, port)
	if !problem.Unavailable.Is(dialErr) {
		return conn, dialErr
	}
	if stopped, err := req.awaitStop(ctx); !stopped {
		return nil, cmp.Or(err, dialErr)
	}
	s, err := req.ready(ctx, req.sandbox.Name)
	if err != nil {
		return nil, asUnavailable(err)
	}
	return engine.Dial(ctx, req.backend.Node, s, port)
}

// whyLost says what has become of a sandbox whose pod has stopped during a call. It returns nil if the pod still runs.
func (req *sandboxRequest) whyLost(ctx context.Context) error {
	if s, err := req.get(ctx, req.sandbox.Name); err == nil && rolledBackSince(req.sandbox, s) {
		return problem.WrongState.Errorf("the sandbox %q was rolled back meanwhile", s.Name)
	}
	if stopped, _ := req.awaitStop(ctx); !stopped {
		return nil
	}
	if _, err := req.get(ctx, req.sandbox.Name); problem.NotFound.Is(err) {
		// E2B's clients report a call that a sandbox's end has cut off in these words.
		return problem.NotFound.Errorf("the sandbox was killed or reached its end of life: %w", err)
	}
	return problem.Unavailable.Errorf("the sandbox %q is being suspended, or was suspended meanwhile", req.sandbox.Name)
}

// rolledBackSince reports whether a sandbox is being rolled back, or has been since it was as before.
func rolledBackSince(before, now *api.Sandbox) bool {
	result := now.Status.Rollback
	return now.RollingBack() || result != nil && result.Reason == "" && before.RolledBack(result.ID) == nil
}

// awaitStop reports whether the engine learns within noticeStop that the request's pod has stopped.
func (req *sandboxRequest) awaitStop(ctx context.Context) (stopped bool, _ error) {
	s := req.sandbox.DeepCopy()
	deadline := time.Now().Add(noticeStop)
	gone, err := req.watch(ctx, s, func() (bool, error) {
		stopped = !running(s) || s.Status.Life != req.sandbox.Status.Life || api.EndOf(s) != ""
		return stopped || time.Now().After(deadline), nil
	})
	if gone {
		return true, nil
	}
	return stopped, err
}

// asUnavailable gives a sandbox that is not running the kind of error that E2B's clients expect of it.
// They tell it from one that cannot be reached by the words "was not found".
func asUnavailable(err error) error {
	if problem.NotFound.Is(err) || problem.WrongState.Is(err) {
		return problem.Unavailable.Errorf("a running sandbox was not found: %w", err)
	}
	return err
}

// keepAlive renews the sandbox's timeout whenever a tenth of it has passed.
func (req *sandboxRequest) keepAlive(ctx context.Context) (stop func()) {
	renew := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		_, _ = req.renew(ctx, req.sandbox.Name, 0) // If the sandbox has gone, the request itself fails.
	}
	stopped := make(chan struct{})
	go func() {
		tick := time.Tick(max(timeoutOf(req.sandbox)/10, 500*time.Millisecond))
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
	if err == nil && overdue(s) {
		s, err = t.awaitTimeout(r.Context(), s)
	}
	if err == nil && !running(s) {
		err = errNotRunning(s)
	}
	if err != nil {
		return asUnavailable(err)
	}
	_, err = workspace.Call(r.Context(), engine.Workspace(t.backend.Node, s), wire.Ping, &wire.Nothing{})
	if err != nil {
		return problem.Unavailable.Errorf("%w", err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// overdue reports whether a sandbox still runs although its timeout has passed.
func overdue(s *api.Sandbox) bool {
	deadline, expires := s.Deadline()
	return expires && running(s) && !time.Now().Before(deadline)
}

// awaitTimeout gives the engine a moment to act on a timeout, and returns the sandbox as it is then.
func (t *tenant) awaitTimeout(ctx context.Context, s *api.Sandbox) (*api.Sandbox, error) {
	id := s.Name // A failed reload may clear s.
	limit := time.Now().Add(time.Second)
	_, _ = t.watch(ctx, s, func() (bool, error) { // The read below has the result.
		return !overdue(s) || api.EndOf(s) != "" || time.Now().After(limit), nil
	})
	return t.get(ctx, id)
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
