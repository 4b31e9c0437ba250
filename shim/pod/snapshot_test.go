package pod_test

import (
	"context"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/task"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

func limited(memory quantity.Bytes) *cri.LinuxContainerConfig {
	return &cri.LinuxContainerConfig{Resources: &cri.LinuxContainerResources{MemoryLimitInBytes: int64(memory)}}
}

// runWorkload starts a pod with the container "app", and with state in its memory and on its disk.
func runWorkload(t *testing.T, c *ct.Containerd, annotations ...string) *ct.Pod {
	t.Helper()
	p := c.RunPod("parent", annotations...)
	p.Start("app")
	p.Guest.Remember("counter", "7")
	assert.Check(t, p.Guest.WriteFile("/note", "written"))
	return p
}

// restore starts a pod from a snapshot of runWorkload's.
func restore(t *testing.T, c *ct.Containerd, name string, annotations ...string) *ct.Pod {
	t.Helper()
	p := c.RunPod(name, annotations...)
	p.Start("app")
	return p
}

// wantRunning wants the workload to run, with its state.
func wantRunning(t *testing.T, p *ct.Pod) {
	t.Helper()
	if !p.Ready() {
		t.Fatal("the pod has ended")
	}
	assert.Equal(t, "whether the container runs", p.Guest.Process("app").Running(), true)
	assert.Equal(t, "the counter in memory", p.Guest.Recall("counter"), "7")
	assert.Equal(t, "the file on disk", assert.Must(p.Guest.ReadFile("/note"))(t), "written")
	assert.Equal(t, "the zone's size", uint64(p.Guest.Domain.Memory()), p.Guest.Resources().GetZoneBytes())
}

func stored(t *testing.T, c *ct.Containerd) []string {
	return assert.Must(c.Node.Snapshots.Names("default"))(t)
}

func manifest(t *testing.T, c *ct.Containerd, name string) *snapshot.Manifest {
	s := assert.Must(c.Node.Snapshots.Open("default", name))(t)
	defer s.Close()
	return s.Manifest
}

func TestSnapshotThawsTheParentAndRestoresAChild(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		parent := c.RunPod("parent")
		app := parent.Start("app")
		startExec(t, parent, app)
		parent.Guest.Process("app").Print("the parent's\n")
		parent.Guest.Remember("counter", "7")
		assert.Check(t, parent.Guest.WriteFile("/note", "written"))
		assert.Must(parent.Client.Snapshot(t.Context(), "saved"))(t)
		wantRunning(t, parent)
		assert.Equal(t, "the status of the parent's exec", status(t, parent, app, "shell"), task.Status_RUNNING)
		parent.Guest.Remember("counter", "8")
		assert.Check(t, parent.Guest.WriteFile("/note", "changed"))

		child := c.RunPod("child", "restore-from", "saved")
		restored := child.Start("app")
		wantRunning(t, child)
		assert.Equal(t, "the child's processes", child.Guest.Commands(), []string{"app"})
		child.Guest.Process("app").Print("the child's\n")
		child.Guest.Process("app").Exit(3)
		assert.Equal(t, "the child's exit code", c.ExitCode(restored), 3)
		assert.Equal(t, "the child's log", c.Log(restored), "the child's\n")
		assert.Equal(t, "whether the parent's container runs", parent.Guest.Process("app").Running(), true)
	})
}

func TestLineageIsRecorded(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		parent := runWorkload(t, c)
		first := assert.Must(parent.Client.Snapshot(t.Context(), "first"))(t).GetId()
		second := assert.Must(parent.Client.Snapshot(t.Context(), "second"))(t).GetId()
		child := restore(t, c, "child", "restore-from", "second")
		assert.Must(child.Client.Snapshot(t.Context(), "third"))(t)
		third := manifest(t, c, "third")
		assert.Equal(t, "the ancestors", third.Ancestors, []string{second, first})
		assert.Equal(t, "the restores", third.Pod.Restores, 1)

		// No snapshot depends on another.
		assert.Check(t, c.Node.Snapshots.Remove("default", "second"))
		wantRunning(t, restore(t, c, "grandchild", "restore-from", "third"))
	})
}

