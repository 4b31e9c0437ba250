package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// keepFork is how many seconds a finished Fork stays if no gateway deletes it.
	keepFork = 60
	// jsonLines is the media type of a streamed fork.
	jsonLines = "application/x-ndjson"
)

// forkRequest is the body of POST /sandboxes/{id}/fork.
type forkRequest struct {
	Count   *int32 `json:"count"`
	Timeout *int32 `json:"timeout"`

	Capabilities []string            `json:"capabilities"`
	Metadata     map[string]string   `json:"metadata"`
	EnvVars      map[string]string   `json:"envVars"`
	ChildEnvVars []map[string]string `json:"childEnvVars"`
	Snapshot     *snapshotRequest    `json:"snapshot"`
}

// count returns the number of children that the request asks for.
func (r forkRequest) count(limit int32) (int32, error) {
	environments := int32(len(r.ChildEnvVars))
	count := *cmp.Or(r.Count, new(max(environments, 1)))
	if count < 1 || count > limit {
		return 0, problem.Invalid.Errorf("count must be from 1 to %d, the key's limit", limit)
	}
	if r.ChildEnvVars != nil && environments != count {
		return 0, problem.Invalid.Errorf("childEnvVars has %d entries, but count is %d", environments, count)
	}
	return count, nil
}

// A child is one result of a fork: a sandbox, or the reason why it could not start.
type child struct {
	sandbox *api.Sandbox
	err     error
}

// planFork returns the spec of a fork. The children inherit their parent's default grants
// and network rules, but none of its other grants.
func (req *sandboxRequest) planFork(ctx context.Context, r forkRequest) (spec api.ForkSpec, err error) {
	spec = api.ForkSpec{
		Sandbox:                 req.sandbox.Name,
		Child:                   *req.sandbox.Spec.Settings.DeepCopy(),
		ChildEnv:                r.ChildEnvVars,
		TTLSecondsAfterFinished: keepFork,
	}
	if spec.Count, err = r.count(req.key.Spec.MaxForkCount); err != nil {
		return spec, err
	}
	template, err := engine.TemplateOf(ctx, req.backend, req.namespace, req.sandbox.Status.Origin)
	if err != nil {
		return spec, err
	}
	c := &spec.Child
	c.Env = r.EnvVars // The children get their parent's environment from the snapshot.
	c.Metadata = merged(c.Metadata, r.Metadata)
	c.StartTimeoutSeconds = int32(req.options.StartTimeout.Seconds())
	// After one default has been revoked, the spec lists the others.
	c.Capabilities = slices.DeleteFunc(c.Capabilities, func(grant string) bool {
		return !narrowed(grant) && !slices.Contains(template.Spec.Capabilities.Default, grant)
	})
	inherited := cmp.Or(c.TimeoutSeconds, template.Spec.TimeoutSeconds, defaultTimeout)
	if c.TimeoutSeconds, err = seconds("timeout", r.Timeout, inherited); err != nil {
		return spec, err
	}
	if r.Snapshot != nil {
		if spec.Keep, err = req.keep(ctx, *r.Snapshot); err != nil {
			return spec, err
		}
	}
	if err := checkText(c.Env, c.Metadata); err != nil {
		return spec, err
	}
	for i, env := range spec.ChildEnv {
		if err := checkText(merged(c.Env, env), c.Metadata); err != nil {
			return spec, problem.Invalid.Errorf("childEnvVars[%d]: %w", i, err)
		}
		if env == nil {
			spec.ChildEnv[i] = map[string]string{} // Kubernetes takes no null in a list.
		}
	}
	return spec, req.addGrants(ctx, c, template, r.Capabilities)
}

// beginFork asks for a fork, which the engine finishes whether or not anybody follows it.
// Its children then appear in listings. Its snapshot has the fork's name.
func (req *sandboxRequest) beginFork(ctx context.Context, r forkRequest) (*api.Fork, error) {
	spec, err := req.planFork(ctx, r)
	if err != nil {
		return nil, err
	}
	f := &api.Fork{ObjectMeta: req.newObject(), Spec: spec}
	return f, req.createWithin(ctx, f, int(spec.Count))
}

