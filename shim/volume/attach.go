package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/ocispec"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// An Attachment is one container's use of its volumes. The zero value has no volumes.
type Attachment struct {
	// Mounts is what a snapshot records.
	Mounts []snapshot.Mount
	// SubPaths are for the zone to mount when it creates the container.
	SubPaths []*agent.SubPath
	// EmptyDirs has the kubelet's directory for each emptyDir on the pod's disk, by the volume's number.
	EmptyDirs map[uint32]string

	message  string
	releases []func()
}

// Release ends the container's access to the host's files. It is safe to call more than once.
func (a *Attachment) Release() {
	for _, release := range a.releases {
		release()
	}
}

// WantsMessage reports whether the container has a termination log.
func (a *Attachment) WantsMessage() bool { return a.message != "" }

// LeaveMessage puts a termination message where the kubelet looks for it.
func (a *Attachment) LeaveMessage(text []byte) error {
	if a.message == "" || len(text) == 0 {
		return nil
	}
	f, err := os.OpenFile(a.message, os.O_WRONLY|os.O_TRUNC|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(text[:min(len(text), agent.MaxMessage)])
	return errors.Join(err, f.Close())
}

// Attach gives the zone the volumes that a new container needs, and points the mounts in spec at
// them. The caller must release a, even after a failure.
func (s *Set) Attach(ctx context.Context, a *Attachment, n Needs, handle uint32, spec *specs.Spec) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.message = n.message.Source
	// sources maps a destination in the container to its source in the zone.
	sources := map[string]string{
		n.hosts.Path:   path.Join(agent.PodFilesDir, "hosts"),
		n.message.Path: agent.MessageFile(handle),
	}
	for _, m := range n.mounts {
		v, err := s.find(ctx, m)
		if err != nil {
			return m.failed(err)
		}
		if err := s.connect(ctx, v, m, a); err != nil {
			return err
		}
		switch dir := agent.VolumeDir(v.number); {
		case m.Kind == snapshot.Block:
			disk := &agent.Ref{Handle: snapshot.VolumeDisk(v.number)}
			device, err := channel.Call(ctx, s.zone.Agent, agent.AgentService.FindDisk, disk)
			if err != nil {
				return fmt.Errorf("the block device at %s: %w", m.Path, err)
			}
			renumber(spec.Linux, m.Path, device)
		case m.Kind == snapshot.Share:
			sources[m.Path] = agent.Share(v.number)
		case m.Kind == snapshot.Copy && !m.live:
			sources[m.Path] = path.Join(dir, copyName)
		case m.SubPath != "":
			sources[m.Path] = fmt.Sprintf("%s.%d.%d", dir, handle, len(a.SubPaths))
			subPath := &agent.SubPath{Volume: v.number, Path: []byte(m.SubPath), Target: sources[m.Path]}
			a.SubPaths = append(a.SubPaths, subPath)
		default:
			sources[m.Path] = dir
		}
	}
	for i, m := range spec.Mounts {
		if source, ok := sources[path.Clean(m.Destination)]; ok && ocispec.IsBind(m) {
			spec.Mounts[i].Source = source
		}
	}
	return s.connectHosts(ctx, n)
}

// renumber gives a device, and its cgroup rule, the major and minor numbers that it has in the
// zone.
func renumber(linux *specs.Linux, path string, to *agent.Device) {
	d := &linux.Devices[slices.IndexFunc(linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == path })]
	major, minor := int64(to.GetMajor()), int64(to.GetMinor())
	if r := linux.Resources; r != nil {
		i := slices.IndexFunc(r.Devices, func(rule specs.LinuxDeviceCgroup) bool { return isAbout(rule, *d) })
		if i >= 0 {
			r.Devices[i].Major, r.Devices[i].Minor = &major, &minor
		}
	}
	d.Major, d.Minor = major, minor
}

// Reattach connects the new pod's volumes to the mounts that a restored container already has. The
// caller must release a, even after a failure.
func (s *Set) Reattach(ctx context.Context, a *Attachment, n Needs, saved []snapshot.Mount) error {
	pairs, err := match(n.mounts, saved)
	if err != nil {
		return mismatch(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a.message = n.message.Source
	for _, old := range saved {
		m, ok := pairs[old.Path]
		v := s.volumes[old.Volume-1]
		switch {
		case !ok:
			a.Mounts = append(a.Mounts, old)
		case v.key != "" && v.key != m.key:
			return mismatch(fmt.Errorf("its volume at %s is not the one that it had in the snapshot", m.Path))
		default:
			if err := s.connect(ctx, v, m, a); err != nil {
				return err
			}
		}
	}
	return s.connectHosts(ctx, n)
}

// Match returns how a container's mounts differ from those of a saved one, or nil if Reattach could connect them.
func (n Needs) Match(saved []snapshot.Mount) error {
	_, err := match(n.mounts, saved)
	return err
}

// match pairs the new mounts with the saved ones by path. A running container cannot be given
// different mounts, but the new pod may omit a volume whose contents are in the snapshot.
func match(mounts []mount, saved []snapshot.Mount) (map[string]mount, error) {
	pairs := map[string]mount{}
	for _, m := range mounts {
		i := slices.IndexFunc(saved, func(old snapshot.Mount) bool { return old.Path == m.Path })
		if i < 0 {
			return nil, fmt.Errorf("it had no volume at %s", m.Path)
		}
		if old := saved[i]; old.Kind != m.Kind || old.SubPath != m.SubPath || old.Writable != m.Writable {
			return nil, fmt.Errorf("its volume at %s is %s, and was %s", m.Path, summary(m.Mount), summary(old))
		}
		pairs[m.Path] = m
	}
	for _, old := range saved {
		if _, ok := pairs[old.Path]; !ok && old.Kind.OnHost() {
			return nil, fmt.Errorf("it lacks the volume at %.200q, which was %.200q", old.Path, old.Source)
		}
	}
	return pairs, nil
}

func summary(m snapshot.Mount) string {
	text := "a read-only " + string(m.Kind)
	if m.Writable {
		text = "a writable " + string(m.Kind)
	}
	if m.SubPath != "" {
		text += fmt.Sprintf(" with the subPath %.200q", m.SubPath)
	}
	return text
}

func mismatch(difference error) error {
	return fmt.Errorf("the container does not match its snapshot: %w: %w", difference, errdefs.ErrFailedPrecondition)
}
