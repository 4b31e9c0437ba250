// Package kubelet starts an unmodified kubelet so that it reports the CPUs and
// memory that zones can have, rather than dom0's.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/plan"
)

// Capacity is the CPUs and memory that a node's zones can use.
type Capacity struct {
	CPUs   int
	Memory quantity.Bytes
}

// CapacityOf returns a host's capacity. It leaves out dom0's memory, and 2% of all memory
// for Xen's own tables. Of the rest it leaves out the part that zones need on top of their
// requests, apart from the fixed part, which the RuntimeClass declares.
func CapacityOf(host hypervisor.Host, c config.ZoneSettings) Capacity {
	forZones := host.Memory.Minus(host.Dom0 + host.Memory/50)
	memory := plan.WorkloadIn(forZones + plan.MemoryFor(0))
	return Capacity{CPUs: c.HostCPUs.Within(host.CPUs), Memory: memory / quantity.MiB * quantity.MiB}
}

// Exec replaces this process with the kubelet that argv names. Pods that run in dom0 may
// use all of dom0's memory except reserve. Exec returns only if it fails.
func Exec(ctx context.Context, c config.Config, capacity Capacity, reserve quantity.Bytes, argv []string) error {
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	if err := limitDom0Pods(ctx, c.ContainerdAddress, reserve); err != nil {
		return err
	}
	if argv, err = withStore(ctx, c, argv); err != nil {
		return err
	}
	if argv, err = withStore(ctx, c, argv); err != nil {
		return err
	}
	return nsenter.Do(func() error {
		if err := overrideCapacity(c.KubeletDir(), capacity); err != nil {
			return fmt.Errorf("show the kubelet Xen's capacity: %w", err)
		}
		args := append(argv, "--cgroup-root="+podsCgroup)
		return os.NewSyscallError("exec "+program, unix.Exec(program, args, os.Environ()))
	})
}

var memTotal = regexp.MustCompile(`(?m)^MemTotal:.*$`)

// writeCapacity fills dir with replacements for /proc/meminfo and for the directories cpu
// and node of /sys/devices/system.
func writeCapacity(dir string, capacity Capacity) error {
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir+"/node", 0o755); err != nil {
		return err
	}
	for i := range capacity.CPUs {
		if err := os.MkdirAll(fmt.Sprintf("%s/cpu/cpu%d", dir, i), 0o755); err != nil {
			return err
		}
	}
	if err := os.WriteFile(dir+"/cpu/online", fmt.Appendf(nil, "0-%d\n", capacity.CPUs-1), 0o444); err != nil {
		return err
	}
	total := fmt.Appendf(nil, "MemTotal: %d kB", capacity.Memory/quantity.KiB)
	return os.WriteFile(dir+"/meminfo", memTotal.ReplaceAll(meminfo, total), 0o444)
}

// overrideCapacity moves the calling thread into a new mount namespace, and mounts
// replacements over the files from which the kubelet reads its capacity. Only /proc and
// /sys become private, so the kubelet's mounts of volumes still propagate to containerd.
func overrideCapacity(dir string, capacity Capacity) error {
	if err := writeCapacity(dir, capacity); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	for _, private := range []string{"/proc", "/sys"} {
		if err := unix.Mount("", private, "", unix.MS_PRIVATE, ""); err != nil {
			return &os.PathError{Op: "make private", Path: private, Err: err}
		}
	}
	for _, target := range []string{"/proc/meminfo", "/sys/devices/system/cpu", "/sys/devices/system/node"} {
		err := unix.Mount(filepath.Join(dir, filepath.Base(target)), target, "", unix.MS_BIND, "")
		// A kernel without NUMA has no node directory to replace.
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return &os.PathError{Op: "mount over", Path: target, Err: err}
		}
	}
	return nil
}
