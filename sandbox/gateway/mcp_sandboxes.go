package gateway

import (
	"cmp"
	"context"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

type sandboxInput struct {
	Sandbox string `json:"sandbox" jsonschema:"the id or name of the sandbox"`
}

type sandboxSummary struct {
	Sandbox      string   `json:"sandbox"`
	Name         string   `json:"name,omitempty"`
	State        string   `json:"state" jsonschema:"pending, running, suspended, failed or deleted"`
	Reason       string   `json:"reason,omitempty" jsonschema:"what it is waiting for, or why it has failed"`
	Parent       string   `json:"parent,omitempty" jsonschema:"the sandbox that this one is a copy of"`
	Capabilities []string `json:"capabilities,omitempty"`
}

func summarize(s *api.Sandbox) sandboxSummary {
	state, reason := s.State()
	return sandboxSummary{s.Name, s.Spec.Alias, string(state), reason, s.Status.Parent, s.Status.Granted}
}

type sandboxOutput struct {
	sandboxSummary
	unfinished
}

// transition waits for a change of the sandbox of a handle, and then describes that sandbox.
func (c *toolCall) transition(
	ctx context.Context, h handle, doing string, wait func(context.Context, *api.Sandbox) error,
) (sandboxOutput, error) {
	s, err := c.find(ctx, h.object)
	if err != nil {
		return sandboxOutput{}, err
	}
	h.object = s.Name // A name may pass to another sandbox.
	due, err := c.untilDue(ctx, doing, func(ctx context.Context) error { return wait(ctx, s) })
	if err != nil {
		return sandboxOutput{}, err
	}
	s, err = c.find(ctx, h.object)
	if err != nil {
		return sandboxOutput{}, err
	}
	return sandboxOutput{summarize(s), h.pendingIf(due)}, nil
}

type createInput struct {
	Template     string            `json:"template,omitempty" jsonschema:"a template, or a snapshot; default base"`
	Name         string            `json:"name,omitempty" jsonschema:"a unique name, which works in place of the id"`
	Image        string            `json:"image,omitempty" jsonschema:"another image that the template allows"`
	CPUs         int32             `json:"cpus,omitempty" jsonschema:"the number of CPUs, up to the template's limit"`
	Memory       api.Size          `json:"memory,omitempty" jsonschema:"a size such as 2Gi, up to the template's limit"`
	Env          map[string]string `json:"env,omitempty" jsonschema:"environment variables for commands and code"`
	Capabilities []string          `json:"capabilities,omitempty" jsonschema:"capabilities to add to the defaults"`
	Timeout      *int32            `json:"timeout,omitempty" jsonschema:"suspend it after this many idle seconds"`
}

func createTool(ctx context.Context, c *toolCall, in createInput) (sandboxOutput, error) {
	r := createRequest{
		TemplateID:   in.Template,
		Name:         in.Name,
		Image:        in.Image,
		CPUCount:     in.CPUs,
		Memory:       in.Memory,
		EnvVars:      in.Env,
		Capabilities: in.Capabilities,
		Timeout:      in.Timeout,
		AutoPause:    true,
	}
	r.AutoResume.Enabled = true
	s, err := c.beginCreate(ctx, r)
	if err != nil {
		return sandboxOutput{}, err
	}
	return c.waitForStart(ctx, handle{kind: startHandle, object: s.Name})
}

func (c *toolCall) waitForStart(ctx context.Context, h handle) (sandboxOutput, error) {
	return c.transition(ctx, h, "starting the sandbox "+h.object, func(ctx context.Context, s *api.Sandbox) error {
		_, err := c.awaitCreate(ctx, s)
		return err
	})
}

func suspendTool(ctx context.Context, c *toolCall, in sandboxInput) (sandboxOutput, error) {
	h := handle{kind: suspendHandle, object: in.Sandbox}
	return c.transition(ctx, h, "suspending", func(ctx context.Context, s *api.Sandbox) error {
		return problem.WrongState.Ignore(c.suspend(ctx, s.Name)) // WrongState means that it is suspended already.
	})
}

func resumeTool(ctx context.Context, c *toolCall, in sandboxInput) (sandboxOutput, error) {
	h := handle{kind: resumeHandle, object: in.Sandbox}
	return c.transition(ctx, h, "resuming", func(ctx context.Context, s *api.Sandbox) error {
		_, _, err := c.connect(ctx, s.Name, nil)
		return err
	})
}

// deleteTool needs no handle. The sandbox is gone at once, and only the freeing of what it used takes time.
func deleteTool(ctx context.Context, c *toolCall, in sandboxInput) (sandboxSummary, error) {
	ctx, cancel := context.WithDeadline(ctx, c.due)
	defer cancel()
	return sandboxSummary{Sandbox: in.Sandbox, State: "deleted"}, c.kill(ctx, in.Sandbox)
}

type listOutput struct {
	Sandboxes []sandboxSummary  `json:"sandboxes"`
	Snapshots []snapshotSummary `json:"snapshots"`
}

func listTool(ctx context.Context, c *toolCall, _ struct{}) (listOutput, error) {
	out := listOutput{[]sandboxSummary{}, []snapshotSummary{}}
	sandboxes, err := c.list(ctx)
	remains := c.remains(ctx)
	for _, s := range sandboxes {
		summary := summarize(&s)
		if s.Status.Phase == api.Failed {
			summary.Reason += remains(&s)
		}
		out.Sandboxes = append(out.Sandboxes, summary)
	}
	snapshots, failure := c.snapshots(ctx)
	for _, s := range snapshots {
		out.Snapshots = append(out.Snapshots, snapshotSummary{s.Name, s.Spec.Alias})
	}
	return out, cmp.Or(err, failure)
}
