package devnode

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
)

// emulatedCPU turns off some features. With those in the first two lines, QEMU's
// emulator makes processes in PVH guests crash at random, or keeps the guests from
// booting. With those in the last line, programs would copy memory a byte at a time.
const emulatedCPU = "max,xsave=off,avx=off,avx2=off,fma=off,f16c=off,pku=off,pks=off," +
	"mpx=off,la57=off,rdtscp=off,rdpid=off," +
	"erms=off,fsrm=off,fzrm=off,fsrs=off,fsrc=off"

// commonXenArgs are for every node. The package sets the last one too.
const commonXenArgs = "console=com1 com1=115200,8n1 dom0_mem=2560M,max:2560M gnttab_max_maptrack_frames=65536 "

// A realistic node leaves the clocks and the mitigations as they are. devnode-init looks for the last word.
const (
	realisticXenArgs  = commonXenArgs + "dom0_max_vcpus=2"
	realisticDom0Args = "console=hvc0 quiet panic=-1 devnode.realistic"
)

// Otherwise mitigations are off because they slow the emulator down. A real node keeps them.
// dom0 uses the TSC, because each read of Xen's clock would be a system call.
const (
	xenArgs  = commonXenArgs + "dom0_max_vcpus=1 spec-ctrl=no xpti=false pv-l1tf=false smap=0 smep=0"
	dom0Args = "console=hvc0 mitigations=off quiet panic=-1 clocksource=tsc tsc=reliable"
)

var virtualizationFlag = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

// useKVM checks the CPU's flags, because some machines have a /dev/kvm that
// opens and yet cannot run Xen.
func useKVM(cpuinfo []byte, hasDevice bool) bool {
	return hasDevice && virtualizationFlag.Match(cpuinfo)
}

func acceleration() []string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // Without the flags, the emulator is used.
	if useKVM(cpuinfo, exists("/dev/kvm")) {
		return []string{"-accel", "kvm", "-cpu", "host"}
	}
	return []string{"-accel", "tcg,thread=multi,tb-size=1024", "-cpu", emulatedCPU}
}

// startQEMU boots the node from its disks, and returns once QEMU runs.
func (n *Node) startQEMU(ctx context.Context, s state, gatewayPort int) error {
	// restrict=on keeps everything in the node from reaching this machine or its network.
	network := fmt.Sprintf("user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22,hostfwd=tcp:127.0.0.1:%d-:8800",
		s.Port, gatewayPort)
	// One CPU for dom0 and two for zones; devnode-init says why.
	cpus, xen, dom0 := "3", xenArgs, dom0Args
	if s.Realistic {
		cpus, xen, dom0 = "4", realisticXenArgs, realisticDom0Args
	}
	// QEMU is Debian 13's on every host, so it runs with that release's libraries.
	args := fromDebian(s.Tools, "qemu-system-x86_64",
		"-L", s.Tools+"/usr/share/qemu", "-L", s.Tools+"/usr/share/seabios",
		"-daemonize", "-pidfile", n.path(qemuPid),
		"-M", "q35", "-smp", cpus, "-m", "8192", "-no-user-config", "-nodefaults", "-display", "none",
		"-serial", "file:"+n.path("console.log"),
		"-netdev", network,
		"-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci",
	)
	args = append(args, acceleration()...)
	if s.Machine {
		args = append(args, n.machineArgs(s)...)
	} else {
		// Only a machine can reboot itself. The dev node stops instead, so that a crash is noticed.
		args = append(args, "-no-reboot", "-kernel", s.Disk+"/xen", "-append", xen)
		args = append(args, "-initrd", s.Disk+"/vmlinux "+dom0+","+s.Disk+"/initrd")
		for _, disk := range []string{rootDisk, storeDisk, transferDisk} {
			args = append(args, "-drive", "if=virtio,format=raw,cache=unsafe,discard=unmap,file="+n.path(disk))
		}
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "QEMU_MODULE_DIR="+s.Tools+"/usr/lib/x86_64-linux-gnu/qemu")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("start QEMU: %w: %s", err, output)
	}
	return nil
}
