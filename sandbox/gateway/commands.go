package gateway

import (
	"cmp"
	"context"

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
	if len(grants) == 0 {
		return workspace.Stream(ctx, req.workspace, wire.Start, r, send)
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
		return workspace.Stream(ctx, req.workspace, wire.Start, r, func(event *wire.CommandEvent) error {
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
