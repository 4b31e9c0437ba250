package plan

import (
	"fmt"
	"path"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// RestoredFile is the one of Zone.Files that changes with each restore.
const RestoredFile = "restored"

// FilePath is where containers find one of Zone.Files.
func FilePath(name string) string {
	if name == RestoredFile {
		return path.Join("/run/edera", name)
	}
	return path.Join("/etc", name)
}

// Origin says how the zone comes to be: by a boot, a fork or a resume.
func (z *Plan) Origin() string {
	switch {
	case z.Resume:
		return "resume"
	case z.Snapshot != "":
		return "fork"
	}
	return "boot"
}

// FitTo takes from the zone's snapshot what a running kernel cannot change. It
// fails if the pod has asked for something else.
func (z *Plan) FitTo(m *snapshot.Manifest) error {
	mismatch := func(annotation string, want, have any) error {
		return fmt.Errorf("%s%s is %v, but the snapshot has %v: %w", AnnotationPrefix, annotation, want, have, errdefs.ErrFailedPrecondition)
	}
	switch saved := m.Zone; {
	case z.ExactMode && z.Mode != saved.Mode:
		return mismatch("virt-backend", z.Mode, saved.Mode)
	case z.ExactKernel && z.Kernel != saved.Kernel:
		return mismatch("kernel-variant", z.Kernel, saved.Kernel)
	case z.ExactVCPUs && z.VCPUs != saved.VCPUs:
		return mismatch("cpu", z.VCPUs, saved.VCPUs)
	case z.Resume && !m.Suspended:
		return fmt.Errorf("it is not that of a suspend, so use %s: %w", RestoreFrom, errdefs.ErrFailedPrecondition)
	}
	if err := Forkable(m); err != nil && !z.Resume {
		return err
	}
	if err := z.inherit(m.Pod.Config.Value.GetAnnotations()); err != nil {
		return err
	}
	z.Mode, z.Kernel, z.VCPUs, z.ExactVCPUs = m.Zone.Mode, m.Zone.Kernel, m.Zone.VCPUs, true
	if z.Resume {
		z.Sandbox = m.Pod.Sandbox
	}
	return m.CheckCPU()
}

// Forkable fails for a snapshot whose children would all write to one volume,
// each as if it were alone.
func Forkable(m *snapshot.Manifest) error {
	for _, c := range m.Running() {
		for _, mount := range c.Mounts {
			if mount.Kind.OnHost() && mount.Writable {
				return fmt.Errorf("container %q has the writable volume %.200q at %.200q, of which a child can have no copy; "+
					"mount it read-only, or suspend and resume the pod: %w", c.Name, mount.Source, mount.Path, errdefs.ErrFailedPrecondition)
			}
		}
	}
	return nil
}
