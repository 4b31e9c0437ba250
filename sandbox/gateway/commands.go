package gateway

import (
	"cmp"
	"context"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// run starts a command, and passes its events to send until the command or ctx ends.
// A command with grants is followed to its end even after ctx has ended, because the
// grants are held for that long.
func (req *sandboxRequest) run(
	ctx context.Context, r *wire.StartRequest, grants []string, send func(*wire.CommandEvent) error,
) error {
	if r.GetProcess().GetCmd() == "" {
		return problem.Invalid.Errorf("the command is empty")
	}
	if fault := api.CheckEnv("envs", r.GetProcess().GetEnvs()); fault != nil {
		return problem.Invalid.Errorf("%w", fault)
	}
	r.Process.Envs = engine.Env(req.sandbox, r.GetProcess().GetEnvs())
	start := wire.Start
	if r.GetTimeoutSeconds() != 0 {
		start = start.Needing(wire.Timeouts)
	}
	if len(grants) == 0 {
		return workspace.Stream(ctx, req.workspace, start, r, send)
	}
	template, err := engine.TemplateOf(ctx, req.backend, req.namespace, req.sandbox.Status.Origin)
	if err != nil {
		return err
	}
	if err := req.checkGrants(ctx, template, grants); err != nil {
		return err
	}
	node, err := req.backend.Node(ctx, req.sandbox.Status.Node)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	var end *wire.CommandEvent
	err = node.Hold(ctx, nodeapi.PodGrants{Pod: engine.PodOf(req.sandbox), Grants: grants}, func() error {
		return workspace.Stream(ctx, req.workspace, start, r, func(event *wire.CommandEvent) error {
			// The end event is sent only after the grants have been revoked.
			if event.GetEvent().GetEnd() != nil {
				end = event
				return nil
			}
			return send(event)
		})
	})
	if end != nil {
		return cmp.Or(send(end), err)
	}
	return err
}

// runWithin is run for a client that has given its call a deadline. As in E2B, the command is killed then.
func (req *sandboxRequest) runWithin(
	ctx context.Context, timeout time.Duration, r *wire.StartRequest, grants []string,
	send func(*wire.CommandEvent) error,
) error {
	r.TimeoutSeconds = timeout.Seconds()
	begun := false
	err := req.run(ctx, r, grants, func(event *wire.CommandEvent) error {
		begun = true
		if event.GetEvent().GetEnd().GetTimedOut() {
			return problem.TimedOut.Errorf("the command was killed at its timeout of %v", timeout)
		}
		return send(event)
	})
	// E2B's clients send a deadline unasked. In a sandbox from an old snapshot, it limits only the call.
	if !begun && problem.Unsupported.Is(err) {
		r.TimeoutSeconds = 0
		return req.run(ctx, r, grants, send)
	}
	return err
}

// sendInput writes to a command, in as many calls as it takes.
func (req *sandboxRequest) sendInput(ctx context.Context, command *wire.Selector, input *wire.Input) error {
	// The workspace does not tell the two kinds of input apart.
	data := input.GetStdin()
	if data == nil {
		data = input.GetPty()
	}
	for {
		n := min(len(data), wire.MaxCall/2)
		part := &wire.InputRequest{Process: command, Input: &wire.Input{Input: &wire.Input_Stdin{Stdin: data[:n]}}}
		if _, err := workspace.Call(ctx, req.workspace, wire.SendInput, part); err != nil || n == len(data) {
			return err
		}
		data = data[n:]
	}
}
