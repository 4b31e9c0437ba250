package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// maxBuildEnv bounds the text of the variables that a build leaves to its sandboxes.
const maxBuildEnv = 64 << 10

// A stepRun carries out one step of a build in its sandbox.
type stepRun struct {
	*Engine
	build  *api.Build
	worker *api.Sandbox
}

// client returns a client of the build's sandbox, with the directories that the steps have left. It acts as
// the given user, or else as the present one.
func (r stepRun) client(user string) workspace.Client {
	s := *r.worker
	s.Status.Origin = r.build.Status.Origin
	client := Workspace(r.Node, &s)
	client.User = cmp.Or(user, client.User)
	return client
}

// apply carries out a step. Of one that is reused, the sandbox has the files already, so it only changes the origin.
func (r stepRun) apply(ctx context.Context, step api.Step, reused bool) error {
	switch {
	case step.Saved() && reused:
		return nil
	case step.Run != nil:
		return r.runCommand(ctx, *step.Run)
	case step.Copy != nil:
		return r.attended(ctx, func(ctx context.Context, _ func([]byte)) error { return r.copy(ctx, *step.Copy) })
	}
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	switch {
	case step.User != nil:
		return r.setUser(ctx, *step.User, reused)
	case step.Workdir != "":
		return r.setWorkdir(ctx, step.Workdir, reused)
	}
	return r.setEnv(ctx, step.Env)
}

func (r stepRun) setEnv(ctx context.Context, variables []api.Variable) error {
	origin := r.build.Status.Origin
	env := map[string]string{}
	maps.Copy(env, origin.Env)
	for _, v := range variables {
		env[v.Name] = v.Value
		if v.Expand && strings.Contains(v.Value, "$") {
			var err error
			if env[v.Name], err = r.expand(ctx, v.Value); err != nil {
				return fmt.Errorf("the value of %.60s: %w", v.Name, err)
			}
		}
	}
	size := 0
	for name, value := range env {
		size += len(name) + len(value)
	}
	if size > maxBuildEnv {
		return problem.Exhausted.Errorf("the variables have %d bytes, and may have %d", size, maxBuildEnv)
	}
	if fault := api.CheckEnv("env", env); fault != nil {
		return problem.Invalid.Errorf("%w", fault)
	}
	origin.Env = env
	return nil
}

// onlyVariables quotes a text for a shell's double quotes, so that the shell replaces its variables and nothing else.
var onlyVariables = strings.NewReplacer(`\$`, `\$`, `\`, `\\`, `"`, `\"`, "`", "\\`", `$(`, `\$(`, `$$`, `\$\$`)

// expand has the sandbox's shell replace the variables in a text, since only it knows those of the image.
func (r stepRun) expand(ctx context.Context, text string) (string, error) {
	script := `printf %s "` + onlyVariables.Replace(text) + `"`
	program := &wire.Program{Cmd: "/bin/sh", Args: []string{"-c", script}, Envs: r.build.Status.Origin.Env, Cwd: new("/")}
	output, end, err := capture(ctx, r.client(""), program, maxBuildEnv+1)
	if err == nil && end.GetExitCode() != 0 {
		err = problem.Invalid.Errorf("the shell cannot expand it: %s", output)
	}
	return strings.ToValidUTF8(string(output), "\ufffd"), err
}

// resolve makes a path absolute, from the directory in which the present user's commands run.
func (r stepRun) resolve(ctx context.Context, name string) (string, error) {
	base := r.build.Status.Origin.Workdir
	switch {
	case path.IsAbs(name):
		base = "/"
	case base == "":
		here, err := workspace.Call(ctx, r.client(""), wire.Stat, &wire.PathRequest{Path: "."})
		if err != nil {
			return "", err
		}
		base = here.GetEntry().GetPath()
	}
	return path.Join("/", base, name), nil
}

func (r stepRun) setWorkdir(ctx context.Context, name string, reused bool) error {
	origin := r.build.Status.Origin
	dir, err := r.resolve(ctx, name)
	if err == nil && !reused {
		err = makeDir(ctx, r.client(root), dir, origin.User)
	}
	if err != nil {
		return err
	}
	origin.Workdir = dir
	return nil
}

func (r stepRun) setUser(ctx context.Context, step api.UserStep, reused bool) error {
	origin := r.build.Status.Origin
	client := r.client(root)
	user, _, _ := strings.Cut(step.Name, ":")
	home, err := homeOf(ctx, client, user)
	if err == nil && home == "" && !reused {
		home, err = addUser(ctx, client, user, "")
	}
	if err == nil && step.Sudo && !reused {
		err = allowSudo(ctx, client, user)
	}
	if err != nil {
		return err
	}
	// Commands run in their user's home for as long as nothing has chosen another directory.
	earlier := r.build.Spec.Recipe.All()[:r.build.Status.Done]
	chosen := slices.ContainsFunc(earlier, func(s api.Step) bool { return s.Workdir != "" })
	if !chosen && origin.Workdir == origin.Home && !origin.FollowImage {
		origin.Workdir = home
	}
	origin.User = step.Name
	origin.Home = home
	return nil
}
