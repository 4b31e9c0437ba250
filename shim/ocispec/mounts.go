package ocispec

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/plan"
)

const shm = "/dev/shm"

// virtualFilesystems lists the mount types that the zone's kernel can provide by itself.
var virtualFilesystems = []string{"proc", "sysfs", "tmpfs", "devpts", "mqueue", "cgroup", "cgroup2"}

// IsBind reports whether a mount's source is a path.
func IsBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// rewriteMounts refuses unsupported mounts and adds the mounts that a pod's containers share.
// Package volume handles the container's own bind mounts.
func rewriteMounts(spec *specs.Spec, place Placement) error {
	// own marks the destinations at which the container keeps a mount of its own.
	own := map[string]bool{}
	for _, m := range spec.Mounts {
		switch {
		case len(m.UIDMappings)+len(m.GIDMappings) > 0:
			return plan.Unsupported("the ID-mapped mount at %s", m.Destination)
		case !IsBind(m) && !slices.Contains(virtualFilesystems, m.Type):
			return plan.Unsupported("a mount of type %q (%s at %s)", m.Type, m.Source, m.Destination)
		}
		// containerd gives each container a separate /dev/shm, which the pod's shared one replaces.
		own[path.Clean(m.Destination)] = IsBind(m) || m.Destination != shm
	}
	if !place.InCRIPod {
		return nil
	}
	if !own[shm] {
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == shm })
		// The pod's /dev/shm must be mounted before any volume below it.
		i := slices.IndexFunc(spec.Mounts, func(m specs.Mount) bool {
			return strings.HasPrefix(m.Destination, shm+"/")
		})
		if i < 0 {
			i = len(spec.Mounts)
		}
		spec.Mounts = slices.Insert(spec.Mounts, i, bind(agent.PodShmDir, shm, false))
	}
	if place.Identity {
		if own[plan.WorkloadAPIDir] {
			return plan.Unsupported("a volume at %s in a pod with an identity", plan.WorkloadAPIDir)
		}
		spec.Mounts = append(spec.Mounts, bind(agent.WorkloadAPIDir, plan.WorkloadAPIDir, true))
	}
	// containerd does not mount the pod's files when the shim implements its Sandbox API.
	for _, name := range slices.Sorted(maps.Keys(place.Files)) {
		destination := plan.FilePath(name)
		// The mount point of plan.RestoredFile must not be created in a directory of the host.
		onHost := slices.ContainsFunc(place.HostDirs, func(dir string) bool {
			return strings.HasPrefix(destination, dir+"/") ||
				strings.HasPrefix("/var"+destination, dir+"/") && dir != "/var"
		})
		if !own[destination] && (name != plan.RestoredFile || !onHost) {
			source := path.Join(agent.PodFilesDir, name)
			spec.Mounts = append(spec.Mounts, bind(source, destination, spec.Root.Readonly))
		}
	}
	return nil
}

func bind(source, destination string, readOnly bool) specs.Mount {
	m := specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"rbind", "rprivate"}}
	if readOnly {
		m.Options = append(m.Options, "ro")
	}
	return m
}
