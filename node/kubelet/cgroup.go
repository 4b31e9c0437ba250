package kubelet

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/rpc"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	// podsCgroup limits the pods in dom0. It is the parent of the kubelet's cgroup for pods,
	// whose own limit the kubelet sets from the node's capacity.
	podsCgroup = "/pods"
	// podsSlice is what the kubelet makes of podsCgroup under the systemd driver.
	podsSlice = "pods.slice"
	// runtimeUnits has the units that last until the next boot. It exists only while systemd runs.
	runtimeUnits = "/run/systemd/system"
)

// limitDom0Pods makes the kubelet's root cgroup, in the way of the driver that containerd will tell
// the kubelet to use. The pods in it may use dom0's memory except reserve.
func limitDom0Pods(ctx context.Context, containerd string, reserve quantity.Bytes) error {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	total := quantity.Bytes(system.Totalram) * quantity.Bytes(system.Unit)
	if reserve >= total {
		return fmt.Errorf("dom0 has %v, which leaves nothing beyond a reserve of %v", total, reserve)
	}
	driver, err := cgroupDriver(ctx, containerd)
	if err != nil {
		return err
	}
	if err := enableControllers(); err != nil {
		return err
	}
	if driver == cri.CgroupDriver_SYSTEMD {
		return startSlice(ctx, total-reserve)
	}
	return makeCgroup(total - reserve)
}

func cgroupDriver(ctx context.Context, socket string) (cri.CgroupDriver, error) {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	resp, err := cri.NewRuntimeServiceClient(conn).RuntimeConfig(ctx, &cri.RuntimeConfigRequest{})
	if err != nil {
		return 0, fmt.Errorf("ask containerd for its cgroup driver: %w", err)
	}
	return resp.GetLinux().GetCgroupDriver(), nil
}

// enableControllers offers every controller to the cgroups below the root. The kubelet rejects a root
// cgroup that lacks one, and systemd does not know them all.
func enableControllers() error {
	controllers, err := os.ReadFile(plan.CgroupRoot + "/cgroup.controllers")
	if err != nil {
		return fmt.Errorf("dom0 needs cgroup v2: %w", err)
	}
	enableAll := "+" + strings.Join(strings.Fields(string(controllers)), " +")
	return os.WriteFile(plan.CgroupRoot+"/cgroup.subtree_control", []byte(enableAll), 0)
}

func makeCgroup(limit quantity.Bytes) error {
	if err := os.MkdirAll(plan.CgroupRoot+podsCgroup, 0o755); err != nil {
		return err
	}
	text := strconv.FormatUint(uint64(limit), 10)
	return os.WriteFile(plan.CgroupRoot+podsCgroup+"/memory.max", []byte(text), 0)
}

// startSlice has systemd make the cgroup, because systemd would undo a limit that it has not set itself.
func startSlice(ctx context.Context, limit quantity.Bytes) error {
	if _, err := os.Stat(runtimeUnits); err != nil {
		return fmt.Errorf("containerd has SystemdCgroup = true, but systemd does not run: %w", err)
	}
	// A kernel without the cpuset controller has no such file. The empty setting then asks for nothing.
	nodes, _ := os.ReadFile(plan.CgroupRoot + "/cpuset.mems.effective")
	for name, text := range sliceUnits(limit, strings.TrimSpace(string(nodes))) {
		path := filepath.Join(runtimeUnits, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	if err := systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	return systemctl(ctx, "start", podsSlice)
}

// sliceUnits returns systemd's files for podsSlice and for all slices below it, by their names.
//
// The kubelet kills a pod whose cgroup lacks a controller, and systemd takes away those that no unit asks
// for. The scope of a runc container asks for all, but the slice of a zone's pod is empty. So each slice
// asks for cpuset, by allowing all memory nodes. The kubelet's own settings ask for the other controllers.
func sliceUnits(limit quantity.Bytes, memoryNodes string) map[string]string {
	// CPUWeight has its default value, and only asks for the cpu controller.
	keepCpuset := "[Slice]\nAllowedMemoryNodes=" + memoryNodes + "\n"
	return map[string]string{
		podsSlice:                  keepCpuset + fmt.Sprintf("MemoryMax=%d\nCPUWeight=100\n", uint64(limit)),
		"pods-.slice.d/edera.conf": keepCpuset,
	}
}

func systemctl(ctx context.Context, args ...string) error {
	if output, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}
