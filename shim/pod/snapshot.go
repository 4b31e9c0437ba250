package pod

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// SnapshotOptions say what to do with a snapshot.
type SnapshotOptions struct {
	Name string
	// Suspend ends the zone once Keep has succeeded.
	Suspend bool
	// Keep stores the snapshot durably. The draft is discarded afterwards.
	Keep func(*snapshot.Draft, *snapshot.Snapshot) error
	// Inspect returns what only CRI knows of a container.
	Inspect func(ctx context.Context, id string) (config *cri.ContainerConfig, imageRef string, err error)
	// Step is called with a description of each step before that step begins.
	Step func(string)
}

// Admit waits while a snapshot or a load has the pod frozen, and keeps the next from
// freezing it until release is called. Every call that changes a container must be
// admitted, because a restored zone could not finish a half-made change.
func (p *Pod) Admit() (release func()) {
	return p.takeGate(1)
}

// wholeGate is the size of Pod.gate. It is more than there can be calls at once.
const wholeGate = 1 << 30

func (p *Pod) takeGate(units int64) (release func()) {
	_ = p.gate.Acquire(p.ctx, units) // That context never ends.
	return func() { p.gate.Release(units) }
}

// Snapshot saves the pod, and returns how long it was frozen. After a failure the
// pod keeps running and nothing of the snapshot is left. The exception is a zone
// that cannot resume after it was saved: then the pod ends and the snapshot is kept.
// A suspend also succeeds if the pod has already been suspended under that name.
func (p *Pod) Snapshot(ctx context.Context, o SnapshotOptions) (*snapshot.Manifest, time.Duration, error) {
	if !p.InCRIPod {
		return nil, 0, plan.Unsupported("a snapshot of a container that is not in a CRI pod")
	}
	m := &snapshot.Manifest{
		ID:        strings.ToLower(rand.Text()),
		Namespace: p.Zone().Plan().Pod.Namespace,
		Name:      o.Name,
		Suspended: o.Suspend,
	}
	if err := p.snapshotting.LockContext(ctx); err != nil {
		return nil, 0, err
	}
	defer p.snapshotting.Unlock()
	if p.Zone().Plan().Standby {
		return nil, 0, zone.ErrStandby
	}
	if o.Suspend && p.suspended != nil && p.suspended.Name == o.Name {
		return p.suspended, 0, nil
	}
	if p.isStop(o) {
		cancellable, end, err := p.cancellableByKill(ctx)
		if err != nil {
			return nil, 0, err
		}
		defer end()
		ctx = cancellable
	}
	saving, roomErr := p.Zone().BeginSave()
	// All reasons to refuse are reported together.
	err := errors.Join(p.Zone().Err(), roomErr, snapshot.CheckName(m.Namespace), snapshot.CheckName(m.Name))
	if err != nil {
		return nil, 0, err
	}
	return p.takeSnapshot(ctx, saving, m, o)
}

// isStop reports whether a snapshot is the one that a stop signal would take.
func (p *Pod) isStop(o SnapshotOptions) bool { return o.Suspend && o.Name == p.Zone().Plan().SuspendTo }

// takeSnapshot runs the steps of a snapshot. The caller holds snapshotting.
func (p *Pod) takeSnapshot(
	ctx context.Context, saving *zone.Saving, m *snapshot.Manifest, o SnapshotOptions,
) (_ *snapshot.Manifest, pause time.Duration, err error) {
	draft, err := p.Zone().Snapshots().NewDraft()
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()

	o.Step("paging out memory")
	pageOutErr := saving.PageOut(ctx)
	openGate := p.takeGate(wholeGate)
	p.update(func() { p.suspending = o.Suspend })
	defer p.update(func() { p.suspending = false })
	thaw := sync.OnceValue(func() error {
		defer openGate()
		if p.Zone().Err() != nil {
			return nil
		}
		err := saving.Thaw(ctx)
		pause = time.Since(m.Created)
		return err
	})
	// Every path thaws the pod, even after a failed PageOut. thaw remembers its
	// error, so this also reports a failure of the call below.
	defer func() { err = errors.Join(err, thaw()) }()
	if err := cmp.Or(pageOutErr, context.Cause(ctx)); err != nil {
		return nil, 0, err
	}
	o.Step("saving the zone")
	if err := p.save(ctx, saving, draft, m, o); err != nil {
		return nil, 0, err
	}
	// A sandbox is its container, so nothing could start from a snapshot in which that has exited.
	if p.Zone().Plan().SuspendTo != "" && len(m.Running()) == 0 {
		return nil, 0, errNothingRuns
	}
	// lost thaws the pod, and reports whether its zone has ended although nobody has stopped it.
	lost := func() bool {
		_ = thaw() // It is reported on return.
		return p.Zone().Err() != nil && !errors.Is(p.Zone().Err(), zone.ErrStopped)
	}
	if !o.Suspend && lost() {
		return nil, 0, p.rescue(ctx, draft, m, o)
	}
	o.Step("storing the snapshot")
	if err := keep(ctx, draft, m, o); err != nil {
		if lost() {
			err = errors.Join(err, p.rescue(ctx, draft, m, o))
		}
		return nil, 0, err
	}
	p.lineage = lineageOf(m)
	if o.Suspend {
		pause = time.Since(m.Created)
		p.update(func() { p.suspended = m })
		p.Zone().Kill(fmt.Errorf("%w, suspended to %q", zone.ErrStopped, m.Name))
		<-p.Zone().Done()
	}
	return m, pause, nil
}