func TestSuspendAndResume(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("database", "10.20.0.0/24")
		p := runWorkload(t, c, "capabilities", "")
		assert.Must(p.Client.Grant(t.Context(), "database"))(t)
		assert.Must(p.Client.Snapshot(t.Context(), "running"))(t)
		_, err := c.TryPod(t.Context(), ct.PodConfig("wrong", "resume-from", "running"))
		assert.Fails(t, err, "running", "restore-from")

		assert.Must(p.Client.Suspend(t.Context(), "asleep"))(t)
		assert.Equal(t, "the domains of a suspended pod", len(c.Node.Xen.Domains()), 0)
		resumed := restore(t, c, "resumed", "resume-from", "asleep")
		wantRunning(t, resumed)
		assert.Equal(t, "its sandbox", resumed.Client.Pod.Sandbox, p.Client.Pod.Sandbox)
		assert.Equal(t, "whether it has kept its grant", resumed.Guest.CanReach("10.20.0.1:80"), true)

		_, err = c.TryPod(t.Context(), ct.PodConfig("twin", "resume-from", "asleep"))
		assert.Fails(t, err, "only one")
	})
}

func TestSnapshotFailsCleanlyAtEachStep(t *testing.T) {
	// A zone that does not get its own CPU share back at once gets it a moment later.
	zt.FailEachStep(t, []string{"xen.SetCPU"}, func(t *testing.T, node *zt.Node) zt.Operation {
		return saveAgain(t, ct.Start(t, node), false)
	})
}

func TestSuspendFailsCleanlyAtEachStep(t *testing.T) {
	// Once the snapshot is safe, a failure to destroy the zone is made good when the pod is removed.
	zt.FailEachStep(t, []string{"xen.Lookup", "xen.Destroy"}, func(t *testing.T, node *zt.Node) zt.Operation {
		return saveAgain(t, ct.Start(t, node), true)
	})
}

// saveAgain replaces an earlier snapshot. After a failure the pod runs on, and
// the earlier snapshot is whole. If the pod cannot be thawed, the new one is kept.
func saveAgain(t *testing.T, c *ct.Containerd, suspend bool) zt.Operation {
	p := runWorkload(t, c)
	p.Guest.Remember("version", "old")
	assert.Must(p.Client.Snapshot(t.Context(), "saved"))(t)
	p.Guest.Remember("version", "new")
	save := p.Client.Snapshot
	if suspend {
		save = p.Client.Suspend
	}
	var failure error
	run := func() error {
		_, failure = save(t.Context(), "saved")
		return failure
	}
	return zt.Operation{Run: run, Verify: func(failed bool) {
		want := "new"
		switch {
		case failed && strings.Contains(failure.Error(), "the snapshot was kept"):
			assert.Equal(t, "whether the pod is ready", p.Ready(), false)
		case failed:
			want = "old"
			wantRunning(t, p)
		case !suspend:
			wantRunning(t, p)
		}
		child := restore(t, c, "child", "restore-from", "saved")
		wantRunning(t, child)
		assert.Equal(t, "the version in the snapshot", child.Guest.Recall("version"), want)
		child.Remove()
	}}
}

func TestFirstSnapshotCanBeRepeatedAfterItsSwapDiskFails(t *testing.T) {
	for _, step := range []string{"xen.Host", "disk.Attach", "xen.AttachDisk"} {
		t.Run(step, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				p := runWorkload(t, c)
				before := c.Node.Inventory()
				c.Node.Faults.Fail(step)
				_, err := p.Client.Snapshot(t.Context(), "saved")
				assert.Fails(t, err, "injected")
				assert.Equal(t, "the snapshots", stored(t, c), nil)
				c.Node.WantLeftovers(before)
				assert.Must(p.Client.Snapshot(t.Context(), "saved"))(t)
				wantRunning(t, restore(t, c, "child", "restore-from", "saved"))
			})
		})
	}
}

func TestCancelledSuspendLeavesThePodRunning(t *testing.T) {
	for _, step := range []string{"agent.PageOut", "cri.ContainerStatus", "agent.Freeze", "xen.WriteMemory", "disk.Clone"} {
		t.Run(step, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				p := runWorkload(t, c)
				release := c.Node.Faults.Stall(step)
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(5*time.Second, cancel)
				_, err := p.Client.Suspend(ctx, "asleep")
				assert.Fails(t, err, "canceled")
				synctest.Wait()
				release()
				time.Sleep(time.Second)
				wantRunning(t, p)
				assert.Equal(t, "the snapshots", stored(t, c), nil)
			})
		})
	}
}

