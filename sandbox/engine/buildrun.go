package engine

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/sandbox/workspace"
)

const (
	// readyLimit is how long a template's servers may take to become ready.
	readyLimit = 15 * time.Minute
	// settleTime is how long they get if there is no command that tells.
	settleTime = 5 * time.Second
)

var errUnwanted = problem.Conflict.Errorf("the build is no longer wanted")

// attended runs the slow part of a step, and saves its output in the build's log meanwhile. If the
// build is deleted or becomes stale, it cancels that part and fails with Conflict.
//
// work may read the build, which does not change until work has returned.
func (r stepRun) attended(ctx context.Context, work func(ctx context.Context, output func([]byte)) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	logged := r.build.DeepCopy()
	lines := newTranscript(logged)
	pieces := make(chan []byte)
	done := make(chan error)
	go func() { done <- work(ctx, func(data []byte) { pieces <- data }) }()
	saved := len(logged.Status.Log)
	for tick := time.Tick(soon); ; {
		select {
		case data := <-pieces:
			lines.write(data)
		case <-tick:
			if len(logged.Status.Log) > saved && r.Resources.SetStatus(ctx, logged.DeepCopy()) == nil {
				saved = len(logged.Status.Log)
			}
			if r.unwanted(ctx) {
				cancel(errUnwanted)
			}
		case err := <-done:
			failed := err != nil && !transient(err)
			lines.end(failed)
			r.build.Status.Log = logged.Status.Log
			r.build.Status.Read = logged.Status.Read
			if failed && lines.tail() != "" {
				return fmt.Errorf("%w; its last output was: %s", err, lines.tail())
			}
			return err
		}
	}
}

// unwanted reports whether the build is known to have been deleted, or to be stale.
func (r stepRun) unwanted(ctx context.Context) bool {
	b, err := resource.Get[api.Build](ctx, r.Resources, r.build.Namespace, r.build.Name)
	if err != nil {
		return problem.NotFound.Is(err)
	}
	if b.Spec.Alias != "" || api.EndOf(b) != "" {
		return api.EndOf(b) != ""
	}
	stale, _, _ := r.successorOf(ctx, b)
	return stale
}

// shell describes a command of the build. It runs in a login shell, as those of E2B's clients do.
func (r stepRun) shell(command string) *wire.Program {
	origin := r.build.Status.Origin
	return &wire.Program{Cmd: "/bin/bash", Args: []string{"-l", "-c", command}, Envs: origin.Env, Cwd: &origin.Workdir}
}

// follow runs the present step's command once, passes its output on, and fails unless it succeeds.
func (r stepRun) follow(ctx context.Context, step api.RunStep, output func([]byte)) error {
	tag := fmt.Sprint("build-", r.build.UID, "-", r.build.Status.Done)
	var end *wire.Event_End
	err := runOnce(ctx, r.client(step.User), tag, r.shell(step.Command), func(event *wire.CommandEvent) error {
		output(outputOf(event))
		end = event.GetEvent().GetEnd()
		return nil
	})
	switch {
	case err != nil:
		return err
	case end == nil:
		return errNoEnd
	case end.GetOomKilled() && end.GetExitCode() != 0:
		return problem.Exhausted.Errorf("the command has run out of memory")
	case end.GetExitCode() != 0:
		return problem.WrongState.Errorf("the command has exited with %d", end.GetExitCode())
	}
	return nil
}

func (r stepRun) runCommand(ctx context.Context, step api.RunStep) error {
	return r.attended(ctx, func(ctx context.Context, output func([]byte)) error { return r.follow(ctx, step, output) })
}

// startServers runs the recipe's start command, and waits until it is ready. It leaves the command running.
func (r stepRun) startServers(ctx context.Context) error {
	recipe := r.build.Spec.Recipe
	if recipe.Start == "" && recipe.Ready == "" {
		return nil
	}
	return r.attended(ctx, func(ctx context.Context, output func([]byte)) error {
		group, ctx := errgroup.WithContext(ctx)
		starting, leave := context.WithCancel(ctx)
		defer leave()
		group.Go(func() error {
			if recipe.Start == "" {
				return nil
			}
			err := r.follow(starting, api.RunStep{Command: recipe.Start}, output)
			if err != nil && starting.Err() == nil {
				return fmt.Errorf("start: %w", err)
			}
			return nil
		})
		group.Go(func() error {
			defer leave()
			return r.awaitReady(ctx)
		})
		return group.Wait()
	})
}

// awaitReady repeats the recipe's ready command until it succeeds.
func (r stepRun) awaitReady(ctx context.Context) error {
	recipe := r.build.Spec.Recipe
	limited, cancel := context.WithTimeout(ctx, readyLimit)
	defer cancel()
	// The first try waits too, so that it cannot overtake the start command.
	pause := soon
	if recipe.Ready == "" {
		pause = settleTime
	}
	last := "it has not ended"
	for {
		select {
		case <-time.After(pause):
		case <-limited.Done():
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case limited.Err() != nil:
			return problem.TimedOut.Errorf("ready has not succeeded within %v: %s", readyLimit, last)
		case recipe.Ready == "":
			return nil
		}
		output, end, err := capture(limited, r.client(""), r.shell(recipe.Ready), maxLine)
		switch {
		case limited.Err() != nil:
		case err != nil:
			return fmt.Errorf("ready: %w", err)
		case end.GetExitCode() == 0:
			return nil
		default:
			last = strings.TrimSuffix(fmt.Sprintf("it has exited with %d: %s", end.GetExitCode(),
				printable.Line(string(output), maxLine)), ": ")
		}
	}
}

// capture runs a command to its end, and returns at most limit bytes of its output.
func capture(
	ctx context.Context, client workspace.Client, program *wire.Program, limit int,
) (output []byte, end *wire.Event_End, err error) {
	start := &wire.StartRequest{Process: program, Stdin: new(false)}
	err = workspace.Stream(ctx, client, wire.Start, start, func(event *wire.CommandEvent) error {
		more := outputOf(event)
		output = append(output, more[:min(len(more), limit-len(output))]...)
		end = event.GetEvent().GetEnd()
		return nil
	})
	if err == nil && end == nil {
		err = errNoEnd
	}
	return output, end, err
}