// rescue stores a draft that is all that is left of the pod, even if the caller has gone. It
// always returns an error, which says what has become of the snapshot.
func (p *Pod) rescue(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest, o SnapshotOptions) error {
	// A collector would remove a temporary snapshot that it found beside a live zone.
	<-p.Zone().Done()
	// The caller of a failed checkpoint deletes the archive, so the store is the only safe place.
	o.Keep = (*snapshot.Draft).Commit
	if err := keep(context.WithoutCancel(ctx), draft, m, o); err != nil {
		return err
	}
	return fmt.Errorf("the pod has ended, but the snapshot was kept as %s/%s", m.Namespace, m.Name)
}

// keep checksums the saved memory, seals the draft and passes it to o.Keep.
func keep(ctx context.Context, draft *snapshot.Draft, m *snapshot.Manifest, o SnapshotOptions) error {
	memory, err := os.Open(draft.Path(snapshot.MemoryFile))
	if err != nil {
		return err
	}
	defer memory.Close()
	m.Zone.Remainder, m.Zone.RemainderXXH64, err = snapshot.Checksum(memory)
	if err != nil {
		return err
	}
	s, err := draft.Seal(m)
	if err != nil {
		return err
	}
	defer s.Close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return o.Keep(draft, s)
}

// save freezes the pod, and fills in the draft and the manifest.
func (p *Pod) save(
	ctx context.Context, saving *zone.Saving, draft *snapshot.Draft, m *snapshot.Manifest, o SnapshotOptions,
) error {
	z := p.Zone()
	m.Ancestors = p.lineage[:min(len(p.lineage), snapshot.MaxAncestors)]
	m.Pod = snapshot.SavedPod{
		ID: z.Plan().Pod.ID, Sandbox: z.Plan().Sandbox, Restores: z.Restores(), Authority: z.Authority,
	}
	m.Pod.Config.Value = z.Config()
	m.Volumes = p.volumes.List()

	p.mu.Lock()
	m.Pod.Handles = p.handles
	records, live := p.containerRecords()
	p.mu.Unlock()
	for name, c := range live {
		record := records[name]
		var err error
		record.Config.Value, record.ImageRef, err = o.Inspect(ctx, c.ID)
		if err != nil {
			return fmt.Errorf("ask CRI about container %q: %w", name, err)
		}
		records[name] = record
	}

	m.Created = time.Now()
	request := &agent.FreezeRequest{}
	if !o.Suspend {
		request.Snapshot = o.Name
	}
	frozen, err := saving.Freeze(ctx, request)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		record := records[name]
		if record.State == snapshot.Running {
			record, err = updateAtFreeze(ctx, record, frozen[record.Handle], live[name], o.Suspend)
			if err != nil {
				return err
			}
		}
		m.Containers = append(m.Containers, record)
	}
	return saving.Save(ctx, draft, m)
}

// containerRecords returns, by name, the record of each container that a snapshot
// covers, and the containers among them that are running. The caller holds mu.
func (p *Pod) containerRecords() (records map[string]snapshot.Container, live map[string]*Container) {
	records = maps.Clone(p.unclaimed)
	live = map[string]*Container{}
	for name, c := range p.latest {
		record := c.record
		record.OOMKills = c.oomKills
		switch {
		case c.First.state.Status == Stopped:
			record = exitedRecord(record, c.First.state.ExitStatus)
		case c.First.finishedExit != nil:
			record = exitedRecord(record, 0)
		default:
			record.State = snapshot.Running
			record.Handle = c.First.handle()
			live[name] = c
		}
		records[name] = record
	}
	return records, live
}

// updateAtFreeze brings the record of a running container up to the instant of the
// freeze. c is nil for a container that a restored pod has not claimed.
func updateAtFreeze(
	ctx context.Context, record snapshot.Container, frozen *agent.FrozenContainer, c *Container, suspend bool,
) (snapshot.Container, error) {
	if frozen == nil {
		return record, fmt.Errorf("the zone has lost container %q: %w", record.Name, errdefs.ErrInternal)
	}
	// A restored pod discards the output that was pending at its snapshot. A suspended
	// pod never runs again, so this is the last chance to collect that output.
	if suspend && c != nil {
		ctx, cancel := context.WithTimeout(ctx, exitTimeout)
		defer cancel()
		if err := c.First.streams.Drain(ctx, frozen.GetExit()); err != nil {
			return record, err
		}
	}
	if frozen.GetExited() {
		return exitedRecord(record, frozen.GetExit().GetStatus()), nil
	}
	return record, nil
}

// exitedRecord returns the record of a container that has exited with a status.
func exitedRecord(c snapshot.Container, status uint32) snapshot.Container {
	state := snapshot.Failed
	if status == 0 {
		state = snapshot.Finished
	}
	return snapshot.Container{Name: c.Name, State: state, Image: c.Image, Process: c.Process}
}
