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
	// Linux keeps added memory off the place of a PC's ROM, just below 4 GiB, by
	// taking the larger side of it. With that place claimed it takes the lower.
	// This matters because Xen saves and restores a PV guest address by address,
	// up to the highest that it has ever had.
	addMemoryLow = "reserve=0xffe00000,0x200000"
)

// smallPerCPU keeps Linux from rounding each CPU's variables up to a large page,
// whose accounts take 4 MiB. A PV kernel has no large pages to gain by that.
const smallPerCPU = "percpu_alloc=page"

// DefaultSpec describes the domain of a pod that asks for nothing.
func DefaultSpec(c config.ZoneSettings, host hypervisor.Host) hypervisor.Spec {
	z := configured(c)
	z.fitKernel(c)
	return z.Spec(c, host, true)
}

func configured(c config.ZoneSettings) Plan {
	return Plan{Mode: c.Mode, Kernel: c.Kernel, Policy: Dynamic, Memory: c.Memory, VCPUs: c.VCPUs}
}

// Spec describes the domain that boots for the plan, but for its names and
// disks. It gets as many of its vCPUs as the host has for zones.
func (z *Plan) Spec(c config.ZoneSettings, host hypervisor.Host, podNetwork bool) hypervisor.Spec {
	kernel := filepath.Join(c.KernelDir, z.Kernel)
	args := onlineAddedMemory + " " + addMemoryLow
	if z.Mode == hypervisor.PV {
		args += " " + smallPerCPU
	}
	spec := hypervisor.Spec{
		Mode: z.Mode, VCPUs: min(z.VCPUs, c.HostCPUs.Within(host.CPUs)), HostCPUs: c.HostCPUs.Numbers(), Memory: z.Memory,
		NativeTSC: c.NativeTSC,
		Kernel:    filepath.Join(kernel, "vmlinux"), Initramfs: filepath.Join(kernel, "initramfs"),
		Cmdline: c.Cmdline(args),
		NICs:    []net.HardwareAddr{agent.ControlNIC: agent.MAC},
	}
	if podNetwork {
		spec.NICs = append(spec.NICs, agent.MAC)
	}
	return spec
}
