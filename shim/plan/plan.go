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

// Limits holds the memory and CPU limits of a pod or a container. Zero means no limit.
type Limits struct {
	Memory   quantity.Bytes
	MilliCPU uint64
}

// NewLimits converts a memory limit and a CPU quota and period, as CRI and OCI give them.
func NewLimits(memory, quota int64, period uint64) Limits {
	limits := Limits{Memory: min(quantity.Bytes(max(memory, 0)), 1024*quantity.TiB)}
	if period == 0 {
		period = 100_000
	}
	if quota > 0 {
		limits.MilliCPU = max(uint64(min(quota, 1<<40))*1000/period, 1)
	}
	return limits
}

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
	VCPUs  int
	Limits Limits
	// These are true for the settings that the pod has chosen by annotation.
	ExactMode, ExactKernel, ExactMemory, ExactVCPUs bool

	// Snapshot names the snapshot to restore. It is empty for a zone that boots. With Resume the
	// pod continues the saved sandbox, and otherwise the pod is a child.
	Snapshot string
	Resume   bool
	// SuspendTo names the snapshot to which a stop signal suspends the pod. If it is empty,
	// the signal is delivered.
	SuspendTo string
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

func newPlan(c config.ZoneSettings, pod record.PodRef, limits Limits, annotations map[string]string) (Plan, error) {
	p := configured(c)
	p.Pod = pod
	p.Sandbox = strings.ToLower(rand.Text())
	p.Limits = limits
	if limits.MilliCPU > 0 {
		p.VCPUs = int((limits.MilliCPU + 999) / 1000)
	}
	if err := p.annotate(annotations); err != nil {
		return Plan{}, err
	}
	if p.Policy == Static {
		p.Memory = max(p.Memory, MemoryFor(limits.Memory))
	}
	p.fitKernel(c)
	return p, nil
}

// MemoryFor returns the size that a zone needs so that its workload can use the given amount.
func MemoryFor(workload quantity.Bytes) quantity.Bytes {
	// The fixed part is for the kernel and edera-init. The fraction is for the kernel's tables,
	// which grow with the zone.
	const fixed, fraction = 128 * quantity.MiB, 32
	return (workload + workload/fraction + fixed).RoundUp(quantity.MiB)
}

// Unsupported is the error for a feature that zones lack. It is not
// errdefs.ErrNotImplemented, which containerd takes to mean an old shim.
func Unsupported(format string, args ...any) error {
	feature := fmt.Sprintf(format, args...)
	return fmt.Errorf("%s is not supported by the edera runtime: %w", feature, errdefs.ErrInvalidArgument)
}
