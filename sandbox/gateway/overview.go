package gateway

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// footprintTimeout is how long one node may hold up an overview.
	footprintTimeout = 3 * time.Second
	// A node's answer about pods is used for keepPods, and one about snapshots for keepSnapshots.
	keepPods      = 5 * time.Second
	keepSnapshots = 15 * time.Second
	maxFootprints = 1024
)

// overview is all that a key can see of its namespace at a glance. openapi.yaml describes each field.
type overview struct {
	Namespace string             `json:"namespace"`
	Key       keyView            `json:"key"`
	Sandboxes []overviewSandbox  `json:"sandboxes"`
	Snapshots []overviewSnapshot `json:"snapshots"`
}

type keyView struct {
	Name             string         `json:"name"`
	Sandboxes        int            `json:"sandboxes"`
	MaxSandboxes     int32          `json:"maxSandboxes"`
	SnapshotBytes    quantity.Bytes `json:"snapshotBytes"`
	MaxSnapshotBytes quantity.Bytes `json:"maxSnapshotBytes"`
	MaxForkCount     int32          `json:"maxForkCount"`
	MaxUploadBytes   int64          `json:"maxUploadBytes"`
}

type overviewSandbox struct {
	*sandboxView
	Memory *nodeapi.Share `json:"memory,omitempty"`
	Disk   *nodeapi.Share `json:"disk,omitempty"`
}

type overviewSnapshot struct {
	snapshotView
	Disk *nodeapi.Share `json:"disk,omitempty"`
}

func getOverview(c call) (any, error) {
	ctx := c.Context()
	u, err := c.usageOf(ctx, c.key)
	if err != nil {
		return nil, err
	}
	var stored api.SnapshotList
	if err := c.backend.List(ctx, c.namespace, &stored); err != nil {
		return nil, err
	}
	o := overview{Namespace: c.namespace, Sandboxes: []overviewSandbox{}, Snapshots: []overviewSnapshot{}}
	o.Key = c.viewKey(u, stored.Items)
	sandboxes, snapshots := shownSandboxes(u.listed), shownSnapshots(stored.Items)
	query := nodeapi.FootprintQuery{Namespace: c.namespace, WithSnapshots: c.URL.Query().Get("disk") == "true"}
	f := c.footprint(ctx, query, nodesOf(sandboxes, snapshots))
	remains := c.remains(ctx)
	for _, s := range sandboxes {
		view := overviewSandbox{sandboxView: c.view(&s), Memory: shareOf(f.Pods, s.PodName())}
		if view.Status == api.StateFailed {
			view.Reason += remains(&s)
		}
		if saved := s.Status.Saved; saved != nil {
			view.Disk = shareOf(f.Snapshots, saved.Name)
		}
		o.Sandboxes = append(o.Sandboxes, view)
	}
	for _, s := range snapshots {
		o.Snapshots = append(o.Snapshots, overviewSnapshot{viewSnapshot(&s), shareOf(f.Snapshots, s.Status.Stored.Name)})
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return o, nil
}

func (t *tenant) viewKey(u usage, snapshots []api.Snapshot) keyView {
	return keyView{
		Name:             t.key.Name,
		Sandboxes:        u.sandboxes,
		MaxSandboxes:     t.key.Spec.MaxSandboxes,
		SnapshotBytes:    t.usedBytes(u, snapshots),
		MaxSnapshotBytes: t.key.Spec.MaxSnapshotBytes.Or(0),
		MaxForkCount:     t.key.Spec.MaxForkCount,
		MaxUploadBytes:   t.maxUpload(),
	}
}

func shareOf(shares map[string]nodeapi.Share, name string) *nodeapi.Share {
	if share, known := shares[name]; known {
		return &share
	}
	return nil
}

// nodesOf returns the nodes that run some sandboxes, or have saved them or some snapshots.
func nodesOf(sandboxes []api.Sandbox, snapshots []api.Snapshot) map[string]bool {
	nodes := map[string]bool{}
	addFirst := func(stored *api.Stored) {
		if stored != nil && len(stored.Nodes) > 0 {
			nodes[stored.Nodes[0]] = true
		}
	}
	for _, s := range sandboxes {
		nodes[s.Status.Node] = true
		addFirst(s.Status.Saved)
	}
	for _, s := range snapshots {
		addFirst(s.Status.Stored)
	}
	delete(nodes, "")
	return nodes
}

// footprint joins the answers of some nodes. It lacks the part of a node that does not answer in time.
func (g *Gateway) footprint(ctx context.Context, q nodeapi.FootprintQuery, nodes map[string]bool) nodeapi.Footprint {
	whole := nodeapi.Footprint{Pods: map[string]nodeapi.Share{}, Snapshots: map[string]nodeapi.Share{}}
	var (
		mu     sync.Mutex
		asking sync.WaitGroup
	)
	for node := range nodes {
		asking.Go(func() {
			pods := g.askNode(ctx, node, nodeapi.FootprintQuery{Namespace: q.Namespace}, keepPods).Pods
			var snapshots map[string]nodeapi.Share
			if q.WithSnapshots {
				snapshots = g.askNode(ctx, node, q, keepSnapshots).Snapshots
			}
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(whole.Pods, pods)
			maps.Copy(whole.Snapshots, snapshots)
		})
	}
	asking.Wait()
	return whole
}

// askNode keeps a failure as it does an answer, so that no number of viewers adds to a node's load.
func (g *Gateway) askNode(ctx context.Context, name string, q nodeapi.FootprintQuery, keep time.Duration) nodeapi.Footprint {
	key := [2]any{name, q}
	if kept, found := g.footprints.Get(key); found {
		return kept.(nodeapi.Footprint)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), footprintTimeout)
	defer cancel()
	var f nodeapi.Footprint
	if node, err := g.backend.Node(ctx, name); err == nil {
		f, _ = node.Footprint(ctx, q) // A sandbox's own state tells if its node is away.
	}
	g.footprints.Add(key, f, keep)
	return f
}
