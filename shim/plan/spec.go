package plan

import (
	"net"
	"path/filepath"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Arguments for the kernel of every zone.
const (
	onlineAddedMemory = "memhp_default_state=online"
	// Linux places hotplugged memory on the larger side of a PC's ROM area, which is just below 4
	// GiB. Reserving that area makes Linux use the lower side. This matters because Xen saves and
	// restores a PV guest address by address, up to the highest address that the guest has ever
	// had.
	addMemoryLow = "reserve=0xffe00000,0x200000"
	// Each queue takes a thread and mappings of dom0, and each of a disk's takes buffers in the zone.
	// By default a device would have one for each vCPU.
	oneQueue = "xen_blkfront.max_queues=1 xen_netfront.max_queues=1"
	// A disk keeps buffers for 32 requests. With requests of 64 KiB, they take 2 MiB in place of 4.
	smallRequests = "xen_blkfront.max_indirect_segments=16"
)

// smallPerCPU keeps Linux from rounding each CPU's variables up to a large page, which costs 4 MiB
// of bookkeeping. A PV kernel has no large pages, so it gains nothing from the rounding.
const smallPerCPU = "percpu_alloc=page"

// DefaultSpec describes the domain of a pod that has no annotations and no limits.
func DefaultSpec(c config.ZoneSettings, host hypervisor.Host) hypervisor.Spec {
	p := configured(c)
	p.fitKernel(c)
	return p.Spec(c, host, true)
}

func configured(c config.ZoneSettings) Plan {
	return Plan{Mode: c.Mode, Kernel: c.Kernel, Policy: Dynamic, Memory: c.Memory, VCPUs: c.VCPUs}
}

// Spec describes the domain to boot for the plan, without its names and disks. The number of vCPUs
// is capped at the number of CPUs that the host has for zones.
func (p *Plan) Spec(c config.ZoneSettings, host hypervisor.Host, podNetwork bool) hypervisor.Spec {
	kernel := filepath.Join(c.KernelDir, p.Kernel)
	args := onlineAddedMemory + " " + addMemoryLow + " " + oneQueue + " " + smallRequests
	if p.Mode == hypervisor.PV {
		args += " " + smallPerCPU
	}
	spec := hypervisor.Spec{
		Mode:      p.Mode,
		VCPUs:     min(p.VCPUs, c.HostCPUs.Within(host.CPUs)),
		HostCPUs:  c.HostCPUs.Numbers(),
		Memory:    p.Memory,
		NativeTSC: c.NativeTSC,
		Kernel:    filepath.Join(kernel, "vmlinux"),
		Initramfs: filepath.Join(kernel, "initramfs"),
		Cmdline:   c.Cmdline(args),
		NICs:      []net.HardwareAddr{agent.ControlNIC: agent.MAC},
		LinkRate:  c.LinkRate,
	}
	if podNetwork {
		spec.NICs = append(spec.NICs, agent.MAC)
	}
	return spec
}