func TestChangesWaitWhileThePodIsFrozen(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		release := c.Node.Faults.Stall("xen.WriteMemory")
		saved := zt.Background(func() error {
			_, err := p.Client.Snapshot(t.Context(), "saved")
			return err
		})
		zt.StillWaiting(t, "the snapshot", saved)
		assert.Equal(t, "whether the zone is frozen", p.Guest.Frozen(), true)
		assert.Equal(t, "its size", p.Guest.Domain.Memory(), zt.FrozenSize)
		started := zt.Background(func() error {
			_, err := p.TryStart(ct.ContainerConfig("late"))
			return err
		})
		zt.StillWaiting(t, "the start of a container", started)

		release()
		assert.Check(t, <-saved)
		assert.Check(t, <-started)
		assert.Equal(t, "the number of saved containers", len(manifest(t, c, "saved").Containers), 1)
	})
}

func TestCrashDuringASnapshotLeavesNoDraft(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		c.Node.Faults.Stall("agent.Freeze")
		time.AfterFunc(5*time.Second, func() { p.Guest.Panic("on purpose") })
		_, err := p.Client.Snapshot(t.Context(), "saved")
		assert.Fails(t, err, "Kernel panic")
		assert.Equal(t, "the snapshots", stored(t, c), nil)
	})
}

func TestRestoredContainersKeepTheirOutcomes(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		parent := runWorkload(t, c)
		for name, code := range map[string]int32{"finished": 0, "failed": 1, "stopped": 0} {
			id := parent.Start(name)
			parent.Guest.Process(name).Exit(uint32(code))
			assert.Equal(t, "the exit code", c.ExitCode(id), code)
		}
		assert.Must(parent.Client.Snapshot(t.Context(), "saved"))(t)

		child := c.RunPod("child", "restore-from", "saved")
		assert.Equal(t, "the exit code of the finished container", c.ExitCode(child.Start("finished")), 0)
		assert.Equal(t, "the processes after that", child.Guest.Commands(), []string{"app"})
		child.Start("failed")
		assert.Equal(t, "whether the failed container runs afresh", child.Guest.Process("failed").Running(), true)

		// A finished container has no process, and can still be killed before its start.
		assert.Must(child.Tasks.Create(t.Context(), assert.Must(c.TaskRequest("id", ct.ContainerConfig("stopped")))(t)))(t)
		assert.Must(child.Tasks.Kill(t.Context(), &taskapi.KillRequest{ID: "id", Signal: uint32(syscall.SIGKILL)}))(t)
		exit := assert.Must(child.Tasks.Wait(t.Context(), &taskapi.WaitRequest{ID: "id"}))(t)
		assert.Equal(t, "its exit status", int32(exit.GetExitStatus()), killed)
		assert.Must(child.Tasks.Delete(t.Context(), &taskapi.DeleteRequest{ID: "id"}))(t)

		// A container that the child has not started yet is part of the child's own snapshot.
		assert.Must(child.Client.Snapshot(t.Context(), "again"))(t)
		wantRunning(t, restore(t, c, "grandchild", "restore-from", "again"))
	})
}

func TestContainerMustMatchItsSnapshot(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		assert.Must(runWorkload(t, c).Client.Snapshot(t.Context(), "saved"))(t)
		child := c.RunPod("child", "restore-from", "saved")
		for want, change := range map[string]func(*cri.ContainerConfig){
			"its image is different": func(config *cri.ContainerConfig) { config.Image.Image = c.Pull("another") },
			"its command is":         func(config *cri.ContainerConfig) { config.Args = []string{"--other"} },
			"a terminal":             func(config *cri.ContainerConfig) { config.Tty = true },
			"of that name":           func(config *cri.ContainerConfig) { config.Metadata.Name = "ap" },
		} {
			config := ct.ContainerConfig("app")
			change(config)
			_, err := child.TryStart(config)
			assert.Fails(t, err, "does not match snapshot", want)
		}
		child.Start("app")
		wantRunning(t, child)
	})
}

