package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/native"
)

const grubHint = "in GRUB_CMDLINE_XEN_DEFAULT of /etc/default/grub.d/xen.cfg, run update-grub and reboot. " +
	"On the node image, set xen_args in edera.cfg on the EFI partition instead."

func checkXen(context.Context, config.Config) Finding {
	if err := native.Check(); err != nil {
		return fault(err, "Install xen-system-amd64 %s and reboot into it. "+
			"Use the edera programs from the Debian package.", native.Release)
	}
	return ok("Xen %s", native.Release)
}

func describeHost() (hypervisor.Host, error) {
	h, err := native.Open()
	if err != nil {
		return hypervisor.Host{}, err
	}
	defer h.Close()
	return h.Host()
}

func checkLibxl(_ context.Context, c config.Config) Finding {
	host, err := describeHost()
	switch {
	case err != nil:
		return fault(err, "Install xen-utils-%s, and run: systemctl start xen", native.Release)
	case host.PVH:
		return ok("%d CPUs; PV and PVH", host.CPUs)
	case c.Zone.Mode == hypervisor.PVH:
		return fault("zone.virt_backend is pvh, and Xen has no hardware virtualization",
			`Turn on VT-x or AMD-V in the firmware, or set zone.virt_backend to "pv".`)
	}
	return ok("%d CPUs; PV only, so forks cannot share frames", host.CPUs)
}

// Running reports whether a process of dom0 has the given name.
func Running(program string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/comm") // The pattern is valid.
	return slices.ContainsFunc(paths, func(path string) bool {
		name, _ := os.ReadFile(path) // The process may have exited.
		return string(name) == program+"\n"
	})
}

func checkXenServices(context.Context, config.Config) Finding {
	for driver, module := range map[string]string{"vbd": "xen-blkback", "vif": "xen-netback"} {
		if _, err := os.Stat("/sys/bus/xen-backend/drivers/" + driver); err != nil {
			return fault("dom0's kernel has not loaded "+module, "Run: modprobe %s", module)
		}
	}
	if !Running("xenconsoled") {
		return fault("xenconsoled is not running", "Run: systemctl restart xen")
	}
	enabled, _ := filepath.Glob("/etc/rc?.d/S*xendomains") // The pattern is valid.
	if len(enabled) > 0 && !masked("xendomains.service") {
		return fault("xendomains would save every zone at shutdown, and restore it without its pod",
			"Run: systemctl mask xendomains").asWarning()
	}
	return ok("xenconsoled is running, and the backend drivers are loaded")
}

func masked(unit string) bool {
	target, _ := os.Readlink("/etc/systemd/system/" + unit) // A unit that is not masked may have no link.
	return target == os.DevNull
}

func checkMemory(_ context.Context, c config.Config) Finding {
	host, err := describeHost()
	if err != nil {
		return fault(err, "Fix the libxl fault first.")
	}
	detail := fmt.Sprintf("Xen has %v free of %v, and dom0 has %v", host.Available, host.Memory, host.Dom0)
	switch {
	case host.Available >= c.Zone.Memory:
		return ok("%s", detail)
	case host.Dom0 > host.Memory/2:
		return fault(detail, "Zones can use only the memory that dom0 leaves. Put dom0_mem=4G,max:4G "+grubHint)
	}
	return fault(detail,
		"A zone starts with %v. Remove or suspend some pods; edera ls shows the memory of each.", c.Zone.Memory)
}
