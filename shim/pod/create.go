package pod

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	eventsapi "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/ocispec"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/stdio"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Request describes a container as containerd asks for it.
type Request struct {
	ID, Bundle string
	// Spec is modified by Create, so the caller must not use it afterwards.
	Spec   *specs.Spec
	Rootfs []mount.Mount
	Stdio  stdio.Config
}

// Create makes a container whose first process waits for Start. After a
// failure nothing of it is left.
func (p *Pod) Create(ctx context.Context, r Request) (_ *Container, err error) {
	var rollback undo.Stack
	defer rollback.RunIf(&err)
	handle, err := p.reserve(r.ID)
	if err != nil {
		return nil, err
	}
	rollback.Push(func() error {
		p.forget(r.ID, place{p.Zone(), handle})
		return nil
	})

	p.Zone().GiveWay(ctx)
	root := r.rootPath() // This comes first, because newContainer rewrites the path in the spec.
	needs, err := volume.Describe(r.Spec, r.Bundle, p.Zone().Plan().Config.GetMetadata().GetUid())
	if err != nil {
		return nil, err
	}
	c, err := p.newContainer(ctx, r, handle, needs)
	if err != nil {
		return nil, err
	}
	rollback.Push(c.First.streams.Close)
	rollback.Push(func() error {
		c.volumes.Release()
		return nil
	})

	saved, restored, err := p.claim(c.record, r)
	if err != nil {
		return nil, err
	}
	if restored {
		rollback.Push(func() error {
			p.unclaim(saved)
			return nil
		})
		if err := c.adopt(ctx, saved); err != nil {
			return nil, err
		}
	} else {
		if err := c.create(ctx, r, root); err != nil {
			return nil, err
		}
		rollback.Push(func() error { return c.First.deleteInZone(ctx) })
	}
	if err := p.mountGauges(c); err != nil {
		return nil, err
	}
	// A restored container already trusts the authority, if its snapshot had one.
	if !restored || (saved.State == snapshot.Running && p.Zone().Origin.Pod.Authority == nil) {
		if err := p.Zone().Trust(ctx, c.First.handle(), r.Spec.Process.Env); err != nil {
			return nil, err
		}
	}
	p.register(c, r, restored)
	return c, nil
}

// rootPath returns the absolute path of the container's root filesystem in dom0.
func (r Request) rootPath() string {
	if filepath.IsAbs(r.Spec.Root.Path) {
		return r.Spec.Root.Path
	}
	return filepath.Join(r.Bundle, r.Spec.Root.Path)
}

// newContainer rewrites r.Spec for the zone and returns a container that exists
// only in the shim so far. The caller must close the streams of its first process.
func (p *Pod) newContainer(ctx context.Context, r Request, handle uint32, needs volume.Needs) (*Container, error) {
	name := r.Spec.Annotations[nameAnnotation]
	resources := p.Zone().Plan().ContainerResources(r.Spec)
	err := ocispec.Rewrite(r.Spec, ocispec.Placement{
		Handle:    handle,
		InCRIPod:  p.InCRIPod,
		Identity:  p.Zone().Plan().Identity,
		Files:     p.Zone().Plan().Files,
		HostDirs:  needs.HostDirs(),
		Namespace: p.namespace,
	})
	if err != nil {
		return nil, err
	}
	r.Spec.Process.Terminal = r.Stdio.Terminal
	c := &Container{
		pod: p, ID: r.ID, Bundle: r.Bundle, needs: needs,
		record: describe(name, r.Spec), resources: overlaid(r.Spec.Linux.Resources), execs: map[string]*Process{},
	}
	resources.SaveIn(&c.record)
	if active, ok := rootfs.Parse(r.Rootfs); ok {
		c.root = active
		if err := active.MarkInZone(); err != nil {
			return nil, err
		}
	}
	streams, err := stdio.Open(ctx, r.Stdio)
	if err != nil {
		return nil, err
	}
	c.First = c.newProcess("", handle, streams)
	return c, nil
}

