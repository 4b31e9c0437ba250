package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// SandboxInfo describes a sandbox, without its tokens.
type SandboxInfo struct {
	ID           string            `json:"sandboxID"`
	Name         string            `json:"name,omitempty"`
	Status       string            `json:"status"`
	Reason       string            `json:"reason,omitempty"`
	Template     string            `json:"templateID"`
	Image        string            `json:"image,omitempty"`
	CPUs         int32             `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	StartedAt    time.Time         `json:"startedAt"`
	Parent       string            `json:"parent,omitempty"`
	Snapshot     string            `json:"snapshotID,omitempty"`
	Capabilities []string          `json:"capabilities"`
	Metadata     map[string]string `json:"metadata,omitempty"`
}

// Create is a request for a sandbox.
type Create struct {
	Template         string            `json:"templateID,omitempty"`
	Name             string            `json:"name,omitempty"`
	Image            string            `json:"image,omitempty"`
	CPUs             int32             `json:"cpuCount,omitempty"`
	Memory           string            `json:"memory,omitempty"`
	Timeout          int64             `json:"timeout,omitempty"`
	Env              map[string]string `json:"envVars,omitempty"`
	Metadata         map[string]string `json:"metadata,omitempty"`
	Capabilities     []string          `json:"capabilities,omitempty"`
	Defaults         bool              `json:"allow_internet_access"`
	RenewOnUse       bool              `json:"renewOnUse"`
	SuspendOnTimeout bool              `json:"autoPause"`
	WakeAfterTimeout bool              `json:"wakeAfterTimeout"`
}

func pathOf(id string) string { return "/sandboxes/" + segment(id) }

// Create starts a sandbox, and waits until it runs.
func (c *Client) Create(ctx context.Context, r Create) (s SandboxInfo, _ error) {
	err := c.call(ctx, http.MethodPost, "/v2/sandboxes", r, &s)
	return s, err
}

// Get describes a sandbox, even one that has failed.
func (c *Client) Get(ctx context.Context, id string) (s SandboxInfo, _ error) {
	err := c.call(ctx, http.MethodGet, pathOf(id)+"?failed=true", nil, &s)
	return s, err
}

// List lists the sandboxes that have one of some states, or else all, newest first.
func (c *Client) List(ctx context.Context, states ...string) ([]SandboxInfo, error) {
	return pages[SandboxInfo](ctx, c, "/v2/sandboxes", url.Values{"failed": {"true"}, "status": states})
}

// Kill ends a sandbox for good.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodDelete, pathOf(id), nil, nil)
}

// Suspend saves a sandbox, and frees its memory.
func (c *Client) Suspend(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, pathOf(id)+"/pause", nil, nil)
}

// Resume waits until a sandbox runs.
func (c *Client) Resume(ctx context.Context, id string) error {
	return c.call(ctx, http.MethodPost, pathOf(id)+"/connect", nil, nil)
}

// Fork is a request for copies of a sandbox.
type Fork struct {
	Count        int32             `json:"count"`
	Env          map[string]string `json:"envVars,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	Capabilities []string          `json:"capabilities,omitempty"`
	// Keep, if set, keeps the fork's snapshot.
	Keep *NewSnapshot `json:"snapshot,omitempty"`
}

// Fork calls each for every child as it comes up. Its error includes those of the children that could not start.
func (c *Client) Fork(ctx context.Context, id string, r Fork, each func(SandboxInfo)) (err error) {
	response, err := c.sendJSON(ctx, http.MethodPost, pathOf(id)+"/fork", "application/x-ndjson", r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := json.NewDecoder(response.Body)
	for left := r.Count; ; {
		var line struct {
			Index   *int
			Sandbox *SandboxInfo
			Error   *failure
		}
		switch readErr := lines.Decode(&line); {
		case errors.Is(readErr, io.EOF) && left == 0:
			return err
		case readErr != nil:
			return errors.Join(err, fmt.Errorf("the fork's answer broke off, and its other children may still start: %w", readErr))
		case line.Sandbox != nil:
			left--
			each(*line.Sandbox)
		case line.Error != nil && line.Index != nil:
			left--
			err = errors.Join(err, fmt.Errorf("child %d: %w", *line.Index+1, line.Error.err()))
		case line.Error != nil:
			return errors.Join(err, line.Error.err())
		}
	}
}

// Preview is a URL that a browser can open.
type Preview struct {
	URL       string    `json:"url"`
	Port      uint16    `json:"port"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// Preview signs a URL for a port, which lasts for some seconds.
func (c *Client) Preview(ctx context.Context, id string, port uint16, ttl int64) (p Preview, _ error) {
	err := c.call(ctx, http.MethodPost, pathOf(id)+"/previews", map[string]any{"port": port, "ttl": ttl}, &p)
	return p, err
}

// RevokePreviews voids the URLs of a port or, if that is 0, of all ports.
func (c *Client) RevokePreviews(ctx context.Context, id string, port uint16) error {
	path := pathOf(id) + "/previews"
	if port != 0 {
		path += "/" + strconv.Itoa(int(port))
	}
	return c.call(ctx, http.MethodDelete, path, nil, nil)
}

// LogEntry is something that a command has done.
type LogEntry struct {
	Time    time.Time `json:"timestamp"`
	Level   string    `json:"level"`
	Message string    `json:"message"`
	Fields  struct {
		Source string `json:"source"`
		PID    string `json:"pid"`
	} `json:"fields"`
}

// Logs returns what a sandbox has kept of its log, from some millisecond on.
func (c *Client) Logs(ctx context.Context, id string, fromMillis int64) ([]LogEntry, error) {
	const everything = 1 << 20
	var body struct{ Logs []LogEntry }
	err := c.call(ctx, http.MethodGet, fmt.Sprint("/v2", pathOf(id), "/logs?limit=", everything, "&cursor=", fromMillis), nil, &body)
	return body.Logs, err
}

// Templates returns the names of the namespace's templates.
func (c *Client) Templates(ctx context.Context) (names []string, _ error) {
	var templates []struct{ TemplateID string }
	err := c.call(ctx, http.MethodGet, "/templates", nil, &templates)
	for _, t := range templates {
		names = append(names, t.TemplateID)
	}
	return names, err
}
