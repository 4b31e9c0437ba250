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

// IsBind reports whether a mount's source is a path.
func IsBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// rewriteMounts leaves the container's bind mounts to package volume.
func rewriteMounts(spec *specs.Spec, z Placement) error {
	own := map[string]bool{}
	for _, m := range spec.Mounts {
		switch {
		case len(m.UIDMappings)+len(m.GIDMappings) > 0:
			return plan.Unsupported("the ID-mapped mount at %s", m.Destination)
		case !IsBind(m) && !slices.Contains(strings.Fields("proc sysfs tmpfs devpts mqueue cgroup cgroup2"), m.Type):
			return plan.Unsupported("a mount of type %q (%s at %s)", m.Type, m.Source, m.Destination)
		}
		// containerd gives each container a /dev/shm of its own.
		own[path.Clean(m.Destination)] = IsBind(m) || m.Destination != shm
	}
	if !z.Sandboxed {
		return nil
	}
	if !own[shm] {
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == shm })
		// Before any volume below it.
		i := slices.IndexFunc(spec.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(m.Destination, shm+"/") })
		if i < 0 {
			i = len(spec.Mounts)
		}
		spec.Mounts = slices.Insert(spec.Mounts, i, bind(agent.PodShmDir, shm, false))
	}
	if z.Identity && own[plan.WorkloadAPIDir] {
		return plan.Unsupported("a volume at %s in a pod with an identity", plan.WorkloadAPIDir)
	} else if z.Identity {
		spec.Mounts = append(spec.Mounts, bind(agent.WorkloadAPIDir, plan.WorkloadAPIDir, true))
	}
	// containerd leaves the pod's files to a sandbox shim.
	for _, name := range slices.Sorted(maps.Keys(z.Files)) {
		destination := plan.FilePath(name)
		// The mount point of our own file must not be made on the host.
		onHost := slices.ContainsFunc(z.HostDirs, func(dir string) bool {
			return strings.HasPrefix(destination, dir+"/") || strings.HasPrefix("/var"+destination, dir+"/") && dir != "/var"
		})
		if !own[destination] && (name != plan.RestoredFile || !onHost) {
			spec.Mounts = append(spec.Mounts, bind(path.Join(agent.PodFilesDir, name), destination, spec.Root.Readonly))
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
