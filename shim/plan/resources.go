package plan

import (
	"cmp"
	"maps"
	"strconv"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// Resources is what a pod or a container asks for. Zero means no limit, or no request.
type Resources struct {
	MemoryLimit, MemoryRequest quantity.Bytes
	// The two for CPU are in thousandths of a CPU.
	CPULimit, CPURequest uint64
}

// SharesPerCPU is the kubelet's number of CPU shares for a request of one CPU.
const SharesPerCPU = 1024

// maxBytes keeps sums of sizes from overflowing.
const maxBytes = 1024 * quantity.TiB

func bytesOf(n int64) quantity.Bytes { return min(quantity.Bytes(max(n, 0)), maxBytes) }

// cpuOfQuota converts a CPU quota and period, as CRI and OCI give them.
func cpuOfQuota(quota int64, period uint64) uint64 {
	if quota <= 0 {
		return 0
	}
	return max(uint64(min(quota, 1<<40))*1000/cmp.Or(period, 100_000), 1)
}

// cpuOfShares converts CPU shares. The kubelet gives the least, which is 2, to a pod that has no request.
func cpuOfShares(shares uint64) uint64 {
	if shares <= 2 {
		return 0
	}
	return (min(shares, 1<<20)*1000 + SharesPerCPU - 1) / SharesPerCPU
}

// protectedMemory returns the memory that settings for cgroup v2 protect from reclaim.
func protectedMemory(unified map[string]string) (most quantity.Bytes) {
	for _, key := range []string{"memory.min", "memory.low"} {
		n, _ := strconv.ParseInt(unified[key], 10, 64) // Anything but a number requests nothing.
		most = max(most, bytesOf(n))
	}
	return most
}

// VCPUs returns how many vCPUs it takes to hold both the request and the limit.
func (r Resources) VCPUs() int { return int((max(r.CPULimit, r.CPURequest) + 999) / 1000) }

// CPUShare returns what a zone with these resources and that many vCPUs gets of the host's CPUs.
func (r Resources) CPUShare(vcpus int) hypervisor.CPUShare {
	const (
		// leastWeight lets edera-init answer even on a busy node.
		leastWeight = hypervisor.FullWeight / 32
		// initCap is for edera-init and the kernel, which work outside the containers' cgroups.
		initCap = 5
	)
	perVCPU := min(r.CPURequest/uint64(vcpus), 1000)
	share := hypervisor.CPUShare{Weight: max(int(perVCPU*hypervisor.FullWeight/1000), leastWeight)}
	if percent := (r.CPULimit+9)/10 + initCap; r.CPULimit > 0 && percent < uint64(100*vcpus) {
		share.Cap = int(percent)
	}
	return share
}

// A Scope says what the limit that CRI gives for a pod stands for. The kubelet gives the sum of the
// containers' limits there, even if some containers have none.
type Scope int

const (
	// Unsure counts as Whole, until the containers' limits have added up to it.
	Unsure Scope = iota
	// Whole binds all containers together.
	Whole
	// Sum binds only while every container has a limit.
	Sum
)

// Budget holds the resources of a pod and its containers, and works out those of the zone.
type Budget struct {
	Pod                   Resources
	MemoryScope, CPUScope Scope
	// containers is keyed by handle.
	containers map[uint32]Resources
}

// WithPod returns the budget with other resources for the pod.
func (b Budget) WithPod(r Resources) Budget {
	b.Pod = r
	return b
}

// WithContainer returns the budget with a container added or changed.
func (b Budget) WithContainer(handle uint32, r Resources) Budget {
	b = b.WithoutContainer(handle)
	b.containers[handle] = r
	sum, _ := b.sum()
	if b.MemoryScope == Unsure && sum.MemoryLimit >= b.Pod.MemoryLimit && b.Pod.MemoryLimit > 0 {
		b.MemoryScope = Sum
	}
	if b.CPUScope == Unsure && sum.CPULimit >= b.Pod.CPULimit && b.Pod.CPULimit > 0 {
		b.CPUScope = Sum
	}
	return b
}

// WithoutContainer returns the budget without a container.
func (b Budget) WithoutContainer(handle uint32) Budget {
	containers := map[uint32]Resources{}
	maps.Copy(containers, b.containers)
	delete(containers, handle)
	b.containers = containers
	return b
}

// Renumbered returns the budget with only the containers whose handles are keys of the map, under their new handles.
func (b Budget) Renumbered(handles map[uint32]uint32) Budget {
	containers := map[uint32]Resources{}
	for before, after := range handles {
		containers[after] = b.containers[before]
	}
	b.containers = containers
	return b
}

// Container returns the resources of a container, which are zero if the budget does not have it.
func (b Budget) Container(handle uint32) Resources { return b.containers[handle] }

// unlimited says whether some container lacks a limit.
type unlimited struct{ memory, cpu bool }

func (b Budget) sum() (sum Resources, some unlimited) {
	for _, c := range b.containers {
		sum.MemoryLimit += c.MemoryLimit
		sum.MemoryRequest += c.MemoryRequest
		sum.CPULimit += c.CPULimit
		sum.CPURequest += c.CPURequest
		some.memory = some.memory || c.MemoryLimit == 0
		some.cpu = some.cpu || c.CPULimit == 0
	}
	return sum, some
}

// PodLimits returns those of the pod's own limits that bind all containers together.
func (b Budget) PodLimits() Resources {
	limits := Resources{MemoryLimit: b.Pod.MemoryLimit, CPULimit: b.Pod.CPULimit}
	_, some := b.sum()
	if some.memory && b.MemoryScope == Sum {
		limits.MemoryLimit = 0
	}
	if some.cpu && b.CPUScope == Sum {
		limits.CPULimit = 0
	}
	return limits
}

// ForSnapshot returns the pod's resources without the limits that have turned out not to bind it.
// A restored pod could not find that out again if an init container has shown it.
func (b Budget) ForSnapshot() Resources {
	r := b.PodLimits()
	r.MemoryRequest, r.CPURequest = b.Pod.MemoryRequest, b.Pod.CPURequest
	return r
}

// Total returns the resources of the whole zone.
func (b Budget) Total() Resources {
	sum, some := b.sum()
	total := b.PodLimits()
	if !some.memory {
		total.MemoryLimit = cmp.Or(total.MemoryLimit, sum.MemoryLimit)
	}
	if !some.cpu {
		total.CPULimit = cmp.Or(total.CPULimit, sum.CPULimit)
	}
	total.MemoryRequest = max(b.Pod.MemoryRequest, sum.MemoryRequest)
	total.CPURequest = max(b.Pod.CPURequest, sum.CPURequest)
	return total
}

// Memory returns the memory that all limits together allow. unlimited is true if some container
// may use more than that.
func (b Budget) Memory() (limits quantity.Bytes, unlimited bool) {
	sum, some := b.sum()
	if limit := b.Total().MemoryLimit; limit > 0 {
		return limit, false
	}
	return max(b.Pod.MemoryLimit, sum.MemoryLimit), some.memory
}
