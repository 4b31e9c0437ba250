package gateway

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

type snapshotName struct {
	Snapshot string `json:"snapshot" jsonschema:"the id or name of the snapshot"`
}

type snapshotInput struct {
	sandboxInput
	Name string `json:"name,omitempty" jsonschema:"a name for the snapshot; an older one of that name is deleted"`
	TTL  *int32 `json:"ttl,omitempty" jsonschema:"delete the snapshot after this many seconds"`
}

type snapshotSummary struct {
	Snapshot string `json:"snapshot"`
	Name     string `json:"name,omitempty"`
}

type snapshotOutput struct {
	snapshotSummary
	unfinished
}

// askedByKey reports whether a key has asked for an object. A handle must not reach any other.
func askedByKey(o api.Object) bool { return o.GetLabels()[api.KeyLabel] != "" && !api.OfBuild(o) }

func snapshotTool(ctx context.Context, c *toolCall, in snapshotInput) (snapshotOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (snapshotOutput, error) {
		s, err := req.beginSnapshot(ctx, snapshotRequest{Name: in.Name, TTL: in.TTL})
		if err != nil {
			return snapshotOutput{}, err
		}
		return c.waitForSnapshot(ctx, handle{kind: snapshotHandle, object: s.Name})
	})
}

func (c *toolCall) waitForSnapshot(ctx context.Context, h handle) (snapshotOutput, error) {
	s, err := resource.Get[api.Snapshot](ctx, c.backend, c.namespace, h.object)
	if problem.NotFound.Is(err) || err == nil && !askedByKey(s) {
		err = problem.NotFound.Errorf("there is no snapshot %.200q: it has failed, expired or been deleted", h.object)
	}
	if err != nil {
		return snapshotOutput{}, err
	}
	summary := snapshotSummary{s.Name, s.Spec.Alias}
	due, err := c.untilDue(ctx, "saving", func(ctx context.Context) error {
		_, err := c.awaitSnapshot(ctx, s)
		return err
	})
	return snapshotOutput{summary, h.pendingIf(due)}, err
}

func deleteSnapshotTool(ctx context.Context, c *toolCall, in snapshotName) (snapshotName, error) {
	ctx, cancel := context.WithDeadline(ctx, c.due) // It is gone at once, as in deleteTool.
	defer cancel()
	return in, c.deleteSnapshot(ctx, in.Snapshot)
}

type rollbackInput struct {
	sandboxInput
	snapshotName
}

func rollbackTool(ctx context.Context, c *toolCall, in rollbackInput) (sandboxOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (sandboxOutput, error) {
		s, err := req.beginRollback(ctx, in.Snapshot)
		if err != nil {
			return sandboxOutput{}, err
		}
		return c.waitForRollback(ctx, handle{rollbackHandle, s.Name, s.Spec.Rollback.ID})
	})
}

func (c *toolCall) waitForRollback(ctx context.Context, h handle) (sandboxOutput, error) {
	return c.transition(ctx, h, "rolling back", func(ctx context.Context, s *api.Sandbox) error {
		return c.awaitRollback(ctx, s, h.detail)
	})
}

type forkInput struct {
	sandboxInput
	Count *int32 `json:"count,omitempty" jsonschema:"the number of copies; default 1, or the length of child_env"`

	Env      map[string]string   `json:"env,omitempty" jsonschema:"variables for the new commands of every copy"`
	ChildEnv []map[string]string `json:"child_env,omitempty" jsonschema:"further variables: one object for each copy"`

	Capabilities []string `json:"capabilities,omitempty" jsonschema:"to add; only the parent's defaults are inherited"`
}

type forkOutput struct {
	Sandboxes []string `json:"sandboxes" jsonschema:"the copies that have started; the id of the Nth ends with -N"`
	Errors    []string `json:"errors,omitempty" jsonschema:"one error for each copy that could not start"`
	unfinished
}

func forkTool(ctx context.Context, c *toolCall, in forkInput) (forkOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (forkOutput, error) {
		r := forkRequest{Count: in.Count, Capabilities: in.Capabilities, EnvVars: in.Env, ChildEnvVars: in.ChildEnv}
		f, err := req.beginFork(ctx, r)
		if err != nil {
			return forkOutput{}, err
		}
		return c.waitForFork(ctx, handle{forkHandle, f.Name, strconv.Itoa(int(f.Spec.Count))})
	})
}

func (c *toolCall) waitForFork(ctx context.Context, h handle) (forkOutput, error) {
	count, err := strconv.Atoi(h.detail)
	if err != nil || count < 1 || count > api.MaxForkCount {
		return forkOutput{}, errHandle(h.String())
	}
	children := map[int]child{}
	due, err := c.untilDue(ctx, "saving", func(ctx context.Context) error {
		f, err := resource.Get[api.Fork](ctx, c.backend, c.namespace, h.object)
		if err != nil || !askedByKey(f) {
			return problem.NotFound.Ignore(err) // A Fork goes soon after it has finished, but its children stay.
		}
		return c.followFork(ctx, f, func(i int, result child) {
			if ctx.Err() == nil { // Otherwise the child's error may only be that of ctx.
				children[i] = result
			}
			c.report(fmt.Sprintf("%d of %d copies are done", len(children), count))
		})
	})
	if err != nil {
		return forkOutput{}, err
	}
	shape := api.Fork{ObjectMeta: metav1.ObjectMeta{Name: h.object}, Spec: api.ForkSpec{Count: int32(count)}}
	out := forkOutput{Sandboxes: []string{}, unfinished: h.pendingIf(due)}
	for i, name := range shape.ChildNames() {
		result, known := children[i]
		if !known && due {
			continue
		}
		if !known {
			_, result.err = c.get(ctx, name)
		}
		if result.err != nil {
			out.Errors = append(out.Errors, result.err.Error())
		} else {
			out.Sandboxes = append(out.Sandboxes, name)
		}
	}
	if len(out.Errors) == count {
		return out, errors.New(out.Errors[0])
	}
	return out, nil
}
