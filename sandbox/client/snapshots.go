package client

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/edera-shim/edera/internal/problem"
)

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	ID        string    `json:"snapshotID"`
	Names     []string  `json:"names"`
	Sandbox   string    `json:"sandboxID"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	Bytes     int64     `json:"sizeBytes"`
}

// NewSnapshot says how to keep a snapshot. Its TTL is in seconds.
type NewSnapshot struct {
	Name string `json:"name,omitempty"`
	TTL  int64  `json:"ttl,omitempty"`
}

// Snapshot saves a sandbox, which keeps running.
func (c *Client) Snapshot(ctx context.Context, id string, r NewSnapshot) (s SnapshotInfo, _ error) {
	err := c.call(ctx, http.MethodPost, pathOf(id)+"/snapshots", r, &s)
	return s, err
}

// Snapshots lists the snapshots, newest first.
func (c *Client) Snapshots(ctx context.Context) ([]SnapshotInfo, error) {
	return pages[SnapshotInfo](ctx, c, "/snapshots", url.Values{})
}

// DeleteSnapshot deletes the snapshot that has an ID or a name.
func (c *Client) DeleteSnapshot(ctx context.Context, name string) error {
	// The route for this deletes templates too, so it gets only a snapshot's ID.
	all, err := c.Snapshots(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(s SnapshotInfo) bool { return s.ID == name || slices.Contains(s.Names, name) })
	if i < 0 {
		return problem.NotFound.Errorf("there is no snapshot %.200q", name)
	}
	return c.call(ctx, http.MethodDelete, "/templates/"+segment(all[i].ID), nil, nil)
}

// Rollback takes a sandbox back to a snapshot.
func (c *Client) Rollback(ctx context.Context, id, snapshot string) error {
	return c.call(ctx, http.MethodPost, pathOf(id)+"/rollback", map[string]string{"snapshotID": snapshot}, nil)
}
