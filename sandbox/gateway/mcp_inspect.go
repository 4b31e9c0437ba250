package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/tail"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
)

// perEntry is about what the other fields of a change or of a log's entry add to an answer.
const perEntry = 64

type templatesOutput struct {
	Templates []templateSummary `json:"templates"`
}

type templateSummary struct {
	Template     string          `json:"template"`
	Tags         []string        `json:"tags,omitempty" jsonschema:"versions, to be named as TEMPLATE:TAG"`
	Status       string          `json:"status" jsonschema:"its build's state: waiting, building, ready or error"`
	Image        string          `json:"image"`
	CPUs         int32           `json:"cpus"`
	Memory       string          `json:"memory"`
	Capabilities api.GrantPolicy `json:"capabilities" jsonschema:"those that a sandbox starts with, and may add"`
	Allowed      api.Allowed     `json:"allowed" jsonschema:"patterns of other images, and the most CPUs and memory"`
}

func templatesTool(ctx context.Context, c *toolCall, _ struct{}) (templatesOutput, error) {
	out := templatesOutput{[]templateSummary{}}
	templates, err := c.templates(ctx)
	for _, t := range templates {
		out.Templates = append(out.Templates, templateSummary{
			Template:     t.TemplateID,
			Tags:         t.Tags,
			Status:       t.BuildStatus,
			Image:        t.Image,
			CPUs:         t.CPUCount,
			Memory:       fmt.Sprint(t.MemoryMB, "Mi"),
			Capabilities: t.Capabilities,
			Allowed:      t.Allowed,
		})
	}
	return out, err
}

type portInput struct {
	sandboxInput
	Port uint16 `json:"port"`
}

type portOutput struct {
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
}

// portTool assumes that the port's client reaches the gateway as the tool's client has.
func portTool(ctx context.Context, c *toolCall, in portInput) (portOutput, error) {
	if in.Port == 0 || in.Port == api.CommandsPort {
		return portOutput{}, problem.Invalid.Errorf("the port %d is reserved", in.Port)
	}
	s, err := c.get(ctx, in.Sandbox)
	if err != nil {
		return portOutput{}, err
	}
	return portOutput{urlOf(c.http), map[string]string{
		sandboxHeader: s.Name,
		portHeader:    strconv.Itoa(int(in.Port)),
		trafficHeader: apikey.Token(c.key, s.Name, apikey.Ports),
	}}, nil
}

type previewInput struct {
	sandboxInput
	Port int32  `json:"port"`
	TTL  *int32 `json:"ttl,omitempty" jsonschema:"seconds until the URL expires; default 3600"`
}

func previewTool(ctx context.Context, c *toolCall, in previewInput) (previewView, error) {
	return c.preview(ctx, c.http, in.Sandbox, previewRequest{Port: in.Port, TTL: in.TTL})
}

type denialsOutput struct {
	Denials []denialView `json:"denials"`
}

func denialsTool(ctx context.Context, c *toolCall, in sandboxInput) (denialsOutput, error) {
	denials, err := c.denials(ctx, in.Sandbox)
	return denialsOutput{denials}, err
}

type changesInput struct {
	sandboxInput
	Since string `json:"since,omitempty" jsonschema:"a snapshot; default the sandbox's start, or its last rollback"`
	Path  string `json:"path,omitempty" jsonschema:"the directory to look in; default the working directory"`
}

type changesOutput struct {
	Changes []changeView `json:"changes"`
	Omitted int          `json:"omitted,omitempty" jsonschema:"how many more there are; name a directory to see them"`
}

func changesTool(ctx context.Context, c *toolCall, in changesInput) (changesOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (changesOutput, error) {
		changes, err := req.changes(ctx, in.Since, in.Path)
		if errors.Is(err, errOverdue) {
			err = problem.TimedOut.Errorf("the comparison takes too long: name a directory with fewer files")
		}
		room := maxToolOutput
		for i, change := range changes {
			room -= len(change.Path) + perEntry
			if room < 0 {
				return changesOutput{changes[:i], len(changes) - i}, nil
			}
		}
		return changesOutput{Changes: changes}, err
	})
}

type logsInput struct {
	sandboxInput
	Limit uint16 `json:"limit,omitempty" jsonschema:"how many of the latest entries to return; default 100"`
}

type logsOutput struct {
	Logs      []logLine `json:"logs" jsonschema:"oldest first"`
	Truncated bool      `json:"truncated,omitempty" jsonschema:"true if the sandbox has earlier ones"`
}

type logLine struct {
	Time    time.Time `json:"time"`
	PID     uint32    `json:"pid"`
	Source  string    `json:"source" jsonschema:"command, stdout, stderr or exit"`
	Message string    `json:"message"`
}

func logsTool(ctx context.Context, c *toolCall, in logsInput) (logsOutput, error) {
	return inSandbox(ctx, c, in.Sandbox, func(req *sandboxRequest) (logsOutput, error) {
		entries, err := req.logs(ctx)
		out := logsOutput{Logs: []logLine{}}
		room := maxToolOutput
		for _, e := range slices.Backward(entries) {
			if room <= perEntry || len(out.Logs) == int(cmp.Or(in.Limit, 100)) {
				out.Truncated = true
				break
			}
			message, cut := tail.Text(e.Message, room-perEntry)
			room -= len(message) + perEntry
			out.Logs = append(out.Logs, logLine{e.Timestamp, e.Fields.PID, e.Fields.Source, message})
			if cut {
				out.Truncated = true
				break
			}
		}
		slices.Reverse(out.Logs)
		return out, err
	})
}
