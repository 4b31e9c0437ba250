package plan

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
)

// OCILimits extracts the memory and CPU limits from a container's resources.
func OCILimits(r *specs.LinuxResources) Limits {
	var (
		memory, quota int64
		period        uint64
	)
	if r != nil && r.Memory != nil && r.Memory.Limit != nil {
		memory = *r.Memory.Limit
	}
	if r != nil && r.CPU != nil && r.CPU.Quota != nil {
		quota = *r.CPU.Quota
	}
	if r != nil && r.CPU != nil && r.CPU.Period != nil {
		period = *r.CPU.Period
	}
	return NewLimits(memory, quota, period)
}

// OnlyMounts reports whether a container asks for a mount namespace and no other. Such a container
// shares the other namespaces with its machine, which is the zone.
func OnlyMounts(linux *specs.Linux) bool {
	return slices.Equal(linux.Namespaces, []specs.LinuxNamespace{{Type: specs.MountNamespace}})
}

// FromOCI plans the zone of a container that is not in a CRI pod, as with ctr run.
func FromOCI(c config.ZoneSettings, id record.PodRef, spec *specs.Spec) (Plan, error) {
	if spec.Annotations["io.kubernetes.cri.container-type"] != "" {
		return Plan{}, Unsupported(`CRI without sandboxer = "shim" in containerd's configuration of the runtime`)
	}
	i := slices.IndexFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool {
		return ns.Type == specs.NetworkNamespace
	})
	var netns string
	if i >= 0 {
		netns = spec.Linux.Namespaces[i].Path
	} else if !OnlyMounts(spec.Linux) {
		return Plan{}, Unsupported("the host's network (a zone has its own kernel)")
	}
	id.Namespace = id.ContainerdNamespace
	id.Name = id.ID
	p, err := newPlan(c, id, OCILimits(spec.Linux.Resources), spec.Annotations)
	if p.Snapshot != "" {
		return Plan{}, Unsupported("restoring a snapshot without CRI")
	}
	if p.SuspendTo != "" {
		return Plan{}, Unsupported("suspending a container without CRI")
	}
	if p.Restricted || p.Identity {
		return Plan{}, Unsupported("having capabilities or an identity without CRI")
	}
	// The limits are set on the container's own cgroup, where an update can change them.
	p.Limits = Limits{}
	p.Domain = "edera-" + id.ContainerdNamespace + ":" + id.ID
	p.NetNS = netns
	p.Hostname = "zone"
	return p, err
}