// followFork calls each once for every child, as soon as that has started or failed. It deletes
// the Fork afterwards, unless ctx has ended.
func (t *tenant) followFork(ctx context.Context, f *api.Fork, each func(index int, c child)) error {
	original := f.DeepCopy() // A failed reload in await may clear f.
	reported := map[int]bool{}
	err := t.await(ctx, f, saveTimeout+time.Duration(f.Spec.Count)*t.options.StartTimeout, func() bool {
		for i, c := range f.Status.Children {
			if !reported[i] && (c.Started || c.Reason != "") {
				reported[i] = true
				each(i, t.childOf(ctx, c))
			}
		}
		return f.Status.Children != nil && f.Status.Phase != api.Running
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	discardErr := t.discard(ctx, original)
	return errors.Join(err, discardErr)
}

// childOf returns a child that has started, or deletes one that has failed.
func (t *tenant) childOf(ctx context.Context, c api.Child) child {
	s, err := resource.Get[api.Sandbox](ctx, t.backend, t.namespace, c.Name)
	if c.Started {
		return child{s, err}
	}
	if err == nil {
		_ = t.discard(ctx, s) // If this fails, the engine deletes the child later.
	}
	return child{err: problem.Kind(c.Reason).Errorf("the sandbox could not start: %s", c.Message)}
}

// fork returns the ID of a fork's snapshot and all of its children.
func (req *sandboxRequest) fork(ctx context.Context, r forkRequest) (snapshot string, children []child, err error) {
	f, err := req.beginFork(ctx, r)
	if err != nil {
		return "", nil, err
	}
	children = make([]child, f.Spec.Count)
	if err := req.followFork(ctx, f, func(i int, c child) { children[i] = c }); err != nil {
		return "", nil, err
	}
	return f.Name, children, nil
}

type childView struct {
	Sandbox *sandboxView `json:"sandbox,omitempty"`
	Error   *errorBody   `json:"error,omitempty"`
}

func (t *tenant) viewChild(c child) childView {
	if c.err != nil {
		return childView{Error: describeError(c.err)}
	}
	return childView{Sandbox: t.access(c.sandbox)}
}

func forkSandbox(c call, r forkRequest) (any, error) {
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		if strings.Contains(strings.Join(c.Header.Values("Accept"), ","), jsonLines) {
			return answered{}, req.streamFork(c.Context(), c.w, r)
		}
		snapshot, children, err := req.fork(c.Context(), r)
		if r.Snapshot != nil && err == nil {
			c.w.Header().Set("Edera-Snapshot-Id", snapshot)
		}
		var views []childView
		for _, child := range children {
			views = append(views, c.viewChild(child))
		}
		return created{views}, err
	})
}

// A forkLine is one line of a streamed fork: its snapshot, a child, or the error that has ended it.
type forkLine struct {
	SnapshotID string `json:"snapshotID,omitempty"`
	Index      *int   `json:"index,omitempty"`
	childView
}

// streamFork sends each child as it comes up. It returns an error only if it has sent nothing.
func (req *sandboxRequest) streamFork(ctx context.Context, w http.ResponseWriter, r forkRequest) error {
	f, err := req.beginFork(ctx, r)
	if err != nil {
		return err
	}
	// There is room for every line, so that a slow client holds nothing up.
	lines := make(chan forkLine, f.Spec.Count+2)
	lines <- forkLine{SnapshotID: f.Name}
	go func() {
		defer close(lines)
		err := req.followFork(ctx, f, func(i int, c child) {
			lines <- forkLine{Index: &i, childView: req.viewChild(c)}
		})
		if err != nil {
			lines <- forkLine{childView: childView{Error: describeError(err)}}
		}
	}()
	w.Header().Set("Content-Type", jsonLines)
	w.WriteHeader(http.StatusCreated)
	// A write fails only if the client has gone. Then ctx ends, and so do the lines.
	for {
		select {
		case line, more := <-lines:
			if !more {
				return nil
			}
			_ = json.NewEncoder(w).Encode(line)
		case <-time.After(pingEvery):
			_, _ = w.Write([]byte("\n"))
		}
		_ = http.NewResponseController(w).Flush()
	}
}
