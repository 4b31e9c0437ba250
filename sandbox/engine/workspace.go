package engine

import (
	"cmp"
	"context"
	"maps"
	"net"
	"path"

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
	origin := s.Status.Origin
	layout := &wire.Layout{
		User: origin.User, Workdir: origin.Workdir, Home: origin.Home, FollowImage: origin.FollowImage,
	}
	return workspace.Client{
		User:      origin.User,
		Layout:    layout,
		HandedOut: s.Status.Phase != api.Pending,
		Dial:      func(ctx context.Context) (net.Conn, error) { return Dial(ctx, find, s, wire.Port) },
	}
}

// followImage fills in the user and the directories that an origin's template leaves to its image.
// The node must have that image under its name.
func (e *Engine) followImage(ctx context.Context, origin *api.Origin, nodeName string) error {
	if !origin.FollowImage {
		return nil
	}
	node, err := e.Node(ctx, nodeName)
	if err != nil {
		return err
	}
	image, err := node.Inspect(ctx, origin.Image)
	if err != nil {
		return err
	}
	origin.User = cmp.Or(origin.User, image.User)
	origin.Workdir = cmp.Or(origin.Workdir, path.Join("/", image.Workdir))
	if path.IsAbs(image.Home) && origin.User == image.User {
		origin.Home = cmp.Or(origin.Home, image.Home)
	}
	return nil
}

// GivenEnv returns the variables that a sandbox's template and its owner have set. The owner's take precedence.
func GivenEnv(s *api.Sandbox) map[string]string {
	env := map[string]string{}
	maps.Copy(env, s.Status.Origin.Env)
	maps.Copy(env, s.Spec.Env)
	return env
}

// Env returns the environment of a command. To the given variables it adds those by which E2B's
// programs know their sandbox, and then the command's own.
func Env(s *api.Sandbox, own map[string]string) map[string]string {
	env := GivenEnv(s)
	env["E2B_SANDBOX"] = "true"
	env["E2B_SANDBOX_ID"] = s.Name
	env["E2B_TEMPLATE_ID"] = cmp.Or(s.Status.Origin.Built, s.Status.Origin.Template)
	maps.Copy(env, own)
	return env
}
