package pod_test

import (
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/task"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// suspendSteps has a step from each phase of a suspend.
var suspendSteps = []string{"agent.PageOut", "cri.ContainerStatus", "agent.Freeze", "xen.WriteMemory", "disk.Clone"}

// stoppable is the workload of runWorkload, in a pod that a stop suspends to "asleep".
type stoppable struct {
	*ct.Pod
	t   *testing.T
	c   *ct.Containerd
	app string
}

func runStoppable(t *testing.T, test func(*testing.T, stoppable)) {
	t.Helper()
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c, "suspend-to", "asleep")
		filter := &cri.ContainerFilter{PodSandboxId: p.ID}
		list := assert.Must(c.ListContainers(t.Context(), &cri.ListContainersRequest{Filter: filter}))(t)
		test(t, stoppable{p, t, c, list.GetContainers()[0].GetId()})
	})
}

// signal wants the call to return before the bubble's clock has moved.
func (s stoppable) signal(signal syscall.Signal) {
	s.t.Helper()
	start := time.Now()
	assert.Must(s.Tasks.Kill(s.t.Context(), &taskapi.KillRequest{ID: s.app, Signal: uint32(signal)}))(s.t)
	assert.Equal(s.t, "the time that the call took", time.Since(start), 0)
}

func (s stoppable) stop(grace time.Duration) {
	s.t.Helper()
	request := &cri.StopContainerRequest{ContainerId: s.app, Timeout: int64(grace.Seconds())}
	assert.Must(s.c.StopContainer(s.t.Context(), request))(s.t)
}

func (s stoppable) suspend() error {
	_, err := s.Client.Suspend(s.t.Context(), "asleep")
	return err
}

// ending waits for the container's exit.
func (s stoppable) ending() record.Ending {
	s.t.Helper()
	s.c.ExitCode(s.app)
	ending, _ := record.FindEnding(s.c.Node.Config(), s.Client.Pod.PodRef)
	return ending
}

func (s stoppable) wantSuspended() {
	s.t.Helper()
	assert.Equal(s.t, "the snapshot in the ending", s.ending().Snapshot, "asleep")
	wantRunning(s.t, restore(s.t, s.c, "resumed", "resume-from", "asleep"))
}

func (s stoppable) wantUnsaved(cause ...string) {
	s.t.Helper()
	assert.Contains(s.t, "the cause", s.ending().Cause, cause...)
	time.Sleep(time.Hour)
	assert.Equal(s.t, "the snapshots", stored(s.t, s.c), nil)
}

func TestStopSuspends(t *testing.T) {
	runStoppable(t, func(t *testing.T, s stoppable) {
		s.stop(time.Hour)
		assert.Equal(t, "the saved annotations", len(manifest(t, s.c, "asleep").Pod.Config.Value.GetAnnotations()), 0)
		s.wantSuspended()
	})
}

func TestAnImagesOwnStopSignalSuspends(t *testing.T) {
	runStoppable(t, func(_ *testing.T, s stoppable) {
		s.signal(syscall.SIGQUIT)
		s.wantSuspended()
	})
}

func TestStopSignalsNeverWaitForTheSuspend(t *testing.T) {
	for _, step := range suspendSteps {
		t.Run(step, func(t *testing.T) {
			runStoppable(t, func(t *testing.T, s stoppable) {
				release := s.c.Node.Faults.Stall(step)
				for range 3 {
					s.signal(syscall.SIGTERM)
					time.Sleep(5 * time.Second)
				}
				assert.Equal(t, "the status", status(t, s.Pod, s.app, ""), task.Status_RUNNING)
				release()
				s.wantSuspended()
			})
		})
	}
}

func TestStopAndSuspendShareOneSnapshot(t *testing.T) {
	for name, signalFirst := range map[string]bool{"signal first": true, "client first": false} {
		t.Run(name, func(t *testing.T) {
			runStoppable(t, func(t *testing.T, s stoppable) {
				release := s.c.Node.Faults.Stall("xen.WriteMemory")
				if signalFirst {
					s.signal(syscall.SIGTERM)
					synctest.Wait()
				}
				suspended := zt.Background(s.suspend)
				zt.StillWaiting(t, "the suspend", suspended)
				s.signal(syscall.SIGTERM)
				release()
				assert.Check(t, <-suspended)
				s.wantSuspended()
			})
		})
	}
}

func TestStopTriesAgainAfterAFailure(t *testing.T) {
	for _, step := range suspendSteps {
		t.Run(step, func(t *testing.T) {
			runStoppable(t, func(t *testing.T, s stoppable) {
				s.c.Node.Faults.Fail(step)
				s.stop(time.Hour)
				assert.Equal(t, "the failures that were not reached", s.c.Node.Faults.Clear(), nil)
				s.wantSuspended()
			})
		})
	}
}

