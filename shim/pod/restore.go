package pod

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/shim/plan"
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
	if p.Zone().Origin == nil {
		return saved, false, nil
	}
	if active, ours := rootfs.Parse(r.Rootfs); ours {
		id, err := active.ImageID()
		if err != nil {
			return saved, false, err
		}
		disk, _ := p.Zone().FindImage(id)
		want.Image = disk.Image
	}
	name := p.Zone().Plan().Snapshot

	p.mu.Lock()
	defer p.mu.Unlock()
	saved, ok = p.unclaimed[want.Name]
	if !ok {
		// New containers may join once all saved ones are restored. Before that, a new
		// name is probably a mistake, which a silent cold start would hide.
		waiting := p.awaitingRestore()
		if _, known := p.latest[want.Name]; !known && len(waiting) > 0 {
			err = mismatch(want.Name, name, fmt.Errorf("it has none of that name, and %q are yet to be restored", waiting))
		}
		return saved, false, err
	}
	if err := checkSame(want, saved); err != nil {
		return saved, false, mismatch(want.Name, name, err)
	}
	delete(p.unclaimed, want.Name)
	return saved, saved.State != snapshot.Failed, nil
}

// checkSame fails if a container differs from a saved one in what a restore cannot change.
func checkSame(want, saved snapshot.Container) error {
	switch {
	case want.Image != saved.Image:
		return errors.New("its image is different")
	case !slices.Equal(want.Process.Args, saved.Process.Args):
		return fmt.Errorf("its command is %.500q, not %.500q", want.Process.Args, saved.Process.Args)
	case want.Process.Terminal != saved.Process.Terminal:
		return errors.New("only one of the two has a terminal")
	}
	return nil
}

func mismatch(container, snapshot string, difference error) error {
	return fmt.Errorf("container %q does not match snapshot %q: %w: %w",
		container, snapshot, difference, errdefs.ErrFailedPrecondition)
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
func (c *Container) adopt(ctx context.Context, saved snapshot.Container) error {
	c.record.Image = saved.Image
	if saved.State == snapshot.Finished {
		c.First.finishedExit = make(chan uint32, 1)
		return nil
	}
	if err := c.pod.volumes.Reattach(ctx, &c.volumes, c.needs, saved.Mounts); err != nil {
		return err
	}
	c.restored = true
	c.oomKills = saved.OOMKills
	c.First.at.Store(&place{c.pod.Zone(), saved.Handle})
	c.record.Pid = saved.Pid
	c.record.Process = saved.Process
	if wanted := plan.SavedResources(c.record); wanted != plan.SavedResources(saved) {
		if err := c.pod.Zone().SetContainerResources(ctx, saved.Handle, wanted); err != nil {
			return err
		}
	}
	if c.resources == nil || c.record.Resources == saved.Resources {
		return nil
	}
	return c.Update(ctx, overlaid(c.resources))
}
