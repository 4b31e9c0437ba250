package shim_test

import (
	"encoding/json"
	"testing"

	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types"
	"google.golang.org/protobuf/types/known/anypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/pod"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// As with "ctr run", the zone comes with the only container, and goes with it.
func TestContainerWithoutAPod(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		shim, ctx := assert.Must(c.StartShim(t.Context()))(t), t.Context()
		before := c.Node.Inventory()
		assert.Must(shim.Tasks.Create(ctx, assert.Must(c.TaskRequest("alone", ct.ContainerConfig("app")))(t)))(t)
		assert.Must(shim.Tasks.Start(ctx, &taskapi.StartRequest{ID: "alone"}))(t)
		_, err := shim.Tasks.Checkpoint(ctx, &taskapi.CheckpointTaskRequest{ID: "alone", Path: t.TempDir()})
		assert.Fails(t, err, "not supported")

		c.Node.Guest("zone").Process("app").Exit(3)
		assert.Must(shim.Tasks.Wait(ctx, &taskapi.WaitRequest{ID: "alone"}))(t)
		deleted := assert.Must(shim.Tasks.Delete(ctx, &taskapi.DeleteRequest{ID: "alone"}))(t)
		assert.Equal(t, "the exit status", deleted.GetExitStatus(), 3)
		c.Node.WantLeftovers(before)
		assert.Must(shim.Tasks.Shutdown(ctx, &taskapi.ShutdownRequest{ID: "alone"}))(t)
		<-shim.Exited
	})
}

func TestContainerWithoutAPodFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, node *zt.Node) zt.Operation {
		c := ct.Start(t, node)
		shim := assert.Must(c.StartShim(t.Context()))(t)
		request := assert.Must(c.TaskRequest("alone", ct.ContainerConfig("app")))(t)
		create := func() error {
			_, err := shim.Tasks.Create(t.Context(), request)
			return err
		}
		return zt.Operation{Run: create, Verify: func(failed bool) {
			if !failed {
				assert.Must(shim.Tasks.Delete(t.Context(), &taskapi.DeleteRequest{ID: "alone"}))(t)
			}
			assert.Equal(t, "the number of domains", len(node.Xen.Domains()), 0)
		}}
	})
}

func TestPodStatusTellsOfACrash(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, ctx := c.RunPod("pod"), t.Context()
		status := func() *sandboxapi.SandboxStatusResponse {
			return assert.Must(p.Sandbox.SandboxStatus(ctx, &sandboxapi.SandboxStatusRequest{SandboxID: p.ID}))(t)
		}
		assert.Equal(t, "the state", status().GetState(), cri.PodSandboxState_SANDBOX_READY.String())

		p.Guest.Panic("on purpose")
		exit := assert.Must(p.Sandbox.WaitSandbox(ctx, &sandboxapi.WaitSandboxRequest{SandboxID: p.ID}))(t)
		assert.Equal(t, "the exit status", exit.GetExitStatus(), pod.LostStatus)
		assert.Equal(t, "the state", status().GetState(), cri.PodSandboxState_SANDBOX_NOTREADY.String())
		assert.Contains(t, "the status", status().GetInfo()["zone"], "crashed", "Kernel panic - on purpose")
		// containerd fails its whole list of statistics for any error from one pod.
		assert.Must(p.Sandbox.SandboxMetrics(ctx, &sandboxapi.SandboxMetricsRequest{SandboxID: p.ID}))(t)
	})
}

func TestPodResourcesAreUpdated(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		resources := &cri.LinuxContainerResources{MemoryLimitInBytes: int64(quantity.GiB), CpuQuota: 50_000}
		update := &anypb.Any{Value: assert.Must(json.Marshal(map[string]any{"Resources": resources}))(t)}
		assert.Must(p.Sandbox.UpdateSandbox(t.Context(), &sandboxapi.UpdateSandboxRequest{
			Sandbox: &types.Sandbox{Extensions: map[string]*anypb.Any{"updated-resources": update}},
		}))(t)
		told := p.Guest.Resources()
		assert.Equal(t, "the limits", []uint64{told.GetMemoryBytes(), told.GetMilliCpu()}, []uint64{uint64(quantity.GiB), 500})
	})
}
