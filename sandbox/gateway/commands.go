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

// run starts a command, and follows it until it or ctx ends. With grants it
// follows it to its end regardless, since it holds those for as long.
func (v *visit) run(ctx context.Context, r *wire.StartRequest, grants []string, send func(*wire.CommandEvent) error) error {
	if r.GetProcess().GetCmd() == "" {
		return problem.Invalid.Errorf("the command is empty")
	} else if fault := api.CheckEnv("envs", r.GetProcess().GetEnvs()); fault != nil {
		return problem.Invalid.Errorf("%w", fault)
	}
	r.Process.Envs = engine.Env(v.sandbox, r.GetProcess().GetEnvs())
	if len(grants) == 0 {
		return workspace.Stream(ctx, v.workspace, wire.Start, r, send)
	}
	template, err := engine.TemplateOf(ctx, v.backend, v.namespace, v.sandbox.Status.Origin)
	if err != nil {
		return err
	}
	node, err := v.backend.Node(ctx, v.sandbox.Status.Node)
	if err := cmp.Or(v.checkGrants(ctx, template, grants), err); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	var end *wire.CommandEvent
	err = node.Hold(ctx, nodeapi.PodGrants{Pod: engine.PodOf(v.sandbox), Grants: grants}, func() error {
		return workspace.Stream(ctx, v.workspace, wire.Start, r, func(event *wire.CommandEvent) error {
			// The client hears of the end only once the grants have gone.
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
