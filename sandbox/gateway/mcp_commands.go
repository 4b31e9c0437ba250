package gateway

import (
	"context"

	"github.com/edera-shim/edera/internal/tail"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// These limits are small because the tools' answers go into a model's context.
const (
	maxToolOutput = 64 << 10
	// maxPreview is how much of each stream an answer has while the command still runs.
	maxPreview = 4 << 10
)

type runInput struct {
	sandboxInput
	Command      string   `json:"command"`
	Cwd          string   `json:"cwd,omitempty" jsonschema:"the directory to run in; default the working directory"`
	Timeout      *int32   `json:"timeout,omitempty" jsonschema:"kill the command after this many seconds; default 300"`
	Capabilities []string `json:"capabilities,omitempty" jsonschema:"capabilities to grant until the command ends"`
}

// printed is the part of their outputs that commands and code have in common.
type printed struct {
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated,omitempty" jsonschema:"true if only the end of the output is here"`
	TimedOut  bool   `json:"timed_out,omitempty"`
	unfinished
}

// printedBy describes the output of a sealed transcript. cut is true if some has been dropped already.
func printedBy(t *transcript, h handle, stdout, stderr string, cut bool) printed {
	out := printed{TimedOut: t.end.GetTimedOut(), unfinished: h.pendingIf(t.end == nil)}
	limit := maxToolOutput
	if out.Pending {
		limit = maxPreview
	}
	var stdoutCut, stderrCut bool
	out.Stdout, stdoutCut = tail.Text(stdout, limit)
	out.Stderr, stderrCut = tail.Text(stderr, limit)
	out.Truncated = cut || stdoutCut || stderrCut || t.truncated
	return out
}

type runOutput struct {
	ExitCode *int32 `json:"exit_code,omitempty" jsonschema:"absent while the command runs"`
	printed
	OOMKilled bool `json:"oom_killed,omitempty" jsonschema:"true if a process was killed for lack of memory"`
}

func runTool(ctx context.Context, c *toolCall, in runInput) (runOutput, error) {
	program := func(*api.Sandbox) (*wire.Program, error) {
		return &wire.Program{Cmd: "/bin/bash", Args: []string{"-c", in.Command}, Cwd: &in.Cwd}, nil
	}
	into, answer := commandTranscript()
	h, err := c.launch(ctx, job{commandHandle, in.Sandbox, program, in.Timeout, in.Capabilities}, into)
	if err != nil {
		return runOutput{}, err
	}
	return answer(h)
}

func commandTranscript() (*transcript, answerer[runOutput]) {
	stdout := &tail.Buffer{Limit: maxToolOutput}
	stderr := &tail.Buffer{Limit: maxToolOutput}
	t := newTranscript(stdout, stderr)
	return t, func(h handle) (runOutput, error) {
		stdoutText, stdoutCut := stdout.Text()
		stderrText, stderrCut := stderr.Text()
		out := runOutput{printed: printedBy(t, h, stdoutText, stderrText, stdoutCut || stderrCut)}
		if t.end != nil {
			out.ExitCode = new(t.end.GetExitCode())
			out.OOMKilled = t.end.GetOomKilled()
		}
		return out, nil
	}
}
