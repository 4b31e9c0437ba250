// Package plan decides what zone a pod gets, and refuses what no zone can
// honour. It changes nothing.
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

// The policies.
const (
	Dynamic Policy = "dynamic"
	Static  Policy = "static"
)

// Limits bound a pod or a container. Zero is no limit.
type Limits struct {
	Memory   quantity.Bytes
	MilliCPU uint64
}

// NewLimits takes limits as CRI and OCI give them.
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
	// Domain is the name that Xen knows it by.
	Domain string

	Mode   hypervisor.Mode
	Kernel string
	Policy Policy
	// Memory is what it boots with. With ExactMemory, it never has less.
	Memory quantity.Bytes
	// VCPUs is what it asks for. Unless ExactVCPUs, the host's CPUs are enough.
	VCPUs  int
	Limits Limits
	// These say what the pod has asked for by annotation.
	ExactMode, ExactKernel, ExactMemory, ExactVCPUs bool

	// Snapshot names the one that it comes from, if it does not boot. With
	// Resume it is that sandbox again, and otherwise a child.
	Snapshot string
	Resume   bool
	// Sandbox identifies it across suspends.
	Sandbox string
	// A Restricted pod can reach only what its capabilities allow. It starts with Grants.
	Restricted bool
	Grants     []string
	// Identity is set for a pod that gets SPIFFE's Workload API.
	Identity bool

	// Config is nil for a container that has no sandbox.
	Config *cri.PodSandboxConfig

	// NetNS is the path of its network namespace; empty for loopback alone.
	NetNS    string
	Hostname string
	// Files are what containers find at FilePath, unless they mount their own.
	Files   map[string][]byte
	Sysctls map[string]string
}

func newPlan(c config.ZoneSettings, pod record.PodRef, limits Limits, annotations map[string]string) (Plan, error) {
	z := configured(c)
	z.Pod, z.Sandbox, z.Limits = pod, strings.ToLower(rand.Text()), limits
	if limits.MilliCPU > 0 {
		z.VCPUs = int((limits.MilliCPU + 999) / 1000)
	}
	if err := z.annotate(annotations); err != nil {
		return Plan{}, err
	}
	if z.Policy == Static {
		z.Memory = max(z.Memory, MemoryFor(limits.Memory))
	}
	z.fitKernel(c)
	return z, nil
}

// MemoryFor is the size of a zone in which the workload can use that much.
func MemoryFor(workload quantity.Bytes) quantity.Bytes {
	// The kernel and edera-init, and the kernel's tables, which grow with the rest.
	const fixed, fraction = 128 * quantity.MiB, 32
	return (workload + workload/fraction + fixed).RoundUp(quantity.MiB)
}

// Unsupported is the error for a feature that zones lack. It is not
// errdefs.ErrNotImplemented, which containerd takes to mean an old shim.
func Unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported by the edera runtime: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}
