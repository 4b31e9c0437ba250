// Package pod is the host's view of the containers in one zone: their states,
// streams and events. containerd's ids end here; the zone knows only handles.
package pod

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"golang.org/x/sync/semaphore"

	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/metrics"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Pod is safe for concurrent use.
type Pod struct {
	Zone *zone.Zone
	// Sandboxed is true for a CRI pod, and false for a container that stands alone.
	Sandboxed bool

	// ctx has containerd's namespace and the logger. It never ends.
	ctx       context.Context
	publisher events.Publisher
	volumes   *volume.Set

	// snapshotting is held for the whole of a snapshot, and guards lineage,
	// the ids of those that led to the pod's present state, nearest first.
	snapshotting broadcast.LongMutex
	lineage      []string
	// A snapshot holds all of gate while it has the pod frozen, and each change
	// to a container holds one unit. See Admit.
	gate *semaphore.Weighted

	// mu guards what follows, and the mutable fields of all containers and
	// processes. It is never held across a call to the guest.
	mu      broadcast.Mutex
	handles uint32
	// containers has nil for one that is being created.
	containers map[string]*Container
	// latest has the last container to have run under each name, deleted or not.
	latest map[string]*Container
	// unclaimed has the containers of the zone's snapshot that have not been created again.
	unclaimed map[string]snapshot.Container
}

// New makes the pod of a zone. It has no containers yet, even if the zone has.
func New(ctx context.Context, z *zone.Zone, publisher events.Publisher) *Pod {
	p := &Pod{
		Zone: z, Sandboxed: z.Plan.Config != nil, ctx: context.WithoutCancel(ctx), publisher: publisher, volumes: volume.NewSet(z),
		gate:       semaphore.NewWeighted(wholeGate),
		containers: map[string]*Container{}, latest: map[string]*Container{}, unclaimed: map[string]snapshot.Container{},
	}
	if origin := z.Origin; origin != nil {
		p.handles, p.lineage = origin.Pod.Handles, append([]string{origin.ID}, origin.Ancestors...)
		for _, c := range origin.Containers {
			p.unclaimed[c.Name] = c
		}
	}
	return p
}

// update changes state that others may be waiting for.
func (p *Pod) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.mu.Notify()
}

func (p *Pod) await(ctx context.Context, ready func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.Await(ctx, ready)
}

// publish returns once containerd has the event, or the publisher has queued it
// for another attempt. Events thus arrive in the order of the calls.
func (p *Pod) publish(topic string, event events.Event) {
	if err := p.publisher.Publish(p.ctx, topic, event); err != nil {
		log.G(p.ctx).WithError(err).Warnf("publish %s", topic)
	}
}

// Container finds a container by containerd's id.
func (p *Pod) Container(id string) (*Container, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.containers[id]; c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("container %s: %w", id, errdefs.ErrNotFound)
}

// Empty reports whether the pod has no container, not even one in the making.
func (p *Pod) Empty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.containers) == 0
}

func (p *Pod) list() []*Container {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(p.containers)), func(c *Container) bool { return c == nil })
}

// Stats reports on all containers together.
func (p *Pod) Stats(ctx context.Context) (*stats.Metrics, error) { return p.stats(ctx, 0) }

func (p *Pod) stats(ctx context.Context, handle uint32) (*stats.Metrics, error) {
	resp, err := channel.Query(ctx, p.Zone.Agent, agent.AgentService.Stats, &agent.Ref{Handle: handle})
	if err != nil {
		if p.Zone.Err() != nil {
			// Callers that list all pods skip only those that are not found.
			err = errors.Join(errdefs.ErrNotFound, p.Zone.Err())
		}
		return nil, err
	}
	return metrics.Parse(resp.GetFiles()), nil
}

// pidBase is above every process id that Linux can give. A process in the zone
// is shown with that added to its own, so that no tool in dom0 can mistake it
// for one of dom0's.
const pidBase = 1 << 22

func hostPid(guestPid uint32) uint32 { return pidBase + guestPid%pidBase }

// namespace maps a path that CRI has made from a process id to the zone. The
// sandbox's process is the shim.
func (p *Pod) namespace(hostPath, kind string) (string, bool) {
	if kind == "" {
		return "", false
	}
	if p.Sandboxed && hostPath == agent.ProcessNamespace(uint32(os.Getpid()), kind) {
		return path.Join(agent.PodNamespaceDir, kind), true
	}
	for _, c := range p.list() {
		if state := c.First.State(); state.Status != Stopped && hostPath == agent.ProcessNamespace(state.Pid, kind) {
			return agent.ProcessNamespace(state.Pid-pidBase, kind), true
		}
	}
	return "", false
}
