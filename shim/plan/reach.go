package plan

import (
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// tunedReach is what fits below CONFIG_XEN_MEMORY_HOTPLUG_LIMIT of the tuned
// kernel, with room for the holes in its address space.
const tunedReach = 60 * quantity.GiB

// Reach is the size to which the zone's kernel can grow.
func (z *Plan) Reach() quantity.Bytes {
	if z.Kernel == config.TunedKernel && z.Mode == hypervisor.PV {
		return max(tunedReach, z.Memory)
	}
	return ^quantity.Bytes(0)
}

// CheckLimit fails for a memory limit that the zone could never hold.
func (z *Plan) CheckLimit(limit quantity.Bytes) error {
	if MemoryFor(limit) > z.Reach() {
		return Unsupported("a memory limit of %v without %skernel-variant: %s (this kernel grows to %v)",
			limit, AnnotationPrefix, config.StockKernel, z.Reach())
	}
	return nil
}

// fitKernel gives a pod that has not chosen its kernel one that can grow as far as it may.
func (z *Plan) fitKernel(c config.ZoneSettings) {
	most := c.MaxMemory
	if z.Limits.Memory > 0 {
		most = MemoryFor(z.Limits.Memory)
	}
	if !z.ExactKernel && most > z.Reach() {
		z.Kernel = config.StockKernel
	}
}
