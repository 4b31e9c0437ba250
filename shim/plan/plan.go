// Package plan decides what zone a pod gets, and refuses settings that a zone cannot support. It
// changes nothing on the node.
package plan

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// Policy says when a zone gets the memory for its limits.
type Policy string

// A Dynamic zone grows as its workload uses memory. A Static zone boots with enough for its limits.
const (
	Dynamic Policy = "dynamic"
	Static  Policy = "static"
)

// Plan is the plan for one zone.
type Plan struct {
	Pod record.PodRef
	// Domain is the zone's name in Xen.
	Domain string

	Mode   hypervisor.Mode
	Kernel string
	Policy Policy
	// Memory is the size at which the zone boots. With ExactMemory, the zone never shrinks below
	// it.
	Memory quantity.Bytes
	// VCPUs is the number of vCPUs to ask for. Unless ExactVCPUs is set, the zone gets fewer on a
	// host that has fewer CPUs.
	VCPUs int
	// Budget is what the pod asks for at its start. It has no containers.
	Budget Budget
	// MemoryRequest is what the pod requests by annotation.
	MemoryRequest quantity.Bytes
	// KubeletMemory is the node's capacity as the pod's kubelet knows it. It is 0 without a kubelet.
	KubeletMemory quantity.Bytes
	// These are true for the settings that the pod has chosen by annotation.
	ExactMode, ExactKernel, ExactMemory, ExactVCPUs bool

	// Snapshot names the snapshot to restore. It is empty for a zone that boots. With Resume the
	// pod continues the saved sandbox, and otherwise the pod is a child.
	Snapshot string
	Resume   bool
	// SuspendTo names the snapshot to which a stop signal suspends the pod. If it is empty,
	// the signal is delivered.
	SuspendTo string
	// OnStop is set for a pod that keeps its state. State names the one that it has resumed, if any.
	OnStop bool
	State  string
	// Standby is set for a standby pod, until a sandbox claims it. From then on, StandbyName
	// and StandbyHostname are the names that it had.
	Standby                      bool
	StandbyName, StandbyHostname string
	// Sandbox is the sandbox id, which stays the same through suspend and resume.
	Sandbox string
	// A Restricted pod can reach only what its capabilities allow. It starts with Grants.
	Restricted bool
	Grants     []string
	// Identity is set for a pod that gets SPIFFE's Workload API.
	Identity bool

	// Config is nil for a container that is not in a CRI pod.
	Config *cri.PodSandboxConfig

	// NetNS is the path of the pod's network namespace. If it is empty, the pod has only loopback.
	NetNS    string
	Hostname string
	// Files holds the files that containers find at FilePath, unless they mount their own there.
	Files   map[string][]byte
	Sysctls map[string]string
}

func newPlan(c config.ZoneSettings, pod record.PodRef, r Resources, annotations map[string]string) (Plan, error) {
	p := configured(c)
	p.Pod = pod
	p.Sandbox = strings.ToLower(rand.Text())
	// Under a kubelet, a container may turn out to have no limit although the pod has one.
	if _, kubelet := annotations[KubeletAnnotation]; r.CPULimit == 0 || kubelet {
		p.VCPUs = max(p.VCPUs, r.VCPUs())
	} else {
		p.VCPUs = r.VCPUs()
	}
	if err := p.annotate(annotations); err != nil {
		return Plan{}, err
	}
	p.Budget.Pod = p.WithRequest(r)
	if p.Policy == Static {
		p.Memory = max(p.Memory, MemoryFor(r.MemoryLimit))
	}
	p.fitKernel(c)
	return p, nil
}

// WithRequest returns resources for the pod that include what it requests by annotation.
func (p *Plan) WithRequest(r Resources) Resources {
	r.MemoryRequest = max(r.MemoryRequest, p.MemoryRequest)
	return r
}

// A zone needs more than its workload. The fixed part is for the kernel and edera-init. The
// fraction is for the kernel's tables, which grow with the zone.
const (
	fixedOverhead    = 128 * quantity.MiB
	overheadFraction = 32
)

// MemoryFor returns the size that a zone needs so that its workload can use the given amount.
func MemoryFor(workload quantity.Bytes) quantity.Bytes {
	return (workload + workload/overheadFraction + fixedOverhead).RoundUp(quantity.MiB)
}

// WorkloadIn is the inverse of MemoryFor. It rounds down.
func WorkloadIn(size quantity.Bytes) quantity.Bytes {
	return size.Minus(fixedOverhead) / (overheadFraction + 1) * overheadFraction
}

// DeviceMemory returns what a zone with that many vCPUs and disks needs beyond MemoryFor, which
// allows for a few of each.
func DeviceMemory(vcpus, disks int) quantity.Bytes {
	const (
		freeVCPUs, perVCPU = 2, 2 * quantity.MiB
		// A disk has one queue, which keeps up to 1,056 pages granted to dom0.
		freeDisks, perDisk = 4, 5 * quantity.MiB
	)
	return quantity.Bytes(max(vcpus-freeVCPUs, 0))*perVCPU + quantity.Bytes(max(disks-freeDisks, 0))*perDisk
}

// Unsupported is the error for a feature that zones lack. It is not
// errdefs.ErrNotImplemented, which containerd takes to mean an old shim.
func Unsupported(format string, args ...any) error {
	feature := fmt.Sprintf(format, args...)
	return fmt.Errorf("%s is not supported by the edera runtime: %w", feature, errdefs.ErrInvalidArgument)
}
