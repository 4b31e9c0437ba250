package pod_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/task"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

const killed = 128 + int32(syscall.SIGKILL)

func asAny(t *testing.T, value any) *anypb.Any {
	return &anypb.Any{Value: assert.Must(json.Marshal(value))(t)}
}

// addExec adds an exec whose id and program are both "shell". It returns the file of its output.
func addExec(t *testing.T, p *ct.Pod, container string) (stdout string) {
	t.Helper()
	stdout = filepath.Join(t.TempDir(), "stdout")
	spec := asAny(t, specs.Process{Args: []string{"shell"}})
	request := &taskapi.ExecProcessRequest{ID: container, ExecID: "shell", Spec: spec, Stdout: stdout, Terminal: true}
	assert.Must(p.Tasks.Exec(t.Context(), request))(t)
	return stdout
}

func startExec(t *testing.T, p *ct.Pod, container string) {
	t.Helper()
	addExec(t, p, container)
	assert.Must(p.Tasks.Start(t.Context(), &taskapi.StartRequest{ID: container, ExecID: "shell"}))(t)
}

func status(t *testing.T, p *ct.Pod, container, exec string) task.Status {
	t.Helper()
	return assert.Must(p.Tasks.State(t.Context(), &taskapi.StateRequest{ID: container, ExecID: exec}))(t).GetStatus()
}

func TestContainerRunsAndExits(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		app := p.Guest.Process("app")
		assert.Equal(t, "whether it runs", app.Running(), true)

		// This is more than one chunk, and the exit must wait for all of it.
		output := strings.Repeat("line\n", 200_000)
		app.Print(output)
		app.Exit(3)
		assert.Equal(t, "the exit code", c.ExitCode(id), 3)
		assert.Equal(t, "whether the log is whole", c.Log(id) == output, true)
		assert.Equal(t, "the events", c.Events(id), []string{"create", "start", "exit", "delete"})
		assert.Equal(t, "the processes in the zone", p.Guest.Commands(), nil)
		assert.Equal(t, "whether the pod is ready", p.Ready(), true)
	})
}

func TestContainerStartFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, node *zt.Node) zt.Operation {
		p := ct.Start(t, node).RunPod("pod", "capabilities", "", "resource-policy", "static")
		p.Start("sidecar")
		config := ct.ContainerConfig("app")
		config.Linux = limited(512 * quantity.MiB)
		start := func() error {
			_, err := p.TryStart(config)
			return err
		}
		return zt.Operation{Run: start, Verify: func(failed bool) {
			if failed {
				assert.Equal(t, "the processes in the zone", p.Guest.Commands(), []string{"sidecar"})
				assert.Check(t, start())
			}
			assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), true)
			assert.Equal(t, "whether it trusts the pod's authority", p.Guest.Process("app").Trusts(), true)
			assert.Equal(t, "the zone's size", p.Guest.Domain.Memory() >= plan.MemoryFor(512*quantity.MiB), true)
		}}
	})
}

func TestPodGoesOnAfterItsImageFailsToAttach(t *testing.T) {
	for _, step := range []string{"disk.Attach", "xen.AttachDisk", "agent.MountImage"} {
		t.Run(step, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				p := c.RunPod("pod")
				c.Node.Faults.Fail(step)
				_, err := p.TryStart(ct.ContainerConfig("app"))
				assert.Fails(t, err, "injected")
				p.Start("app")
				assert.Must(p.Client.Snapshot(t.Context(), "saved"))(t)
				child := c.RunPod("child", "restore-from", "saved")
				child.Start("app")
				assert.Equal(t, "whether the child's container runs", child.Guest.Process("app").Running(), true)
			})
		})
	}
}

