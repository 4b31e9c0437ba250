package pod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/volume"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// nameAnnotation has a container's name within its CRI pod.
const nameAnnotation = "io.kubernetes.cri.container-name"

// describe returns the part of a container's snapshot record that follows from its spec.
func describe(name string, spec *specs.Spec) snapshot.Container {
	p := spec.Process
	return snapshot.Container{
		Name:      name,
		Resources: digestOf(spec.Linux.Resources),
		Process: snapshot.Process{
			Args: p.Args, Env: p.Env, Cwd: p.Cwd, Terminal: p.Terminal,
			UID: p.User.UID, GID: p.User.GID, Groups: p.User.AdditionalGids,
		},
	}
}

func digestOf(r *specs.LinuxResources) string {
	text, _ := json.Marshal(r)
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// claim takes the saved container that has the name of a new one, and fails if the
// two do not match. ok is false if the new container must start from scratch.
func (p *Pod) claim(want snapshot.Container, r Request) (saved snapshot.Container, ok bool, err error) {
	if p.Zone.Origin == nil {
		return saved, false, nil
	}
	var image string
	if active, ours := rootfs.Parse(r.Rootfs); ours {
		id, err := active.ImageID()
		if err != nil {
			return saved, false, err
		}
		disk, _ := p.Zone.FindImage(id)
		image = disk.Image
	}
	mismatch := func(format string, args ...any) error {
		return fmt.Errorf("container %q does not match snapshot %q: %s: %w",
			want.Name, p.Zone.Plan.Snapshot, fmt.Sprintf(format, args...), errdefs.ErrFailedPrecondition)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	saved, ok = p.unclaimed[want.Name]
	switch {
	case !ok:
		// New containers may join once all saved ones are restored. Before that, a new
		// name is probably a mistake, which a silent cold start would hide.
		waiting := p.awaitingRestore()
		if _, known := p.latest[want.Name]; !known && len(waiting) > 0 {
			return saved, false, mismatch("it has none of that name, and %q are yet to be restored", waiting)
		}
		return saved, false, nil
	case image != saved.Image:
		return saved, false, mismatch("its image is different")
	case !slices.Equal(want.Process.Args, saved.Process.Args):
		return saved, false, mismatch("its command is %.500q, not %.500q", want.Process.Args, saved.Process.Args)
	case want.Process.Terminal != saved.Process.Terminal:
		return saved, false, mismatch("only one of the two has a terminal")
	}
	delete(p.unclaimed, want.Name)
	return saved, saved.State != snapshot.Failed, nil
}

// awaitingRestore returns the sorted names of the unclaimed containers that were
// running at the snapshot. The caller holds mu.
func (p *Pod) awaitingRestore() []string {
	names := slices.Sorted(maps.Keys(p.unclaimed))
	return slices.DeleteFunc(names, func(name string) bool { return p.unclaimed[name].State != snapshot.Running })
}

// unclaim undoes claim.
func (p *Pod) unclaim(saved snapshot.Container) { p.update(func() { p.unclaimed[saved.Name] = saved }) }

// adopt binds c to a saved container, which stays paused until its Start.
func (c *Container) adopt(
	ctx context.Context, saved snapshot.Container, needs volume.Needs, resources *specs.LinuxResources,
) error {
	c.record.Image = saved.Image
	if saved.State == snapshot.Finished {
		c.First.finishedExit = make(chan uint32, 1)
		return nil
	}
	if err := c.pod.volumes.Reattach(ctx, &c.volumes, needs, saved.Mounts); err != nil {
		return err
	}
	c.restored = true
	c.oomKills = saved.OOMKills
	c.First.handle = saved.Handle
	c.record.Pid = saved.Pid
	c.record.Process = saved.Process
	if wanted := plan.SavedResources(c.record); wanted != plan.SavedResources(saved) {
		if err := c.pod.Zone.SetContainerResources(ctx, saved.Handle, wanted); err != nil {
			return err
		}
	}
	if resources == nil || c.record.Resources == saved.Resources {
		return nil
	}
	changeable := *resources
	changeable.Devices = nil
	return c.Update(ctx, &changeable)
}
