package engine

import (
	"context"
	"slices"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

var errNoEnd = problem.Internal.Errorf("the sandbox has lost the command")

// runOnce passes the events of the command that has a tag to receive. It starts the command unless the
// sandbox has it already, so that a repeated step does not run it twice.
func runOnce(
	ctx context.Context, client workspace.Client, tag string, program *wire.Program,
	receive func(*wire.CommandEvent) error,
) error {
	err := workspace.Stream(ctx, client, wire.Attach, &wire.CommandRequest{Process: wire.ByTag(tag)}, receive)
	if !problem.NotFound.Is(err) {
		return err
	}
	start := &wire.StartRequest{Process: program, Tag: &tag, Stdin: new(false)}
	return workspace.Stream(ctx, client, wire.Start, start, receive)
}

// outputOf returns what an event has of either output stream.
func outputOf(event *wire.CommandEvent) []byte {
	data := event.GetEvent().GetData()
	return slices.Concat(data.GetStdout(), data.GetStderr())
}
