// Package rootfs is the contract between the snapshotter and those who get its
// mounts by way of containerd: the differ and the shim.
package rootfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/mount"
)

// Mount types. No kernel knows WritableType: it stands for the pod's disk, so
// that whoever mounts an active snapshot in dom0 gets an error, rather than a
// place to write that no container would see.
const (
	WritableType = "edera"
	LayerType    = "erofs"
)

// Active is an active snapshot.
type Active struct {
	// Dir is the snapshot's own directory.
	Dir string
	// Layers has the EROFS files below it, topmost first.
	Layers []string
}

// Mounts has the shape of containerd's own EROFS snapshotter, which containerd
// can read in user space when it looks up a container's users and groups.
func (a Active) Mounts() []mount.Mount {
	mounts := append([]mount.Mount{{Type: WritableType, Source: a.Dir}}, layerMounts(a.Layers)...)
	options := []string{"upperdir={{ mount 0 }}/upper", "workdir={{ mount 0 }}/work"}
	if len(a.Layers) > 0 {
		options = append(options, fmt.Sprintf("lowerdir={{ overlay 1 %d }}", len(a.Layers)))
	}
	return append(mounts, overlay(options...))
}

// Parse is the inverse of Mounts. ok is false for the mounts of anything else.
func Parse(mounts []mount.Mount) (a Active, ok bool) {
	if len(mounts) < 2 || mounts[0].Type != WritableType {
		return Active{}, false
	}
	a.Dir = mounts[0].Source
	for _, m := range mounts[1 : len(mounts)-1] {
		a.Layers = append(a.Layers, m.Source)
	}
	return a, true
}

// ForeignLayers returns the layers of a snapshot of containerd's own EROFS
// snapshotter with a disk for its changes. The pod's disk takes that one's place.
func ForeignLayers(mounts []mount.Mount) (layers []string, ok bool) {
	if len(mounts) < 3 || mounts[0].Type != "ext4" || mounts[len(mounts)-1].Type != "format/mkdir/overlay" {
		return nil, false
	}
	for _, m := range mounts[1 : len(mounts)-1] {
		if m.Type != LayerType || slices.ContainsFunc(m.Options, func(o string) bool { return o != "ro" && o != "loop" }) {
			return nil, false
		}
		layers = append(layers, m.Source)
	}
	return layers, true
}

// View returns read-only mounts of layers, which dom0 can use. No zone has
// written them. emptyDir stands in where there are none.
func View(layers []string, emptyDir string) []mount.Mount {
	switch len(layers) {
	case 0:
		return []mount.Mount{{Type: "bind", Source: emptyDir, Options: []string{"ro", "rbind"}}}
	case 1:
		return layerMounts(layers)
	}
	return append(layerMounts(layers), overlay(fmt.Sprintf("lowerdir={{ overlay 0 %d }}", len(layers)-1)))
}

// Volume is View for CRI, which mounts only what containerd's mount manager has
// left over. Of a single layer that would be nothing, and the volume empty.
func Volume(layers []string, emptyDir string) []mount.Mount {
	mounts := View(layers, emptyDir)
	if len(layers) == 1 {
		return append(mounts, mount.Mount{Type: "format/bind", Source: "{{ mount 0 }}", Options: []string{"ro", "rbind"}})
	}
	return mounts
}

func layerMounts(layers []string) (mounts []mount.Mount) {
	for _, layer := range layers {
		mounts = append(mounts, mount.Mount{Type: LayerType, Source: layer, Options: []string{"ro", "loop"}})
	}
	return mounts
}

func overlay(options ...string) mount.Mount {
	return mount.Mount{Type: "format/overlay", Source: "overlay", Options: options}
}

// LayerFile is where the snapshot in dir has its layer, once one was applied.
func LayerFile(dir string) string { return filepath.Join(dir, "layer.erofs") }

func inZoneFile(dir string) string { return filepath.Join(dir, "in-zone") }

// MarkInZone records that a container's changes to the snapshot go to a pod's disk.
func (a Active) MarkInZone() error { return os.WriteFile(inZoneFile(a.Dir), nil, 0o600) }

// InZone reports whether the snapshot in dir was marked, and so lacks its contents.
func InZone(dir string) bool {
	_, err := os.Stat(inZoneFile(dir))
	return err == nil
}
