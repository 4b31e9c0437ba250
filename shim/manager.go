package shim

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/opencontainers/runtime-spec/specs-go/features"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/host/socket"
	"github.com/edera-shim/edera/hypervisor/native"
	"github.com/edera-shim/edera/internal/undo"
	"github.com/edera-shim/edera/internal/version"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// These files are in the bundle of the pod or container that the shim was started for.
const (
	pidFile     = "shim.pid"
	addressFile = "address"
)

// manager implements the short commands, such as start and delete, that containerd
// runs the shim's program for. Their working directory is the bundle.
type manager struct{ machine host.Machine }

func (manager) Name() string { return Runtime }

func (manager) Info(context.Context, io.Reader) (*types.RuntimeInfo, error) {
	// CRI offers recursive read-only mounts only if they are listed.
	mountOptions := []string{"bind", "rbind", "ro", "rro", "rw", "rprivate"}
	supported, err := json.Marshal(features.Features{MountOptions: mountOptions})
	return &types.RuntimeInfo{
		Name:    Runtime,
		Version: &types.RuntimeVersion{Version: version.Version},
		// containerd 2.3 reads this in place of the extension that registerServer adds.
		Annotations: map[string]string{
			"containerd.io/runtime-allow-mounts": rootfs.WritableType + "," + rootfs.LayerType + ",format/*",
		},
		Features: &anypb.Any{
			TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/features/Features",
			Value:   supported,
		},
	}, err
}

// Start starts the long-running process that serves the pod, and returns its address.
func (m manager) Start(ctx context.Context, params *bootapi.BootstrapParams) (_ *bootapi.BootstrapResult, err error) {
	if err := native.Check(); err != nil {
		return nil, err
	}
	c, err := m.machine.LoadConfig()
	if err != nil {
		return nil, err
	}
	var rollback undo.Stack
	defer rollback.RunIf(&err)
	socketDir := cmp.Or(params.GetSocketDir(), filepath.Join(defaults.DefaultStateDir, "s"))
	containerd := params.GetContainerdGrpcAddress()
	address, err := shim.CreateSocketAddress(ctx, socketDir, containerd, params.GetInstanceID(), false)
	if err != nil {
		return nil, err
	}
	listener, claim, err := socket.Listen(c, address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer claim.Close()
	rollback.Push(func() error { return socket.Remove(c, address) })

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := []string{"-namespace", params.GetNamespace(), "-id", params.GetInstanceID(), "-address", containerd}
	if params.GetLogLevel() <= bootapi.LogLevel_LOG_LEVEL_DEBUG {
		args = append(args, "-debug")
	}
	cmd := exec.Command(self, args...) //nolint:noctx // The server must outlive this command.
	cmd.ExtraFiles = []*os.File{listener, claim}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	rollback.Push(cmd.Process.Kill)
	return registerServer(cmd.Process.Pid, address)
}

// registerServer records a new server in the bundle, protects it from the OOM
// killer, and returns its description for containerd.
func registerServer(pid int, address string) (*bootapi.BootstrapResult, error) {
	if err := os.WriteFile(pidFile, []byte(strconv.Itoa(pid)), 0o600); err != nil {
		return nil, err
	}
	if err := os.WriteFile(addressFile, []byte(address), 0o600); err != nil {
		return nil, err
	}
	if err := shim.AdjustOOMScore(pid); err != nil {
		return nil, err
	}
	result := &bootapi.BootstrapResult{Version: 3, Protocol: "ttrpc", Address: address}
	// Without this extension, containerd would try to make the shim's mounts in dom0.
	err := result.AddExtension(&types.MountCapabilities{
		Types:      []string{rootfs.WritableType, rootfs.LayerType},
		Transforms: []string{"format"},
	})
	return result, err
}

// Stop runs whenever containerd has lost or closed a connection to a shim. For a
// container in a CRI pod, whose bundle has an entry named "sandbox", there is nothing
// to do. Otherwise containerd has given up on the pod, and nothing of it may remain.
func (m manager) Stop(ctx context.Context, id string) (shim.StopStatus, error) {
	status := shim.StopStatus{ExitStatus: pod.LostStatus, ExitedAt: time.Now()}
	if _, err := os.Stat("sandbox"); err == nil {
		return status, nil
	}
	killServer()
	c, err := config.OrLast(m.machine.LoadConfig())
	if err != nil {
		return status, err
	}
	if address, err := shim.ReadAddress(addressFile); err == nil {
		if err := socket.Remove(c, address); err != nil {
			return status, err
		}
	}
	namespace, _ := namespaces.Namespace(ctx)
	return status, record.Reap(m.machine, c, record.PodRef{ContainerdNamespace: namespace, ID: id}.UUID())
}

// killServer kills the process that Start started, if it still runs. That happens
// when a client gives up on a pod in the middle of its start.
func killServer() {
	text, _ := os.ReadFile(pidFile)
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return
	}
	// server refers to one process from here on, even if its id is reused. It is
	// this bundle's server only if it has the same working directory.
	server, _ := os.FindProcess(pid)
	here, _ := os.Stat(".")
	there, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", pid))
	if err == nil && pid != os.Getpid() && os.SameFile(here, there) {
		_ = server.Kill() // It may have exited since.
	}
}
