package snapshot

import (
	"fmt"
	"slices"
)

// MaxVolumes bounds the volumes that a pod has had. Their numbers start at 1.
const MaxVolumes = 1024

// VolumeKind says where a volume's data is.
type VolumeKind string

// The kinds of volume. A snapshot has the data of the first two.
const (
	// EmptyDir lives in the zone.
	EmptyDir VolumeKind = "emptyDir"
	// Copy is a copy of files of the host, such as a ConfigMap's.
	Copy VolumeKind = "copy"
	// Share is a directory or file of the host.
	Share VolumeKind = "share"
	// Block is a block device of the host.
	Block VolumeKind = "block"
)

// OnHost reports whether the volume's data stays outside the zone.
func (k VolumeKind) OnHost() bool { return k == Share || k == Block }

// Volume is a volume that the zone has been given.
type Volume struct {
	Kind VolumeKind `json:"kind"`
	// Name is the name of an EmptyDir in its pod.
	Name string `json:"name,omitempty"`
	// ReadOnly is set for a Block that the zone cannot write.
	ReadOnly bool `json:"readOnly,omitempty"`
}

// VolumeDisk is the number of the disk of a Block.
func VolumeDisk(volume uint32) uint32 { return FirstImageDisk + MaxImages + volume }

// Mount is a container's use of a volume.
type Mount struct {
	// Path is the mount point in the container.
	Path string `json:"path"`
	// Source was the path on the host. It is used only in messages.
	Source   string     `json:"source"`
	Kind     VolumeKind `json:"kind"`
	Volume   uint32     `json:"volume"`
	SubPath  string     `json:"subPath,omitempty"`
	Writable bool       `json:"writable,omitempty"`
}

// HostMountAt reports whether the container has a Share or Block at a path.
func (c Container) HostMountAt(path string) bool {
	return slices.ContainsFunc(c.Mounts, func(m Mount) bool { return m.Path == path && m.Kind.OnHost() })
}

func (m *Manifest) checkVolumes() error {
	if len(m.Volumes) > MaxVolumes {
		return fmt.Errorf("it has more than %d volumes", MaxVolumes)
	}
	for i, v := range m.Volumes {
		if v.Kind != EmptyDir && v.Kind != Copy && !v.Kind.OnHost() {
			return fmt.Errorf("volume %d is of the unknown kind %.40q", i+1, v.Kind)
		}
	}
	for _, c := range m.Containers {
		for _, mount := range c.Mounts {
			if mount.Volume == 0 || int(mount.Volume) > len(m.Volumes) || m.Volumes[mount.Volume-1].Kind != mount.Kind {
				return fmt.Errorf("a mount of container %.100q is malformed", c.Name)
			}
		}
	}
	return nil
}
