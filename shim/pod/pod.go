// Package pod is the host's view of the containers in one zone: their states,
// streams and events. It translates containerd's ids into handles, which are the
// only names that the zone sees.
package pod

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync/atomic"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"golang.org/x/sync/semaphore"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/broadcast"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Options holds what a Pod needs from its shim.
type Options struct {
	// Publisher sends events to containerd.
	Publisher events.Publisher
	// Suspend suspends the pod to the store, as a client would ask for it.
	Suspend func(ctx context.Context, name string) error
	// NoteEnding replaces what the node knows of how the pod has ended.
	NoteEnding func(record.Ending)
}

// Pod holds the containers of one pod. It is safe for concurrent use.
type Pod struct {
	// InCRIPod is true for a CRI pod, and false for a container that stands alone.
	InCRIPod bool

	// ctx has containerd's namespace and the logger. It never ends.
	ctx     context.Context
	options Options
	// A load replaces zone and volumes, while it holds snapshotting, the whole gate and mu.
	zone    atomic.Pointer[zone.Zone]
	volumes *volume.Set

	// snapshotting is held for the whole of a snapshot, a load or a claim. It guards lineage, which
	// lists the ids of the snapshots that led to the pod's state, newest first, and loadToken.
	snapshotting broadcast.LongMutex
	lineage      []string
	loadToken    string
	// A snapshot or a load holds all of gate while it has the pod frozen, and each change
	// to a container holds one unit. See Admit.
	gate *semaphore.Weighted

	stats reading[stats.Metrics]
	// containerd asks for statistics all the time, so the lists of processes have a patience of their own.
	statsPatience, pidsPatience patience
	gauges                      gauges

	// noting keeps a note of the pod's ending from overtaking a later one. It is taken before mu.
	noting broadcast.LongMutex

	// mu guards what follows, and the mutable fields of all containers and
	// processes. It is never held across a call to the guest.
	mu      broadcast.Mutex
	handles uint32
	// containers is keyed by containerd's id. The value is nil while a container is being created.
	containers map[string]*Container
	// latest holds the last container that ran under each name, even if it has been deleted.
	latest map[string]*Container
	// unclaimed holds, by name, the snapshot's containers that containerd has not yet created again.
	unclaimed map[string]snapshot.Container
	stop      stop
	// suspending is set while a suspend has the pod frozen, and suspended once one has succeeded.
	// Both are written with snapshotting held too.
	suspending bool
	suspended  *snapshot.Manifest
}

// New returns the pod of a booted zone. It starts without containers. Those of a
// restored zone appear as Create is called for each.
func New(ctx context.Context, z *zone.Zone, options Options) *Pod {
	p := &Pod{
		InCRIPod:   z.Plan().Config != nil,
		ctx:        context.WithoutCancel(ctx),
		options:    options,
		volumes:    volume.NewSet(z),
		gate:       semaphore.NewWeighted(wholeGate),
		containers: map[string]*Container{},
		latest:     map[string]*Container{},
		unclaimed:  map[string]snapshot.Container{},
	}
	p.zone.Store(z)
	if origin := z.Origin; origin != nil {
		p.handles = origin.Pod.Handles
		p.lineage = lineageOf(origin)
		for _, c := range origin.Containers {
			p.unclaimed[c.Name] = c
		}
	}
	p.startReporting()
	return p
}

// lineageOf returns the lineage of a pod whose state is that of a snapshot.
func lineageOf(m *snapshot.Manifest) []string { return append([]string{m.ID}, m.Ancestors...) }

// Zone returns the zone that the pod has now.
func (p *Pod) Zone() *zone.Zone { return p.zone.Load() }

// Status returns the zone that the pod has now, and whether the pod has ended with it.
func (p *Pod) Status() (z *zone.Zone, ended bool) {
	// The lock keeps a load from replacing the zone meanwhile.
	p.mu.Lock()
	defer p.mu.Unlock()
	z = p.Zone()
	select {
	case <-z.Done():
		return z, true
	default:
		return z, false
	}
}

// Wait blocks until the pod has ended, and returns its last zone.
func (p *Pod) Wait(ctx context.Context) (*zone.Zone, error) {
	for {
		z, ended := p.Status()
		if ended {
			return z, nil
		}
		select {
		case <-z.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// update runs change with mu held, and wakes the goroutines that wait in await.
func (p *Pod) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.mu.Notify()
}

// await blocks until ready, which runs with mu held, returns true or ctx ends.
func (p *Pod) await(ctx context.Context, ready func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mu.Await(ctx, ready)
}

// publish returns once containerd has the event, or the publisher has queued it
// for another attempt. Events thus arrive in the order of the calls.
func (p *Pod) publish(topic string, event events.Event) {
	if err := p.options.Publisher.Publish(p.ctx, topic, event); err != nil {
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

// Empty reports whether the pod has no container, not even one that is being created.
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

// pidBase is above every process id that Linux can assign. The shim adds it to the
// id of each process in the zone, so that no tool in dom0 can mistake that process
// for one of dom0's.
const pidBase = 1 << 22

func hostPid(guestPid uint32) uint32 { return pidBase + guestPid%pidBase }

// namespace translates the path of a namespace, which CRI builds from a process id,
// into its path in the zone. CRI names the pod's own namespaces by the shim's id.
func (p *Pod) namespace(hostPath, kind string) (string, bool) {
	if kind == "" {
		return "", false
	}
	if p.InCRIPod && hostPath == agent.ProcessNamespace(uint32(os.Getpid()), kind) {
		return path.Join(agent.PodNamespaceDir, kind), true
	}
	for _, c := range p.list() {
		state := c.First.State()
		if state.Status != Stopped && hostPath == agent.ProcessNamespace(state.Pid, kind) {
			// After a load, containerd still knows the container by the id that it had at first.
			var pid uint32
			p.update(func() { pid = c.record.Pid })
			return agent.ProcessNamespace(pid, kind), true
		}
	}
	return "", false
}
