package containerdtest

import (
	"context"
	"slices"
	"testing/synctest"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Reboot leaves containerd as it is after its machine has restarted. It still lists
// its pods, but they have no shim and are not ready, and their containers have exited.
//
// A shim in this process cannot be killed, so each one removes its zone in good order.
// A test of a power cut must save the node's files before, and put them back afterwards.
// No call to containerd may be under way.
func (c *Containerd) Reboot() {
	var shims []*Shim
	c.update(func() { shims = slices.Clone(c.shims) })
	for _, s := range shims {
		_ = s.shutDown(context.Background()) // This fails for a shim that has already gone.
	}
	synctest.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.shims = nil
	for _, s := range c.pods {
		s.Tasks = lostTasks{}
		s.Sandbox = lostSandbox{}
	}
	for _, container := range c.containers {
		if container.state == cri.ContainerState_CONTAINER_RUNNING {
			container.state = cri.ContainerState_CONTAINER_EXITED
			container.exitCode = 255
			container.reason = "Unknown"
		}
	}
}

// lostTasks and lostSandbox answer for a pod that has no shim, as containerd does.
type (
	lostTasks   struct{ taskapi.TTRPCTaskService }
	lostSandbox struct{ sandboxapi.TTRPCSandboxService }
)

func (lostTasks) Create(context.Context, *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	return nil, errgrpc.ToGRPCf(errdefs.ErrFailedPrecondition, "the pod is not running")
}

func (lostTasks) Kill(context.Context, *taskapi.KillRequest) (*emptypb.Empty, error) {
	return nil, errgrpc.ToGRPC(errdefs.ErrNotFound)
}

func (lostSandbox) StopSandbox(context.Context, *sandboxapi.StopSandboxRequest) (*sandboxapi.StopSandboxResponse, error) {
	return &sandboxapi.StopSandboxResponse{}, nil
}

func (lostSandbox) ShutdownSandbox(
	context.Context, *sandboxapi.ShutdownSandboxRequest,
) (*sandboxapi.ShutdownSandboxResponse, error) {
	return &sandboxapi.ShutdownSandboxResponse{}, nil
}
