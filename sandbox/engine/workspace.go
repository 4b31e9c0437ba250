package engine

import (
	"context"
	"maps"
	"net"

	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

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