// register announces a new container to containerd, starts to monitor it, and lets
// other calls find it.
func (p *Pod) register(c *Container, r Request, restored bool) {
	c.First.state.Pid = hostPid(c.record.Pid)
	c.record.Mounts = c.volumes.Mounts
	p.publish(runtime.TaskCreateEventTopic, &eventsapi.TaskCreate{
		ContainerID: r.ID, Bundle: r.Bundle, Rootfs: mount.ToProto(r.Rootfs), Pid: c.First.state.Pid,
		IO: &eventsapi.TaskIO{
			Stdin: r.Stdio.Stdin, Stdout: r.Stdio.Stdout, Stderr: r.Stdio.Stderr, Terminal: r.Stdio.Terminal,
		},
	})
	c.First.monitor()
	p.update(func() {
		p.containers[r.ID] = c
		if restored {
			p.latest[c.record.Name] = c
		}
	})
}

// create makes the container in the zone. root is its root filesystem in dom0.
func (c *Container) create(ctx context.Context, r Request, root string) error {
	z, handle := c.pod.Zone(), c.First.handle()
	if err := c.pod.volumes.Attach(ctx, &c.volumes, c.needs, handle, r.Spec); err != nil {
		return err
	}
	r.Spec.Process.Env = z.Plan().Environment(r.Spec.Process.Env)
	spec, err := json.Marshal(r.Spec)
	if err != nil {
		return err
	}
	if err := z.SetContainerResources(ctx, handle, plan.SavedResources(c.record)); err != nil {
		return err
	}
	defer z.Hurry()()
	image, err := c.pod.image(ctx, r.Rootfs, root)
	if err != nil {
		return err
	}
	started, err := channel.Call(ctx, z.Agent, agent.AgentService.Create, &agent.CreateRequest{
		Handle:     handle,
		Image:      image.Number,
		Spec:       spec,
		SharedPids: ocispec.SharesPIDs(r.Spec),
		Stdio:      c.First.streams.Wanted(),
		SubPaths:   c.volumes.SubPaths,
		Message:    c.volumes.WantsMessage(),
		Workspace:  ocispec.IsWorkspace(r.Spec),
	})
	c.record.Image = image.Image
	c.record.Pid = started.GetPid()
	return err
}

// reserve claims an id and returns a handle for it.
func (p *Pod) reserve(id string) (uint32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, taken := p.containers[id]; taken {
		return 0, fmt.Errorf("container %s: %w", id, errdefs.ErrAlreadyExists)
	}
	if p.Zone().Plan().Standby && len(p.containers) > 0 {
		return 0, plan.Unsupported("a second container in a standby pod")
	}
	p.containers[id] = nil
	p.handles++
	return p.handles, nil
}

// forget frees a container's id and drops its resources.
func (p *Pod) forget(id string, at place) {
	at.zone.DropContainer(at.handle)
	p.update(func() { delete(p.containers, id) })
}

// image gives the zone a container's root filesystem.
func (p *Pod) image(ctx context.Context, mounts []mount.Mount, root string) (snapshot.Disk, error) {
	if active, ok := rootfs.Parse(mounts); ok {
		id, err := active.ImageID()
		if err != nil {
			return snapshot.Disk{}, err
		}
		return p.Zone().Image(ctx, id, active.Layers)
	}
	// The contents of another snapshotter's filesystem are unknown. It gets a random
	// id, so that no other container reuses it.
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(rand.Text())))
	if layers, ok := rootfs.ForeignLayers(mounts); ok {
		return p.Zone().Image(ctx, id, layers)
	}
	// Anything else, including a plain directory, is copied into a layer.
	packed := filepath.Join(p.Zone().DiskDir(), id)
	defer os.Remove(packed)
	err := mount.All(mounts, root)
	if err == nil {
		err = p.Zone().Pack(ctx, packed, root)
	}
	// Even a failed attempt may have left mounts.
	unmountErr := mount.UnmountMounts(mounts, root, 0)
	if err := errors.Join(err, unmountErr); err != nil {
		return snapshot.Disk{}, fmt.Errorf("copy a root filesystem that is not the edera snapshotter's: %w", err)
	}
	return p.Zone().Image(ctx, id, []string{packed})
}
