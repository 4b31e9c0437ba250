package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edera-shim/edera/internal/problem"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/workspace"
)

// These limits are small because the tools' answers go into a model's context.
const (
	maxToolOutput = 64 << 10
	maxToolFile   = 512 << 10
)

type sandboxInput struct {
	Sandbox string `json:"sandbox" jsonschema:"the id of the sandbox"`
}

type sandboxOutput struct {
	Sandbox      string   `json:"sandbox"`
	State        string   `json:"state" jsonschema:"pending, running, suspended, failed or deleted"`
	Reason       string   `json:"reason,omitempty" jsonschema:"why it is pending or has failed"`
	Capabilities []string `json:"capabilities,omitempty"`
}

func summarize(s *api.Sandbox) sandboxOutput {
	state, reason := s.State()
	return sandboxOutput{s.Name, string(state), reason, s.Status.Granted}
}

type createInput struct {
	Template     string            `json:"template,omitempty" jsonschema:"a template, or a snapshot's id or name; default base"`
	Env          map[string]string `json:"env,omitempty"`
	Capabilities []string          `json:"capabilities,omitempty" jsonschema:"capabilities to add to the template's defaults"`
	Timeout      *int32            `json:"timeout,omitempty" jsonschema:"suspend the sandbox after this many idle seconds"`
}

func createTool(ctx context.Context, t *tenant, in createInput) (sandboxOutput, error) {
	r := createRequest{
		TemplateID:   in.Template,
		EnvVars:      in.Env,
		Capabilities: in.Capabilities,
		Timeout:      in.Timeout,
		AutoPause:    true,
	}
	r.AutoResume.Enabled = true
	s, err := t.create(ctx, r)
	if err != nil {
		return sandboxOutput{}, err
	}
	return summarize(s), nil
}

type snapshotOutput struct {
	Snapshot string `json:"snapshot"`
	Name     string `json:"name,omitempty"`
}

type listOutput struct {
	Sandboxes []sandboxOutput  `json:"sandboxes"`
	Snapshots []snapshotOutput `json:"snapshots"`
}

func listTool(ctx context.Context, t *tenant, _ struct{}) (listOutput, error) {
	out := listOutput{[]sandboxOutput{}, []snapshotOutput{}}
	sandboxes, err := t.list(ctx)
	remains := t.remains(ctx)
	for _, s := range sandboxes {
		summary := summarize(&s)
		if s.Status.Phase == api.Failed {
			summary.Reason += remains(&s)
		}
		out.Sandboxes = append(out.Sandboxes, summary)
	}
	snapshots, failure := t.snapshots(ctx)
	for _, s := range snapshots {
		out.Snapshots = append(out.Snapshots, snapshotOutput{s.Name, s.Spec.Alias})
	}
	return out, cmp.Or(err, failure)
}

type runInput struct {
	sandboxInput
	Command      string   `json:"command"`
	Cwd          string   `json:"cwd,omitempty"`
	Timeout      *int32   `json:"timeout,omitempty" jsonschema:"kill the command after this many seconds; default 300"`
	Capabilities []string `json:"capabilities,omitempty" jsonschema:"capabilities to grant until the command ends"`
}

type runOutput struct {
	ExitCode  int32  `json:"exit_code"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated,omitempty" jsonschema:"true if a stream was cut to its last 64 KiB"`
	TimedOut  bool   `json:"timed_out,omitempty"`
}

func runTool(ctx context.Context, t *tenant, in runInput) (runOutput, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (out runOutput, _ error) {
		timeout, err := seconds("timeout", in.Timeout, defaultTimeout)
		if err != nil {
			return out, err
		}
		var (
			stdout, stderr []byte
			killer         *time.Timer
		)
		tail := func(kept, more []byte) []byte {
			kept = append(kept, more...)
			out.Truncated = out.Truncated || len(kept) > maxToolOutput
			return kept[max(0, len(kept)-maxToolOutput):]
		}
		program := &wire.Program{Cmd: "/bin/bash", Args: []string{"-c", in.Command}, Cwd: &in.Cwd}
		start := &wire.StartRequest{Process: program, Stdin: new(false)}
		err = req.run(ctx, start, in.Capabilities, func(message *wire.CommandEvent) error {
			event := message.GetEvent()
			if killer == nil {
				pid := event.GetStart().GetPid()
				// The timer keeps running if the client goes away, so that the timeout still applies.
				killer = time.AfterFunc(time.Duration(timeout)*time.Second, func() { req.killCommand(ctx, pid) })
			}
			if end := event.GetEnd(); end != nil {
				out.ExitCode = end.GetExitCode()
				out.TimedOut = !killer.Stop()
			}
			stdout = tail(stdout, event.GetData().GetStdout())
			stderr = tail(stderr, event.GetData().GetStderr())
			return nil
		})
		out.Stdout = strings.ToValidUTF8(string(stdout), "\ufffd")
		out.Stderr = strings.ToValidUTF8(string(stderr), "\ufffd")
		return out, err
	})
}

