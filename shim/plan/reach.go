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
func (p *Plan) Reach() quantity.Bytes {
	if p.Kernel == config.TunedKernel && p.Mode == hypervisor.PV {
		return max(tunedReach, p.Memory)
	}
	return ^quantity.Bytes(0)
}

// CheckLimit returns an error if the zone's kernel cannot grow enough for a memory limit.
func (p *Plan) CheckLimit(limit quantity.Bytes) error {
	if MemoryFor(limit) > p.Reach() {
		return Unsupported("a memory limit of %v without %skernel-variant: %s (this kernel grows to %v)",
			limit, AnnotationPrefix, config.StockKernel, p.Reach())
	}
	return nil
}

// fitKernel switches to the stock kernel if the default one cannot grow to the largest size that
// the zone may have. It leaves alone a kernel that the pod has chosen.
func (p *Plan) fitKernel(c config.ZoneSettings) {
	most := c.MaxMemory
	if limit := p.Budget.Pod.MemoryLimit; limit > 0 {
		most = MemoryFor(limit)
	}
	if !p.ExactKernel && most > p.Reach() {
		p.Kernel = config.StockKernel
	}
}
