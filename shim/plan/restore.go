package plan

import (
	"fmt"
	"math"
	"path"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// RestoredFile names the entry of Plan.Files that changes with each restore.
const RestoredFile = "restored"

// FilePath returns the path at which containers find an entry of Plan.Files.
func FilePath(name string) string {
	if name == RestoredFile {
		return path.Join("/run/edera", name)
	}
	return path.Join("/etc", name)
}

// Origin returns how the zone starts: "boot", "fork", "resume" or "standby".
func (p *Plan) Origin() string {
	switch {
	case p.Standby:
		return "standby"
	case p.Resume:
		return "resume"
	case p.Snapshot != "":
		return "fork"
	}
	return "boot"
}

// FitTo copies from a snapshot the settings that a running kernel cannot change. It fails if the
// pod has asked for different ones.
func (p *Plan) FitTo(m *snapshot.Manifest) error {
	mismatch := func(annotation string, want, have any) error {
		return fmt.Errorf("%s%s is %v, but the snapshot has %v: %w",
			AnnotationPrefix, annotation, want, have, errdefs.ErrFailedPrecondition)
	}
	switch saved := m.Zone; {
	case p.ExactMode && p.Mode != saved.Mode:
		return mismatch("virt-backend", p.Mode, saved.Mode)
	case p.ExactKernel && p.Kernel != saved.Kernel:
		return mismatch("kernel-variant", p.Kernel, saved.Kernel)
	case p.ExactVCPUs && p.VCPUs != saved.VCPUs:
		return mismatch("cpu", p.VCPUs, saved.VCPUs)
	case p.Resume && !m.Suspended:
		return fmt.Errorf("the snapshot is not that of a suspended pod, so use %s: %w",
			RestoreFrom, errdefs.ErrFailedPrecondition)
	}
	if err := Forkable(m); err != nil && !p.Resume {
		return err
	}
	if err := p.inherit(m.Pod.Config.Value.GetAnnotations()); err != nil {
		return err
	}
	p.Mode = m.Zone.Mode
	p.Kernel = m.Zone.Kernel
	p.VCPUs = m.Zone.VCPUs
	if p.Resume {
		p.Sandbox = m.Pod.Sandbox
	}
	return m.CheckCPU()
}

// SavedResources returns the requests and limits that a container had when it was saved.
func SavedResources(c snapshot.Container) Resources {
	return Resources{
		MemoryLimit:   min(c.MemoryLimit, maxBytes),
		MemoryRequest: min(c.MemoryRequest, maxBytes),
		CPULimit:      uint64(c.CPULimit),
		CPURequest:    uint64(c.CPURequest),
	}
}

// SaveIn is the inverse of SavedResources.
func (r Resources) SaveIn(c *snapshot.Container) {
	c.MemoryLimit, c.MemoryRequest = r.MemoryLimit, r.MemoryRequest
	c.CPULimit, c.CPURequest = uint32(min(r.CPULimit, math.MaxUint32)), uint32(r.CPURequest)
}

// Forkable returns an error if a running container of the snapshot has a writable volume on the
// host. All children would write to that one volume without knowing of each other.
func Forkable(m *snapshot.Manifest) error {
	for _, c := range m.Running() {
		for _, mount := range c.Mounts {
			if mount.Kind.OnHost() && mount.Writable {
				return fmt.Errorf("container %q has the writable volume %.200q at %.200q, "+
					"which cannot be copied for a child; mount it read-only, or suspend and resume the pod: %w",
					c.Name, mount.Source, mount.Path, errdefs.ErrFailedPrecondition)
			}
		}
	}
	return nil
}