// The state of a restored container exists once. A failed start must not use it up.
func TestRestoredContainerSurvivesAFailedCreation(t *testing.T) {
	for _, step := range []string{"agent.SetResources", "agent.Update", "agent.Trust"} {
		t.Run(step, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				assert.Must(runWorkload(t, c).Client.Snapshot(t.Context(), "saved"))(t)
				child := c.RunPod("child", "restore-from", "saved", "capabilities", "")
				config := ct.ContainerConfig("app")
				config.Linux = limited(quantity.GiB)
				c.Node.Faults.Fail(step)
				_, err := child.TryStart(config)
				assert.Fails(t, err, "injected")
				assert.Must(child.TryStart(config))(t)
				wantRunning(t, child)
				assert.Equal(t, "the processes", child.Guest.Commands(), []string{"app"})
				assert.Equal(t, "whether it trusts its new authority", child.Guest.Process("app").Trusts(), true)
			})
		})
	}
}

func TestCheckpointWritesAnArchiveAndStoresNothing(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		_, err := p.Client.Checkpoint(t.Context(), "relative.tar")
		assert.Fails(t, err, "absolute")
		archive := filepath.Join(t.TempDir(), "pod.tar")
		assert.Must(p.Client.Checkpoint(t.Context(), archive))(t)
		assert.Equal(t, "the snapshots", stored(t, c), nil)

		artifact, file, err := transfer.OpenFile(t.Context(), archive)
		assert.Check(t, err)
		defer file.Close()
		assert.Check(t, artifact.Unpack(t.Context(), c.Node.Snapshots, "default", "imported", func(_, _ quantity.Bytes) {}))
		wantRunning(t, restore(t, c, "child", "restore-from", "imported"))
	})
}

func TestSnapshotIsKeptIfItsZoneIsLost(t *testing.T) {
	t.Run("a suspend whose caller has gone", func(t *testing.T) {
		ct.Run(t, func(t *testing.T, c *ct.Containerd) {
			p := runWorkload(t, c)
			release := c.Node.Faults.Stall("disk.Clone")
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			_, err := p.Client.Suspend(ctx, "asleep")
			assert.Fails(t, err, "deadline")
			synctest.Wait()
			c.Node.Faults.Fail("agent.Thaw")
			release()
			assert.Equal(t, "whether the pod is ready", p.Ready(), false)
			wantRunning(t, restore(t, c, "resumed", "resume-from", "asleep"))
		})
	})
	t.Run("a checkpoint", func(t *testing.T) {
		ct.Run(t, func(t *testing.T, c *ct.Containerd) {
			p := runWorkload(t, c)
			c.Node.Faults.Fail("agent.Thaw")
			_, err := p.Client.Checkpoint(t.Context(), filepath.Join(t.TempDir(), "pod.tar"))
			name := "checkpoint-" + p.ID[:13]
			assert.Fails(t, err, "the snapshot was kept as default/"+name)
			wantRunning(t, restore(t, c, "child", "restore-from", name))
		})
	})
}

func TestPodCanBeRemovedDuringASaveThatNeverEnds(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		p := ct.Start(t, node).RunPod("pod")
		p.Start("app")
		release := node.Faults.Stall("xen.WriteMemory")
		saved := make(chan error)
		go func() {
			_, err := p.Client.Snapshot(t.Context(), "saved")
			saved <- err
		}()
		time.Sleep(time.Second)
		// On Xen, the end of the domain is what ends the call.
		go func() {
			_, _ = p.Guest.Domain.Wait(t.Context())
			release()
		}()
		began := time.Now()
		p.Remove()
		if took := time.Since(began); took > time.Minute {
			t.Errorf("the removal has taken %v", took)
		}
		assert.Fails(t, <-saved, "cancelled its snapshot")
	})
}

// Such a guest may still know which frames an ancestor's keeper held, and would map the wrong ones.
func TestChildThatStartedWithoutItsKeeperGetsNoneAfterASnapshot(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		parent := c.RunPod("parent", "virt-backend", "pvh")
		parent.Start("app")
		assert.Must(parent.Client.Snapshot(t.Context(), "saved"))(t)
		c.Node.Faults.Fail("xen.Run") // The keeper stays paused until the second child starts.
		alone := c.RunPod("first", "restore-from", "saved")
		sharing := c.RunPod("second", "restore-from", "saved")
		for child, shares := range map[*ct.Pod]bool{alone: false, sharing: true} {
			child.Start("app")
			assert.Equal(t, "whether it shares frames at first", child.Guest.SharesFrames(), shares)
			assert.Must(child.Client.Snapshot(t.Context(), "again"))(t)
			assert.Equal(t, "whether it does after a snapshot", child.Guest.SharesFrames(), shares)
		}
	})
}
