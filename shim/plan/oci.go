package plan

import (
	"cmp"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
)

// OCIResources extracts the requests and limits from a container's resources. What they do not
// mention stays as it is in before.
func OCIResources(before Resources, r *specs.LinuxResources) Resources {
	if r == nil {
		return before
	}
	after := before
	memory, cpu := cmp.Or(r.Memory, &specs.LinuxMemory{}), cmp.Or(r.CPU, &specs.LinuxCPU{})
	if memory.Limit != nil {
		after.MemoryLimit = bytesOf(*memory.Limit)
		// An update does not mention the request. In a guaranteed pod it follows the limit.
		if before.MemoryRequest == before.MemoryLimit && before.MemoryLimit > 0 {
			after.MemoryRequest = after.MemoryLimit
		}
	}
	if memory.Reservation != nil {
		after.MemoryRequest = bytesOf(*memory.Reservation)
	}
	after.MemoryRequest = cmp.Or(protectedMemory(r.Unified), after.MemoryRequest)
	if cpu.Quota != nil {
		after.CPULimit = cpuOfQuota(*cpu.Quota, *cmp.Or(cpu.Period, new(uint64)))
	}
	if cpu.Shares != nil {
		after.CPURequest = cpuOfShares(*cpu.Shares)
	}
	return after
}

// ContainerResources returns the requests and limits of one of the pod's containers.
func (p *Plan) ContainerResources(spec *specs.Spec) Resources {
	r := OCIResources(Resources{}, spec.Linux.Resources)
	if score := spec.Process.OOMScoreAdj; score != nil && r.MemoryRequest == 0 && p.MemoryRequest == 0 {
		r.MemoryRequest = p.requestOf(*score, r.MemoryLimit)
	}
	if r.MemoryLimit > 0 {
		r.MemoryRequest = min(r.MemoryRequest, r.MemoryLimit)
	}
	return r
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
	p, err := newPlan(c, id, OCIResources(Resources{}, spec.Linux.Resources), spec.Annotations)
	if p.Snapshot != "" {
		return Plan{}, Unsupported("restoring a snapshot without CRI")
	}
	if p.SuspendTo != "" || p.OnStop {
		return Plan{}, Unsupported("suspending a container without CRI")
	}
	if p.Standby {
		return Plan{}, Unsupported("a standby pod without CRI")
	}
	if p.Restricted || p.Identity {
		return Plan{}, Unsupported("having capabilities or an identity without CRI")
	}
	// The limits are set on the container's own cgroup, where an update can change them.
	p.Budget.Pod = p.WithRequest(Resources{})
	p.Domain = "edera-" + id.ContainerdNamespace + ":" + id.ID
	p.NetNS = netns
	p.Hostname = "zone"
	return p, err
}
