package gateway

import (
	"context"
	"errors"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
)

// A handle names work that goes on after its call has answered. It says where the state of that work is, in a resource
// or in a sandbox, so no replica has to remember it. It is looked up in the caller's namespace like any other name.
type handle struct {
	kind handleKind
	// object is the ID of a sandbox, a snapshot or a fork.
	object string
	// detail is a command's tag, a rollback's ID, or the number of a fork's children.
	detail string
}

type handleKind string

const (
	startHandle    handleKind = "start"
	resumeHandle   handleKind = "resume"
	suspendHandle  handleKind = "suspend"
	snapshotHandle handleKind = "snapshot"
	forkHandle     handleKind = "fork"
	rollbackHandle handleKind = "rollback"
	commandHandle  handleKind = "command"
	codeHandle     handleKind = "code"
)

// hasDetail lists the kinds of handle.
var hasDetail = map[handleKind]bool{
	startHandle: false, resumeHandle: false, suspendHandle: false, snapshotHandle: false,
	forkHandle: true, rollbackHandle: true, commandHandle: true, codeHandle: true,
}

func (h handle) String() string {
	if h.detail == "" {
		return string(h.kind) + ":" + h.object
	}
	return string(h.kind) + ":" + h.object + ":" + h.detail
}

func parseHandle(text string) (handle, error) {
	kind, rest, _ := strings.Cut(text, ":")
	object, detail, _ := strings.Cut(rest, ":")
	h := handle{handleKind(kind), object, detail}
	detailed, known := hasDetail[h.kind]
	if !known || object == "" || detailed != (detail != "") || h.String() != text {
		return handle{}, errHandle(text)
	}
	return h, nil
}

func errHandle(text string) error {
	return problem.Invalid.Errorf("%.200q is not a handle that a tool has returned", text)
}

// unfinished is part of the output of each tool that can be slow. It is empty if the work is done.
type unfinished struct {
	Pending bool   `json:"pending,omitempty" jsonschema:"true if the work is still going on"`
	Handle  string `json:"handle,omitempty" jsonschema:"pass this to the tool wait, until the work is done"`
}

func (h handle) pendingIf(due bool) unfinished {
	if !due {
		return unfinished{}
	}
	return unfinished{Pending: true, Handle: h.String()}
}

type handleInput struct {
	Handle string `json:"handle" jsonschema:"the handle that a tool has returned"`
}

// waitTool takes over from the call that has returned a handle, and clears up after a failure as that would have.
// If it is cancelled, the work goes on.
func waitTool(ctx context.Context, c *toolCall, in handleInput) (any, error) {
	h, err := parseHandle(in.Handle)
	if err != nil {
		return nil, err
	}
	switch h.kind {
	case startHandle:
		return c.waitForStart(ctx, h)
	case suspendHandle:
		return suspendTool(ctx, c, sandboxInput{h.object})
	case resumeHandle:
		return resumeTool(ctx, c, sandboxInput{h.object})
	case snapshotHandle:
		return c.waitForSnapshot(ctx, h)
	case forkHandle:
		return c.waitForFork(ctx, h)
	case rollbackHandle:
		return c.waitForRollback(ctx, h)
	}
	out, err := inSandbox(ctx, c, h.object, func(req *sandboxRequest) (any, error) { return c.attach(ctx, req, h) })
	if errors.Is(err, errNotYet) {
		return h.pendingIf(true), nil
	}
	return out, err
}

func killTool(ctx context.Context, c *toolCall, in handleInput) (any, error) {
	h, err := parseHandle(in.Handle)
	if err != nil {
		return nil, err
	}
	if h.kind != commandHandle && h.kind != codeHandle {
		return nil, problem.Invalid.Errorf("%.200q is not a handle of run_command or run_code", in.Handle)
	}
	return inSandbox(ctx, c, h.object, func(req *sandboxRequest) (any, error) {
		// A command that has ended still has its output.
		if err := problem.NotFound.Ignore(killTagged(ctx, req.workspace, h.detail)); err != nil {
			return nil, err
		}
		return c.attach(ctx, req, h)
	})
}