func (req *sandboxRequest) killCommand(ctx context.Context, pid uint32) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	signal := &wire.SignalRequest{
		Process: &wire.Selector{Selector: &wire.Selector_Pid{Pid: pid}},
		Signal:  wire.Signal_SIGNAL_SIGKILL,
	}
	_, _ = workspace.Call(ctx, req.workspace, wire.Kill, signal) // The command may have just ended.
}

type pathInput struct {
	sandboxInput
	Path string `json:"path" jsonschema:"an absolute path, or one relative to /home/sandbox"`
}

type contents struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"true if the content is encoded in base64"`
}

func readTool(ctx context.Context, t *tenant, in pathInput) (contents, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (contents, error) {
		var data []byte
		file := &wire.PathRequest{Path: in.Path}
		err := workspace.Stream(ctx, req.workspace, wire.Download, file, func(chunk *wire.Chunk) error {
			data = append(data, chunk.GetData()...)
			if len(data) > maxToolFile {
				return problem.Exhausted.Errorf(
					"the file is above %d bytes: read a part of it with run_command", maxToolFile)
			}
			return nil
		})
		if utf8.Valid(data) && !slices.Contains(data, 0) {
			return contents{Content: string(data)}, err
		}
		return contents{base64.StdEncoding.EncodeToString(data), true}, err
	})
}

type writeInput struct {
	pathInput
	contents
}

type writeOutput struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

func writeTool(ctx context.Context, t *tenant, in writeInput) (writeOutput, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (writeOutput, error) {
		var data io.Reader = strings.NewReader(in.Content)
		if in.Base64 {
			data = base64.NewDecoder(base64.StdEncoding, data)
		}
		entry, err := workspace.Upload(ctx, req.workspace, &wire.UploadRequest{Path: in.Path}, data)
		return writeOutput{entry.GetPath(), entry.GetSize()}, err
	})
}

type snapshotInput struct {
	sandboxInput
	Name string `json:"name,omitempty" jsonschema:"a name for the snapshot; an older one of that name is deleted"`
	TTL  *int32 `json:"ttl,omitempty" jsonschema:"delete the snapshot after this many seconds"`
}

func snapshotTool(ctx context.Context, t *tenant, in snapshotInput) (snapshotOutput, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (snapshotOutput, error) {
		s, err := req.snapshot(ctx, snapshotRequest{in.Name, in.TTL})
		if err != nil {
			return snapshotOutput{}, err
		}
		return snapshotOutput{s.Name, s.Spec.Alias}, nil
	})
}

type forkInput struct {
	sandboxInput
	Count        *int32   `json:"count,omitempty" jsonschema:"the number of copies; default 1"`
	Capabilities []string `json:"capabilities,omitempty" jsonschema:"capabilities to add to the template's defaults; the parent's are not inherited"`
}

type forkOutput struct {
	Sandboxes []string `json:"sandboxes"`
	Errors    []string `json:"errors,omitempty" jsonschema:"one error for each copy that could not start"`
}

func forkTool(ctx context.Context, t *tenant, in forkInput) (forkOutput, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (out forkOutput, _ error) {
		_, children, err := req.fork(ctx, forkRequest{Count: in.Count, Capabilities: in.Capabilities})
		for _, c := range children {
			if c.err != nil {
				out.Errors = append(out.Errors, c.err.Error())
			} else {
				out.Sandboxes = append(out.Sandboxes, c.sandbox.Name)
			}
		}
		if err == nil && out.Sandboxes == nil {
			err = errors.New(out.Errors[0])
		}
		return out, err
	})
}

type rollbackInput struct {
	sandboxInput
	snapshotName
}

func rollbackTool(ctx context.Context, t *tenant, in rollbackInput) (sandboxOutput, error) {
	return withRequest(ctx, t, in.Sandbox, func(req *sandboxRequest) (sandboxOutput, error) {
		return summarize(req.sandbox), req.rollback(ctx, in.Snapshot)
	})
}

func suspendTool(ctx context.Context, t *tenant, in sandboxInput) (sandboxOutput, error) {
	err := t.suspend(ctx, in.Sandbox) // WrongState means that it is suspended already.
	return sandboxOutput{Sandbox: in.Sandbox, State: "suspended"}, problem.WrongState.Ignore(err)
}

func resumeTool(ctx context.Context, t *tenant, in sandboxInput) (sandboxOutput, error) {
	s, _, err := t.connect(ctx, in.Sandbox, nil)
	if err != nil {
		return sandboxOutput{}, err
	}
	return summarize(s), nil
}

func deleteTool(ctx context.Context, t *tenant, in sandboxInput) (sandboxOutput, error) {
	return sandboxOutput{Sandbox: in.Sandbox, State: "deleted"}, t.kill(ctx, in.Sandbox)
}

type snapshotName struct {
	Snapshot string `json:"snapshot" jsonschema:"the id or name of the snapshot"`
}

func deleteSnapshotTool(ctx context.Context, t *tenant, in snapshotName) (snapshotName, error) {
	return in, t.deleteSnapshot(ctx, in.Snapshot)
}
