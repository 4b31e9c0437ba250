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
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/nsenter"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/rpc"
)

const (
	cgroups = "/sys/fs/cgroup"
	// podsCgroup is above the kubelet's own, whose limit follows the node's capacity.
	podsCgroup = "/pods"
)

// Capacity is what a node has for its zones.
type Capacity struct {
	CPUs   int
	Memory quantity.Bytes
}

// CapacityOf leaves out dom0's memory, and a hundredth for Xen's own tables.
func CapacityOf(host hypervisor.Host, c config.ZoneSettings) Capacity {
	return Capacity{CPUs: c.HostCPUs.Within(host.CPUs), Memory: host.Memory.Minus(host.Dom0+host.Memory/100) / quantity.MiB * quantity.MiB}
}

// Exec becomes the kubelet that argv starts. Pods that run in dom0 get all of
// its memory but reserve. It returns only after a failure.
func Exec(ctx context.Context, c config.Config, capacity Capacity, reserve quantity.Bytes, argv []string) error {
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	if err := checkCgroupDriver(ctx, c.ContainerdAddress); err != nil {
		return err
	}
	if err := guardDom0(reserve); err != nil {
		return err
	}
	return nsenter.Do(func() error {
		if err := disguise(filepath.Join(c.StateDir, "kubelet"), capacity); err != nil {
			return fmt.Errorf("show the kubelet Xen's capacity: %w", err)
		}
		return os.NewSyscallError("exec "+program, unix.Exec(program, append(argv, "--cgroup-root="+podsCgroup), os.Environ()))
	})
}

func checkCgroupDriver(ctx context.Context, socket string) error {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	resp, err := cri.NewRuntimeServiceClient(conn).RuntimeConfig(ctx, &cri.RuntimeConfigRequest{})
	if err != nil {
		return fmt.Errorf("ask containerd for its cgroup driver: %w", err)
	}
	if resp.GetLinux().GetCgroupDriver() != cri.CgroupDriver_CGROUPFS {
		return errors.New("the systemd cgroup driver is not supported: set SystemdCgroup = false in the options of containerd's default runtime")
	}
	return nil
}

// guardDom0 bounds the memory of all pods that run in dom0.
func guardDom0(reserve quantity.Bytes) error {
	var system unix.Sysinfo_t
	controllers, err := os.ReadFile(cgroups + "/cgroup.controllers")
	if err := errors.Join(err, unix.Sysinfo(&system)); err != nil {
		return err
	}
	total := quantity.Bytes(system.Totalram) * quantity.Bytes(system.Unit)
	if reserve >= total {
		return fmt.Errorf("dom0 has %v, which leaves nothing beyond a reserve of %v", total, reserve)
	}
	return errors.Join(
		os.WriteFile(cgroups+"/cgroup.subtree_control", []byte("+"+strings.Join(strings.Fields(string(controllers)), " +")), 0),
		os.MkdirAll(cgroups+podsCgroup, 0o755),
		os.WriteFile(cgroups+podsCgroup+"/memory.max", strconv.AppendUint(nil, uint64(total-reserve), 10), 0),
	)
}

var memTotal = regexp.MustCompile(`(?m)^MemTotal:.*$`)

// disguise covers what the kubelet reads its capacity from, for the calling
// thread alone. Its other mounts, those of volumes, still reach containerd.
func disguise(dir string, capacity Capacity) error {
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err := errors.Join(err, os.RemoveAll(dir), os.MkdirAll(dir+"/node", 0o755)); err != nil {
		return err
	}
	for i := range capacity.CPUs {
		err = errors.Join(err, os.MkdirAll(fmt.Sprintf("%s/cpu/cpu%d", dir, i), 0o755))
	}
	if err := errors.Join(err,
		os.WriteFile(dir+"/cpu/online", fmt.Appendf(nil, "0-%d\n", capacity.CPUs-1), 0o444),
		os.WriteFile(dir+"/meminfo", memTotal.ReplaceAll(meminfo, fmt.Appendf(nil, "MemTotal: %d kB", capacity.Memory/quantity.KiB)), 0o444),
		os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS)),
	); err != nil {
		return err
	}
	for _, private := range []string{"/proc", "/sys"} {
		if err := unix.Mount("", private, "", unix.MS_PRIVATE, ""); err != nil {
			return &os.PathError{Op: "make private", Path: private, Err: err}
		}
	}
	for _, target := range []string{"/proc/meminfo", "/sys/devices/system/cpu", "/sys/devices/system/node"} {
		// A kernel without NUMA has no nodes to hide.
		if err := unix.Mount(filepath.Join(dir, filepath.Base(target)), target, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
			return &os.PathError{Op: "cover", Path: target, Err: err}
		}
	}
	return nil
}
