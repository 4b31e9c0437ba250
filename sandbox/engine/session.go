package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const maxOutput = 16 << 10

// Sessions returns the Reconciler of sessions. Each session has a sandbox with the same name.
func (e *Engine) Sessions() Reconciler { return reconciler(e, e.advanceSession, e.dropSandbox) }

func (e *Engine) advanceSession(ctx context.Context, s *api.SandboxSession) (time.Duration, error) {
	phase := s.Status.Phase
	limit := seconds(s.Spec.ActiveDeadlineSeconds)
	switch {
	case phase == api.Succeeded || phase == api.Failed:
		if _, err := e.dropSandbox(ctx, s); err != nil {
			return 0, err
		}
		return e.expire(ctx, s, seconds(s.Spec.TTLSecondsAfterFinished), "it has finished")
	case limit > 0 && time.Since(s.CreationTimestamp.Time) > limit:
		return fail(s, problem.TimedOut.Errorf("it has not ended within %v", limit))
	}
	sandbox, err := e.sandboxOf(ctx, s)
	if phase == "" && problem.NotFound.Is(err) {
		owner := metav1.NewControllerRef(s, api.GroupVersion.WithKind("SandboxSession"))
		err = e.Resources.Create(ctx, &api.Sandbox{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: s.Namespace, Name: s.Name,
				OwnerReferences: []metav1.OwnerReference{*owner},
			},
			Spec: api.SandboxSpec{
				Source:   s.Spec.Source,
				Settings: api.Settings{Env: s.Spec.Env, Capabilities: s.Spec.Capabilities},
			},
		})
	}
	switch {
	case err != nil:
		return fail(s, err)
	case phase == "":
		enter(s, api.Pending)
		return 0, nil
	case sandbox.Status.Phase == api.Failed:
		return fail(s, problem.Kind(sandbox.Status.Reason).Errorf("%s", sandbox.Status.Message))
	case sandbox.Status.Phase == api.Suspended && sandbox.Spec.Suspended:
		sandbox.Spec.Suspended = false // A drain has suspended it, and the command must go on.
		return soon, e.Resources.Update(ctx, sandbox)
	case sandbox.Status.Phase != api.Running:
		return soon, nil
	}
	if err := e.runCommand(ctx, s, sandbox); err != nil {
		return fail(s, err)
	}
	return 2 * soon, nil
}

// sandboxOf returns the session's sandbox. It fails with NotFound if that has another owner.
func (e *Engine) sandboxOf(ctx context.Context, s *api.SandboxSession) (*api.Sandbox, error) {
	sandbox, err := resource.Get[api.Sandbox](ctx, e.Resources, s.Namespace, s.Name)
	if err == nil && !metav1.IsControlledBy(sandbox, s) {
		return nil, problem.NotFound.Errorf("the sandbox %q is not this session's", s.Name)
	}
	return sandbox, err
}

func (e *Engine) dropSandbox(ctx context.Context, s *api.SandboxSession) (time.Duration, error) {
	sandbox, err := e.sandboxOf(ctx, s)
	if err == nil {
		err = e.Resources.Delete(ctx, sandbox)
	}
	return 0, problem.NotFound.Ignore(err)
}

// errStarted ends the stream of a command's events after the first one.
var errStarted = errors.New("the command has started")

// runCommand starts the session's command, or checks whether it has ended. The command
// has a tag, by which a repeated step finds it and so does not start it twice.
func (e *Engine) runCommand(ctx context.Context, s *api.SandboxSession, sandbox *api.Sandbox) error {
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	client := Workspace(e.Node, sandbox)
	tag := "session-" + string(s.UID)
	if s.Status.Phase == api.Pending {
		program := &wire.Program{Cmd: s.Spec.Command[0], Args: s.Spec.Command[1:], Envs: Env(sandbox, nil)}
		err := runOnce(ctx, client, tag, program, func(*wire.CommandEvent) error { return errStarted })
		if !errors.Is(err, errStarted) {
			return err
		}
		enter(s, api.Running)
		return nil
	}
	running, err := workspace.Call(ctx, client, wire.List, &wire.Nothing{})
	tagged := func(c *wire.Commands_Command) bool { return c.GetTag() == tag }
	if err != nil || slices.ContainsFunc(running.GetProcesses(), tagged) {
		return err
	}
	var output []byte
	var end *wire.Event_End
	err = workspace.Stream(ctx, client, wire.Attach, &wire.CommandRequest{Process: wire.ByTag(tag)}, func(event *wire.CommandEvent) error {
		output = append(output, outputOf(event)...)
		output = output[max(0, len(output)-maxOutput):]
		end = event.GetEvent().GetEnd()
		return nil
	})
	if err != nil {
		return err
	}
	if end == nil {
		return errNoEnd
	}
	s.Status.ExitCode = &end.ExitCode
	s.Status.Output = strings.ToValidUTF8(string(output), "\ufffd")
	if end.GetExitCode() != 0 {
		return problem.Internal.Errorf("the command has exited with %d", end.GetExitCode())
	}
	enter(s, api.Succeeded)
	return nil
}
