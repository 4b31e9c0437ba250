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

// Mount types. WritableType stands for the pod's disk, and no kernel knows it. So
// mounting an active containerd snapshot in dom0 fails, instead of giving a place
// to write that no container would see.
const (
	WritableType = "edera"
	LayerType    = "erofs"
)

// Active is an active containerd snapshot: a container's root filesystem.
type Active struct {
	// Dir is its own directory.
	Dir string
	// Layers has the EROFS files below it, topmost first.
	Layers []string
}

// Mounts returns mounts like those of containerd's own EROFS snapshotter, which
// containerd can read in user space when it looks up a container's users and groups.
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

// ForeignLayers returns the layers in the mounts of containerd's own EROFS snapshotter,
// if those mounts have a disk for the container's changes. The pod's disk replaces that disk.
func ForeignLayers(mounts []mount.Mount) (layers []string, ok bool) {
	if len(mounts) < 3 || mounts[0].Type != "ext4" || mounts[len(mounts)-1].Type != "format/mkdir/overlay" {
		return nil, false
	}
	for _, m := range mounts[1 : len(mounts)-1] {
		unknownOption := slices.ContainsFunc(m.Options, func(o string) bool { return o != "ro" && o != "loop" })
		if m.Type != LayerType || unknownOption {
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

// Volume is View for CRI's image volumes. CRI mounts only what containerd's mount
// manager leaves over. For a single layer that would be nothing, so a bind mount is added.
func Volume(layers []string, emptyDir string) []mount.Mount {
	mounts := View(layers, emptyDir)
	if len(layers) == 1 {
		bind := mount.Mount{Type: "format/bind", Source: "{{ mount 0 }}", Options: []string{"ro", "rbind"}}
		return append(mounts, bind)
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

// LayerFile returns the EROFS file of the containerd snapshot in dir. It exists once a layer is applied.
func LayerFile(dir string) string { return filepath.Join(dir, "layer.erofs") }

func inZoneFile(dir string) string { return filepath.Join(dir, "in-zone") }

// MarkInZone records that a container's changes to this root filesystem go to a pod's disk.
func (a Active) MarkInZone() error { return os.WriteFile(inZoneFile(a.Dir), nil, 0o600) }

// InZone reports whether MarkInZone was called for dir, which then lacks the container's changes.
func InZone(dir string) bool {
	_, err := os.Stat(inZoneFile(dir))
	return err == nil
}