func TestExitIsNeverPublishedBeforeTheStart(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		assert.Must(p.Tasks.Create(t.Context(), assert.Must(c.TaskRequest("id", ct.ContainerConfig("app")))(t)))(t)
		release := c.Node.Faults.Stall("agent.Start")
		started := zt.Background(func() error {
			_, err := p.Tasks.Start(t.Context(), &taskapi.StartRequest{ID: "id"})
			return err
		})
		synctest.Wait()
		p.Guest.Process("app").Exit(0)
		zt.StillWaiting(t, "the start", started)
		assert.Equal(t, "the events during the start", c.Events("id"), []string{"create"})

		release()
		assert.Check(t, <-started)
		assert.Equal(t, "the events", c.Events("id"), []string{"create", "start", "exit"})
		assert.Must(p.Tasks.Delete(t.Context(), &taskapi.DeleteRequest{ID: "id"}))(t)
	})
}

func TestContainersExitComesAfterThoseOfItsExecs(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		release := c.Node.Faults.Stall("agent.Wait")
		startExec(t, p, id)
		p.Guest.Process("app").Exit(0)
		time.Sleep(10 * time.Second)
		before := []string{"create", "start", "exec-added shell", "exec-started shell"}
		assert.Equal(t, "the events while the exec's exit is late", c.Events(id), before)

		release()
		assert.Equal(t, "the exit code", c.ExitCode(id), 0)
		assert.Equal(t, "the events", c.Events(id), append(before, "exit shell", "exit", "delete"))
	})
}

func TestOOMIsPublishedOnceAndBeforeTheExit(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		app := p.Guest.Process("app")
		app.CountOOMKill()
		assert.Equal(t, "the events after one kill", c.Events(id), []string{"create", "start", "oom"})
		app.CountOOMKill()
		app.Exit(uint32(killed))
		assert.Equal(t, "the exit code", c.ExitCode(id), killed)
		assert.Equal(t, "the events", c.Events(id), []string{"create", "start", "oom", "oom", "exit", "delete"})
	})
}

func TestExec(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, ctx := c.RunPod("pod"), t.Context()
		id := p.Start("app")
		stdout := addExec(t, p, id)
		_, err := p.Tasks.Kill(ctx, &taskapi.KillRequest{ID: id, ExecID: "shell", Signal: 15})
		assert.Fails(t, err, "has not started")

		// Clients send a terminal's first size before the start.
		assert.Must(p.Tasks.ResizePty(ctx, &taskapi.ResizePtyRequest{ID: id, ExecID: "shell", Width: 80, Height: 24}))(t)
		assert.Must(p.Tasks.Start(ctx, &taskapi.StartRequest{ID: id, ExecID: "shell"}))(t)
		shell := p.Guest.Process("shell")
		assert.Equal(t, "the first size", shell.Terminal(), [2]uint32{80, 24})
		assert.Must(p.Tasks.ResizePty(ctx, &taskapi.ResizePtyRequest{ID: id, ExecID: "shell", Width: 132, Height: 50}))(t)
		assert.Equal(t, "the second size", shell.Terminal(), [2]uint32{132, 50})

		pids := assert.Must(p.Tasks.Pids(ctx, &taskapi.PidsRequest{ID: id}))(t).GetProcesses()
		assert.Equal(t, "the number of processes", len(pids), 2)
		assert.Equal(t, "whether a pid could be one of dom0's", pids[0].GetPid() < 1<<22, false)
		var metrics stats.Metrics
		assert.Check(t, assert.Must(p.Tasks.Stats(ctx, &taskapi.StatsRequest{ID: id}))(t).GetStats().UnmarshalTo(&metrics))
		assert.Equal(t, "the processes by the statistics", metrics.GetPids().GetCurrent(), 2)

		_, err = p.Tasks.Delete(ctx, &taskapi.DeleteRequest{ID: id, ExecID: "shell"})
		assert.Fails(t, err, "running")
		shell.Print("bye\n")
		assert.Must(p.Tasks.Kill(ctx, &taskapi.KillRequest{ID: id, ExecID: "shell", Signal: 15}))(t)
		exit := assert.Must(p.Tasks.Wait(ctx, &taskapi.WaitRequest{ID: id, ExecID: "shell"}))(t)
		assert.Equal(t, "the exit status", exit.GetExitStatus(), 143)
		assert.Must(p.Tasks.Delete(ctx, &taskapi.DeleteRequest{ID: id, ExecID: "shell"}))(t)
		assert.Equal(t, "the output", string(assert.Must(os.ReadFile(stdout))(t)), "bye\n")
		assert.Equal(t, "the processes in the zone", p.Guest.Commands(), []string{"app"})
	})
}