func TestKillCancelsASuspend(t *testing.T) {
	for _, step := range suspendSteps {
		for name, begin := range map[string]func(stoppable){
			"signal": func(s stoppable) { s.signal(syscall.SIGTERM) },
			"client": func(s stoppable) { zt.Background(s.suspend) },
		} {
			t.Run(step+"/"+name, func(t *testing.T) {
				runStoppable(t, func(_ *testing.T, s stoppable) {
					release := s.c.Node.Faults.Stall(step)
					begin(s)
					time.Sleep(5 * time.Second)
					s.signal(syscall.SIGKILL)
					// Only a call into the hypervisor or the filesystem cannot be interrupted.
					if step == "xen.WriteMemory" || step == "disk.Clone" {
						release()
					}
					start := time.Now()
					s.c.ExitCode(s.app)
					assert.Equal(s.t, "whether the exit came at once", time.Since(start) < time.Second, true)
					s.wantUnsaved(map[string]string{"signal": "its grace period ended first", "client": "was killed"}[name])
				})
			})
		}
	}
}

func TestKillSavesNothing(t *testing.T) {
	runStoppable(t, func(t *testing.T, s stoppable) {
		assert.Must(s.c.StopPodSandbox(t.Context(), &cri.StopPodSandboxRequest{PodSandboxId: s.ID}))(t)
		assert.Equal(t, "the exit code", s.c.ExitCode(s.app), killed)
		assert.Equal(t, "whether a suspend began", slices.Contains(s.c.Node.Faults.Reached(), "agent.PageOut"), false)
		s.wantUnsaved("its pod was killed without a suspend")
	})
}

func TestADyingContainerIsNotSuspended(t *testing.T) {
	t.Run("killed", func(t *testing.T) {
		runStoppable(t, func(t *testing.T, s stoppable) {
			s.Guest.Process("app").Unkillable()
			s.signal(syscall.SIGKILL)
			s.signal(syscall.SIGTERM)
			assert.Fails(t, s.suspend(), "is being killed")
			s.wantUnsaved("outlived SIGKILL")
		})
	})
	t.Run("exits meanwhile", func(t *testing.T) {
		runStoppable(t, func(_ *testing.T, s stoppable) {
			release := s.c.Node.Faults.Stall("agent.PageOut")
			s.signal(syscall.SIGTERM)
			synctest.Wait()
			s.Guest.Process("app").Exit(3)
			synctest.Wait()
			release()
			s.wantUnsaved("could not be suspended", "status 3")
		})
	})
}

func TestExitWaitsForTheOutcomeOfASuspend(t *testing.T) {
	runStoppable(t, func(t *testing.T, s stoppable) {
		release := s.c.Node.Faults.Stall("disk.Clone")
		s.signal(syscall.SIGTERM)
		time.Sleep(5 * time.Second)
		assert.Check(t, s.Guest.Domain.Destroy())
		time.Sleep(5 * time.Second)
		assert.Equal(t, "the status", status(t, s.Pod, s.app, ""), task.Status_RUNNING)
		release()
		s.wantSuspended()
	})
}

func TestEndingHasTheTrueCause(t *testing.T) {
	for want, end := range map[string]func(stoppable){
		"its zone has crashed (console: Kernel panic - on purpose)": func(s stoppable) { s.Guest.Panic("on purpose") },
		"was destroyed from outside":                                func(s stoppable) { assert.Check(s.t, s.Guest.Domain.Destroy()) },
		"its first process exited with the status 137":              func(s stoppable) { s.Guest.Process("app").Exit(137) },
		"it ran out of memory": func(s stoppable) {
			s.Guest.Process("app").CountOOMKill()
			s.Guest.Process("app").Exit(137)
		},
		"its zone cannot go on after a snapshot": func(s stoppable) {
			s.c.Node.Faults.Fail("agent.Thaw")
			_, err := s.Client.Snapshot(s.t.Context(), "other")
			assert.Fails(s.t, err, "the snapshot was kept")
		},
	} {
		t.Run(want, func(t *testing.T) {
			runStoppable(t, func(t *testing.T, s stoppable) {
				// An OOM kill that the container has outlived explains nothing.
				s.Guest.Process("app").CountOOMKill()
				time.Sleep(time.Minute)
				end(s)
				assert.Contains(t, "the cause", s.ending().Cause, want)
			})
		})
	}
}

func TestWorkspaceIsReportedAsOOMKilledOnlyIfItWas(t *testing.T) {
	for _, fatal := range []bool{false, true} {
		ct.Run(t, func(t *testing.T, c *ct.Containerd) {
			p := c.RunPod("sandbox")
			config := ct.ContainerConfig("workspace")
			config.Command = []string{workspace.Path}
			id := assert.Must(p.TryStart(config))(t)
			p.Guest.Process(workspace.Path).CountOOMKill()
			synctest.Wait()
			if fatal {
				p.Guest.Process(workspace.Path).Exit(137)
			} else {
				assert.Must(p.Client.Suspend(t.Context(), "asleep"))(t)
			}
			c.ExitCode(id)
			assert.Equal(t, "whether there was an OOM event", slices.Contains(c.Events(id), "oom"), fatal)
		})
	}
}
