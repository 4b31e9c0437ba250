package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Load replaces the pod's zone by one that is restored from a snapshot. The containers go on from
// where they were in the snapshot, and their execs end. After a failure the old zone goes on.
// If token is not empty and the latest load had the same, Load does nothing.
func (p *Pod) Load(ctx context.Context, name, token string) error {
	if !p.InCRIPod {
		return plan.Unsupported("loading a snapshot into a container that is not in a CRI pod")
	}
	if err := p.snapshotting.LockContext(ctx); err != nil {
		return err
	}
	defer p.snapshotting.Unlock()
	if token != "" && token == p.loadToken {
		return nil
	}
	now := p.Zone().Plan()
	if now.Standby {
		return zone.ErrStandby
	}
	if err := p.load(ctx, *now, name, false); err != nil {
		return err
	}
	p.loadToken = token
	p.Zone().ExpectLoad()
	return nil
}

// load runs the steps of a load, for a pod with the given plan. The caller holds snapshotting.
func (p *Pod) load(ctx context.Context, now plan.Plan, name string, resume bool) (err error) {
	old := p.Zone()
	if err := old.Err(); err != nil {
		return fmt.Errorf("the pod has ended: %w: %w", err, errdefs.ErrFailedPrecondition)
	}
	from, err := old.Snapshots().Open(now.Pod.Namespace, name)
	if err != nil {
		return err
	}
	defer from.Close()
	next, err := now.Loading(from.Manifest, name, resume)
	if err != nil {
		return fmt.Errorf("snapshot %s/%s: %w", now.Pod.Namespace, name, err)
	}
	if err := p.gate.Acquire(ctx, wholeGate); err != nil {
		return err
	}
	defer p.gate.Release(wholeGate)
	moves, err := p.planMoves(from.Manifest, name)
	if err != nil {
		return err
	}
	handles := map[uint32]uint32{}
	for _, m := range moves {
		handles[m.container.First.handle()] = m.saved.Handle
	}

	loading, err := old.BeginLoad(ctx, next, from, handles)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, loading.Close()) }()
	return p.moveInto(ctx, loading, moves)
}

// A move takes a running container to its saved self in a new zone.
type move struct {
	container *Container
	saved     snapshot.Container
	paused    bool
	// volumes is the container's attachment in the new zone.
	volumes volume.Attachment
}

// planMoves pairs the pod's running containers with those of a snapshot, and fails if they differ.
// The caller holds the whole gate.
func (p *Pod) planMoves(m *snapshot.Manifest, name string) (moves []*move, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stop.signalled {
		return nil, fmt.Errorf("the pod is being stopped: %w", errdefs.ErrFailedPrecondition)
	}
	if waiting := p.awaitingRestore(); len(waiting) > 0 {
		return nil, fmt.Errorf("the containers %q are yet to be restored: %w", waiting, errdefs.ErrFailedPrecondition)
	}
	saved := map[string]snapshot.Container{}
	for _, c := range m.Running() {
		saved[c.Name] = c
	}
	for _, id := range slices.Sorted(maps.Keys(p.containers)) {
		c := p.containers[id]
		if c.First.exited {
			continue
		}
		counterpart, ok := saved[c.record.Name]
		delete(saved, c.record.Name)
		if err := c.checkMove(counterpart, ok); err != nil {
			return nil, mismatch(c.record.Name, name, err)
		}
		moves = append(moves, &move{container: c, saved: counterpart, paused: c.First.state.Status == Paused})
	}
	if missing := slices.Sorted(maps.Keys(saved)); len(missing) > 0 {
		return nil, mismatch(missing[0], name, errors.New("it runs in the snapshot, and not in the pod"))
	}
	return moves, nil
}

// checkMove fails unless the container can go on as a saved one. found is false if the
// snapshot has no running container of its name. The caller holds pod.mu.
func (c *Container) checkMove(saved snapshot.Container, found bool) error {
	switch {
	case c.First.state.Status == Created || c.First.finishedExit != nil:
		return errors.New("it is still starting")
	case !found:
		return errors.New("it runs in the pod, and not in the snapshot")
	}
	return cmp.Or(checkSame(c.record, saved), c.needs.Match(saved.Mounts))
}

// moveInto sets up the containers of a new zone, lets them run, and makes that zone the pod's.
func (p *Pod) moveInto(ctx context.Context, loading *zone.Loading, moves []*move) (err error) {
	var rollback undo.Stack
	defer rollback.RunIf(&err)
	next := loading.Next
	volumes := volume.NewSet(next)
	for _, m := range moves {
		rollback.Push(func() error {
			m.volumes.Release()
			return nil
		})
		if err := m.prepare(ctx, next, volumes); err != nil {
			return fmt.Errorf("container %q: %w", m.saved.Name, err)
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The containers run before the zone has the network, so that a failure disturbs no connection
	// of the old zone. What they send meanwhile waits in the link.
	for _, m := range moves {
		if m.paused {
			continue
		}
		request := &agent.PauseRequest{Handle: m.saved.Handle, Paused: false}
		if _, err := channel.Call(ctx, next.Agent, agent.AgentService.Pause, request); err != nil {
			return err
		}
	}
	if err := loading.Connect(); err != nil {
		return err
	}
	return p.commit(loading, volumes, moves)
}

// prepare gives a saved container what the pod's container has now: volumes, resources and trust.
func (m *move) prepare(ctx context.Context, next *zone.Zone, volumes *volume.Set) error {
	c := m.container
	if err := volumes.Reattach(ctx, &m.volumes, c.needs, m.saved.Mounts); err != nil {
		return err
	}
	if digest := c.record.Resources; c.resources != nil && (digest == "" || digest != m.saved.Resources) {
		if err := updateInZone(ctx, next, m.saved.Handle, c.resources); err != nil {
			return err
		}
	}
	if next.Origin.Pod.Authority != nil {
		return nil
	}
	return next.Trust(ctx, m.saved.Handle, m.saved.Process.Env)
}

// commit makes the new zone the pod's, unless a container has exited in the old one meanwhile.
func (p *Pod) commit(loading *zone.Loading, volumes *volume.Set, moves []*move) error {
	var previous []volume.Attachment
	defer func() {
		for _, attachment := range previous {
			attachment.Release()
		}
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range moves {
		if first := m.container.First; first.exited || first.killed {
			return fmt.Errorf("container %q has exited meanwhile: %w", m.saved.Name, errdefs.ErrFailedPrecondition)
		}
	}
	if err := loading.Commit(); err != nil {
		return err
	}
	next := loading.Next
	p.zone.Store(next)
	p.volumes = volumes
	p.handles = max(p.handles, next.Origin.Pod.Handles)
	p.lineage = lineageOf(next.Origin)
	// A snapshot can record a container that has exited only if the zone has its image.
	lacks := func(image string) bool {
		return !slices.ContainsFunc(next.Origin.Disks, func(d snapshot.Disk) bool { return d.Image == image })
	}
	maps.DeleteFunc(p.latest, func(_ string, c *Container) bool { return lacks(c.record.Image) })
	maps.DeleteFunc(p.unclaimed, func(_ string, c snapshot.Container) bool { return lacks(c.Image) })
	for _, m := range moves {
		c := m.container
		previous = append(previous, c.volumes)
		c.volumes = m.volumes
		c.oomKills = m.saved.OOMKills
		c.record.Pid = m.saved.Pid
		c.record.Process = m.saved.Process
		c.record.Mounts = m.volumes.Mounts
		c.First.moveTo(place{next, m.saved.Handle})
	}
	return nil
}