func TestDeletingAnExecThatNeverStartedEndsItsWait(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		addExec(t, p, id)
		waited := zt.Background(func() error {
			_, err := p.Tasks.Wait(t.Context(), &taskapi.WaitRequest{ID: id, ExecID: "shell"})
			return err
		})
		zt.StillWaiting(t, "the wait", waited)
		assert.Must(p.Tasks.Delete(t.Context(), &taskapi.DeleteRequest{ID: id, ExecID: "shell"}))(t)
		assert.Check(t, <-waited)
	})
}

func TestPauseAndResume(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p, ctx := c.RunPod("pod"), t.Context()
		id := p.Start("app")
		startExec(t, p, id)
		c.Node.Faults.Fail("agent.Pause")
		_, err := p.Tasks.Pause(ctx, &taskapi.PauseRequest{ID: id})
		assert.Fails(t, err, "injected")
		assert.Equal(t, "the status after a failed pause", status(t, p, id, ""), task.Status_RUNNING)

		assert.Must(p.Tasks.Pause(ctx, &taskapi.PauseRequest{ID: id}))(t)
		assert.Equal(t, "the exec's status", status(t, p, id, "shell"), task.Status_PAUSED)
		assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), false)
		_, err = p.Tasks.Pause(ctx, &taskapi.PauseRequest{ID: id})
		assert.Fails(t, err, "paused")
		_, err = p.Tasks.Exec(ctx, &taskapi.ExecProcessRequest{ID: id, ExecID: "x", Spec: asAny(t, specs.Process{Args: []string{"x"}})})
		assert.Fails(t, err, "paused")

		assert.Must(p.Tasks.Resume(ctx, &taskapi.ResumeRequest{ID: id}))(t)
		assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), true)
		assert.Equal(t, "the last events", c.Events(id)[4:], []string{"paused", "resumed"})
	})
}

func TestUpdateResizesAStaticZone(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod", "resource-policy", "static")
		id := p.Start("app")
		update := func(limit quantity.Bytes) error {
			resources := specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(limit))}}
			_, err := p.Tasks.Update(t.Context(), &taskapi.UpdateTaskRequest{ID: id, Resources: asAny(t, resources)})
			return err
		}
		assert.Check(t, update(quantity.GiB))
		assert.Fails(t, update(64*quantity.GiB), "not enough memory")
		assert.Equal(t, "the zone's size", p.Guest.Domain.Memory(), plan.MemoryFor(quantity.GiB))
	})
}

func TestCallWhoseAnswerIsLostRunsOnce(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		// The guest refuses to create one process twice.
		p.Guest.LoseAnswer("Create")
		id := p.Start("app")
		app := p.Guest.Process("app")
		for _, line := range []string{"one\n", "two\n", "three\n"} {
			p.Guest.LoseAnswer("Read")
			app.Print(line)
			time.Sleep(time.Second)
		}
		app.Exit(0)
		assert.Equal(t, "the exit code", c.ExitCode(id), 0)
		assert.Equal(t, "the log", c.Log(id), "one\ntwo\nthree\n")
	})
}

func TestCrashEndsEveryProcess(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		app, sidecar := p.Start("app"), p.Start("sidecar")
		startExec(t, p, app)
		p.Guest.Panic("on purpose")
		assert.Equal(t, "the exit codes", []int32{c.ExitCode(app), c.ExitCode(sidecar)}, []int32{pod.LostStatus, pod.LostStatus})
		assert.Equal(t, "the last events", c.Events(app)[4:], []string{"exit shell", "exit", "delete"})
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
		_, err := p.TryStart(ct.ContainerConfig("late"))
		assert.Fails(t, err, "Kernel panic")
	})
}
