package engine

import (
	"context"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// start takes a new sandbox to Running.
func (e *Engine) start(ctx context.Context, s *api.Sandbox) (time.Duration, error) {
	var left time.Duration
	if limit := seconds(s.Spec.StartTimeoutSeconds); limit > 0 {
		left = time.Until(s.CreationTimestamp.Add(limit))
	}
	var snapshot *api.Snapshot
	if s.Spec.Snapshot != "" {
		var err error
		snapshot, err = e.savedSnapshot(ctx, s)
		if snapshot == nil {
			return wait(s, left, err)
		}
	}
	if s.Status.Origin == nil {
		if err := e.resolve(ctx, s, snapshot); err != nil {
			return wait(s, left, err)
		}
		return 0, nil
	}
	pod, err := e.Pods.Get(ctx, s)
	if err != nil {
		return 0, err
	}
	if pod.State == Ended {
		return fail(s, problem.Internal.Errorf("its pod has ended: %s", pod.Message))
	}
	if pod.State == Starting && left < 0 {
		return fail(s, problem.TimedOut.Errorf(
			"its pod has not started within %d s: %s", s.Spec.StartTimeoutSeconds, pod.Message))
	}
	var from *api.Stored
	if snapshot != nil {
		from = snapshot.Status.Stored
		if pod.Node != "" && pod.Node != from.Nodes[0] {
			if err := e.noteCopy(ctx, snapshot, pod.Node); err != nil {
				return 0, err
			}
		}
	}
	running, err := e.bringUp(ctx, s, pod, from)
	if running && snapshot == nil {
		err = e.writeFiles(ctx, s)
	}
	if err != nil {
		return fail(s, err)
	}
	if running {
		enter(s, api.Running)
	}
	return max(left, 0), nil
}

// wait handles a sandbox whose template or snapshot is not ready. That is normal when
// one manifest creates both. left is the time that remains of the start timeout.
func wait(s *api.Sandbox, left time.Duration, err error) (time.Duration, error) {
	if err != nil && (!problem.NotFound.Is(err) || s.Labels[api.KeyLabel] != "") {
		return fail(s, err)
	}
	if left < 0 {
		return fail(s, problem.TimedOut.Errorf("its source was not ready within %d s", s.Spec.StartTimeoutSeconds))
	}
	return soon, err
}

// savedSnapshot returns the snapshot that a sandbox starts from, or nil while it is still being taken.
func (e *Engine) savedSnapshot(ctx context.Context, s *api.Sandbox) (*api.Snapshot, error) {
	snapshot, err := resource.Get[api.Snapshot](ctx, e.Resources, s.Namespace, s.Spec.Snapshot)
	switch {
	case err != nil:
		return nil, err
	case snapshot.Status.Phase == api.Failed:
		return nil, problem.WrongState.Errorf("its snapshot has failed: %s", snapshot.Status.Message)
	case snapshot.Status.Phase != api.Saved && snapshot.DeletionTimestamp != nil:
		return nil, problem.WrongState.Errorf("its snapshot was deleted before it had been taken")
	case snapshot.Status.Phase != api.Saved:
		return nil, nil
	}
	return snapshot, nil
}

// source returns what a new sandbox is made from. snapshot is nil for a cold start.
func (e *Engine) source(
	ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot,
) (*api.Origin, *api.SandboxTemplate, error) {
	if snapshot != nil {
		template, err := TemplateOf(ctx, e.Resources, s.Namespace, snapshot.Status.Origin)
		return snapshot.Status.Origin, template, err
	}
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, s.Namespace, s.Spec.Template)
	if err != nil {
		return nil, nil, err
	}
	if fault := template.Spec.Check(); fault != nil {
		return nil, nil, problem.Invalid.Errorf("the template %q: spec.%w", template.Name, fault)
	}
	return &api.Origin{Template: template.Name, Machine: template.Spec.Machine}, template, nil
}

// resolve copies the settings of the source into the sandbox's status, because the
// source may later change or be deleted.
func (e *Engine) resolve(ctx context.Context, s *api.Sandbox, snapshot *api.Snapshot) error {
	origin, template, err := e.source(ctx, s, snapshot)
	if err != nil {
		return err
	}
	grants := template.Spec.Capabilities
	for _, grant := range s.Spec.Capabilities {
		if !grants.Permits(grant) {
			return Refusal(origin.Template, grant)
		}
	}
	s.Status.Origin = origin
	s.Status.Defaults = grants.Default
	s.Status.Granted = s.Wanted()
	return nil
}

// bringUp takes a pod one step towards running, and reports whether its workspace answers.
func (e *Engine) bringUp(
	ctx context.Context, s *api.Sandbox, pod PodStatus, from *api.Stored,
) (running bool, err error) {
	if pod.State == Absent {
		if err := e.Pods.Create(ctx, s, from); err != nil {
			return false, err
		}
		if pod, err = e.Pods.Get(ctx, s); err != nil {
			return false, err
		}
		// A copy of a snapshot must be recorded before it is made, so the next step does the pull.
		if pod.State != Started {
			s.Status.Node = pod.Node
			s.Status.Message = "waiting for pod " + s.PodName()
			return false, nil
		}
	}
	s.Status.Node = pod.Node
	s.Status.Message = pod.Message
	if pod.Node == "" {
		return false, nil
	}
	if pod.State == Starting {
		return false, e.pull(ctx, s.Namespace, from, pod.Node)
	}
	client := Workspace(e.Node, s)
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	// The workspace has been started, but may not be listening yet. The error of the
	// last ping says more than that of the poll.
	_ = poll.Until(ctx, workspaceTimeout/8, "the sandbox", func() (bool, error) {
		_, err = workspace.Call(ctx, client, wire.Ping, &wire.Nothing{})
		return !transient(err), nil
	})
	return err == nil, err
}

func (e *Engine) writeFiles(ctx context.Context, s *api.Sandbox) error {
	template, err := resource.Get[api.SandboxTemplate](ctx, e.Resources, s.Namespace, s.Spec.Template)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	for _, f := range template.Spec.Files {
		request := &wire.UploadRequest{Path: f.Path, Executable: f.Executable}
		if _, err := workspace.Upload(ctx, Workspace(e.Node, s), request, strings.NewReader(f.Content)); err != nil {
			return problem.KindOf(err).Errorf("write the template's file %q: %w", f.Path, err)
		}
	}
	return nil
}

// Dial connects to a port of a sandbox that is running.
func Dial(
	ctx context.Context, find func(context.Context, string) (nodeapi.Node, error), s *api.Sandbox, port uint16,
) (net.Conn, error) {
	node, err := find(ctx, s.Status.Node)
	if err != nil {
		return nil, err
	}
	return node.Dial(ctx, nodeapi.Address{Pod: PodOf(s), Port: port})
}

// Workspace returns a client of a sandbox's workspace, which acts as the template's user.
func Workspace(find func(context.Context, string) (nodeapi.Node, error), s *api.Sandbox) workspace.Client {
	return workspace.Client{
		User: s.Status.Origin.User,
		Dial: func(ctx context.Context) (net.Conn, error) { return Dial(ctx, find, s, wire.Port) },
	}
}

// Env returns the environment of a command. The command's own variables override the
// sandbox's, which override the template's.
func Env(s *api.Sandbox, own map[string]string) map[string]string {
	env := map[string]string{}
	for _, layer := range []map[string]string{s.Status.Origin.Env, s.Spec.Env, own} {
		maps.Copy(env, layer)
	}
	return env
}
