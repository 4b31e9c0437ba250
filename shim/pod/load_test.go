package pod_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// awaitOldZone lets a zone that a load has replaced end, which it does in the background.
func awaitOldZone() { time.Sleep(5 * time.Second) }

// load loads a snapshot, and points the pod at its new guest and record.
func load(t *testing.T, c *ct.Containerd, p *ct.Pod, name string) {
	t.Helper()
	assert.Must(p.Client.Load(t.Context(), name, ""))(t)
	time.Sleep(time.Minute) // The old zone ends in the background, and then the pod makes a blank.
	*p = *c.Pod(p.ID)
}

// saveAndChange takes the snapshot "saved" of runWorkload's state, and then changes that state.
func saveAndChange(t *testing.T, p *ct.Pod) {
	t.Helper()
	assert.Must(p.Client.Snapshot(t.Context(), "saved"))(t)
	p.Guest.Remember("counter", "8")
	assert.Check(t, p.Guest.WriteFile("/note", "changed"))
}

// wantUnchanged wants the pod to go on in the zone and with the state that saveAndChange has left.
func wantUnchanged(t *testing.T, c *ct.Containerd, p *ct.Pod) {
	t.Helper()
	assert.Equal(t, "whether the pod is ready", p.Ready(), true)
	assert.Equal(t, "the domain's state", p.Guest.Domain.State(), hypervisor.Running)
	assert.Equal(t, "whether the zone has the pod's address", p.Guest.Connected(), true)
	assert.Equal(t, "whether the container runs", p.Guest.Process("app").Running(), true)
	assert.Equal(t, "the counter", p.Guest.Recall("counter"), "8")
	assert.Equal(t, "the file", assert.Must(p.Guest.ReadFile("/note"))(t), "changed")
	assert.Equal(t, "the record", c.Pod(p.ID).Client.Pod, p.Client.Pod)
}

func TestLoadRollsAPodBack(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		app := p.Start("app")
		p.Guest.Remember("counter", "7")
		assert.Check(t, p.Guest.WriteFile("/note", "written"))
		p.Guest.Process("app").Print("before the snapshot\n")
		saveAndChange(t, p)
		p.Guest.Process("app").Print("after the snapshot\n")
		startExec(t, p, app)
		time.Sleep(time.Second)
		before := p.Guest.Identity()

		load(t, c, p, "saved")
		wantRunning(t, p)
		assert.Equal(t, "the domains with the blank", len(c.Node.Xen.Domains()), 2)
		assert.Equal(t, "the addresses", p.Guest.Identity().GetNetwork().GetAddresses(), before.GetNetwork().GetAddresses())
		assert.Equal(t, "whether the zone has them", p.Guest.Connected(), true)
		assert.Equal(t, "whether its entropy is new", string(p.Guest.Identity().GetEntropy()) != string(before.GetEntropy()), true)
		assert.Equal(t, "the sandbox id", c.Pod(p.ID).Client.Pod.Sandbox, p.Client.Pod.Sandbox)
		exit := assert.Must(p.Tasks.Wait(t.Context(), &taskapi.WaitRequest{ID: app, ExecID: "shell"}))(t)
		assert.Equal(t, "the exec's status", int32(exit.GetExitStatus()), killed)
		assert.Must(p.Tasks.Delete(t.Context(), &taskapi.DeleteRequest{ID: app, ExecID: "shell"}))(t)

		startExec(t, p, app)
		assert.Equal(t, "the processes", p.Guest.Commands(), []string{"app", "shell"})
		p.Guest.Process("app").Print("after the load\n")
		p.Guest.Process("app").Exit(3)
		assert.Equal(t, "the exit code", c.ExitCode(app), 3)
		assert.Equal(t, "the log", c.Log(app), "before the snapshot\nafter the snapshot\nafter the load\n")
	})
}

func TestLoadedPodIsSavedAndResumedLikeAnyOther(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		saveAndChange(t, p)
		// The snapshot has neither this container nor its image.
		job := ct.ContainerConfig("job")
		job.Image.Image = "other"
		c.Pull("other")
		id := assert.Must(p.TryStart(job))(t)
		p.Guest.Process("job").Exit(0)
		c.ExitCode(id)
		assert.Must(p.Client.Snapshot(t.Context(), "abandoned"))(t)

		load(t, c, p, "saved")
		assert.Must(p.Client.Suspend(t.Context(), "asleep"))(t)
		assert.Equal(t, "the ancestors", manifest(t, c, "asleep").Ancestors, []string{manifest(t, c, "saved").ID})
		wantRunning(t, restore(t, c, "resumed", "resume-from", "asleep"))
	})
}

func TestHundredLoadsLeaveNothingBehind(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c, "capabilities", "")
		saveAndChange(t, p)
		load(t, c, p, "saved")
		descriptors := func() int { return len(assert.Must(os.ReadDir("/proc/self/fd"))(t)) }
		items, open, free := len(c.Node.Inventory()), descriptors(), c.Node.Store.Free()
		for range 100 {
			load(t, c, p, "saved")
		}
		wantRunning(t, p)
		assert.Equal(t, "what the node holds", len(c.Node.Inventory()), items)
		assert.Equal(t, "the free space", c.Node.Store.Free(), free)
		assert.Equal(t, "whether descriptors have leaked", descriptors() > open, false)
	})
}

// oldZoneSteps also belong to the end of the old zone, which is made good when the pod is removed.
// The third call of Host is the look at whether it should stay.
var oldZoneSteps = []string{"xen.Lookup", "xen.Destroy", "xen.Host#3"}

// loadOfSaved returns an operation that loads the snapshot "saved", and lets the old zone end.
func loadOfSaved(t *testing.T, p *ct.Pod) func() error {
	return func() error {
		defer awaitOldZone()
		_, err := p.Client.Load(t.Context(), "saved", "")
		return err
	}
}

func TestLoadFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, oldZoneSteps, func(t *testing.T, node *zt.Node) zt.Operation {
		c := ct.Start(t, node)
		p := runWorkload(t, c, "capabilities", "", "identity", "spiffe")
		saveAndChange(t, p)
		return zt.Operation{Run: loadOfSaved(t, p), Verify: func(failed bool) {
			if failed {
				wantUnchanged(t, c, p)
				return
			}
			load(t, c, p, "saved")
			wantRunning(t, p)
			assert.Equal(t, "the domains with the blank", len(c.Node.Xen.Domains()), 2)
		}}
	})
}

func TestLoadKeepsThePodsPresentGrantsAndResources(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("old", "10.20.0.0/24")
		c.Node.AddCapability("new", "10.30.0.0/24")
		p := c.RunPod("pod", "capabilities", "old")
		config := ct.ContainerConfig("app")
		config.Linux = limited(512 * quantity.MiB)
		app := assert.Must(p.TryStart(config))(t)
		saveAndChange(t, p)
		assert.Must(p.Client.Revoke(t.Context(), "old"))(t)
		assert.Must(p.Client.Grant(t.Context(), "new"))(t)
		lower := specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(256 * quantity.MiB))}}
		assert.Must(p.Tasks.Update(t.Context(), &taskapi.UpdateTaskRequest{ID: app, Resources: asAny(t, lower)}))(t)

		load(t, c, p, "saved")
		assert.Equal(t, "whether it has the snapshot's grant", p.Guest.CanReach("10.20.0.1:80"), false)
		assert.Equal(t, "whether it has the pod's grant", p.Guest.CanReach("10.30.0.1:80"), true)
		assert.Equal(t, "the container's limit", p.Guest.Process("app").MemoryLimit(), 256*quantity.MiB)
		assert.Equal(t, "what programs see", p.Guest.Resources().GetVisibleBytes(), uint64(256*quantity.MiB))
	})
}

func TestLoadAdoptsTheAuthorityThatTheSnapshotTrusts(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		assert.Must(runWorkload(t, c).Client.Snapshot(t.Context(), "open"))(t)
		other := restore(t, c, "other", "capabilities", "")
		assert.Must(other.Client.Snapshot(t.Context(), "restricted"))(t)
		p := restore(t, c, "pod", "capabilities", "")
		own := p.Guest.ProxyAuthority()

		load(t, c, p, "open")
		assert.Equal(t, "the authority for a snapshot that has none", p.Guest.ProxyAuthority(), own)
		assert.Equal(t, "whether the container trusts it", p.Guest.Process("app").Trusts(), true)
		load(t, c, p, "restricted")
		assert.Equal(t, "the authority", p.Guest.ProxyAuthority().Certificate, other.Guest.ProxyAuthority().Certificate)
	})
}

func TestLoadLeavesAPausedContainerPaused(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		app := p.Start("app")
		saveAndChange(t, p)
		assert.Must(p.Tasks.Pause(t.Context(), &taskapi.PauseRequest{ID: app}))(t)
		load(t, c, p, "saved")
		assert.Equal(t, "the status", status(t, p, app, ""), task.Status_PAUSED)
		assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), false)
		assert.Must(p.Tasks.Resume(t.Context(), &taskapi.ResumeRequest{ID: app}))(t)
		assert.Equal(t, "whether it runs after a resume", p.Guest.Process("app").Running(), true)
	})
}

func TestLoadWithTheSameTokenChangesNothing(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		saveAndChange(t, p)
		assert.Must(p.Client.Load(t.Context(), "saved", "once"))(t)
		synctest.Wait()
		c.Node.Guest("parent").Remember("counter", "9")
		assert.Must(p.Client.Load(t.Context(), "saved", "once"))(t)
		assert.Equal(t, "the counter", c.Node.Guest("parent").Recall("counter"), "9")
	})
}

func TestLoadRefuses(t *testing.T) {
	with := func(edit func(*cri.ContainerConfig)) *cri.ContainerConfig {
		config := ct.ContainerConfig("app")
		edit(config)
		return config
	}
	mounting := func(readOnly bool) *cri.ContainerConfig {
		return with(func(c *cri.ContainerConfig) {
			c.Mounts = []*cri.Mount{{HostPath: os.TempDir(), ContainerPath: "/data", Readonly: readOnly}}
		})
	}
	app, sidecar := ct.ContainerConfig("app"), ct.ContainerConfig("sidecar")
	type pod struct {
		annotations []string
		containers  []*cri.ContainerConfig
	}
	of := func(containers ...*cri.ContainerConfig) pod { return pod{containers: containers} }
	annotated := func(annotations ...string) pod { return pod{annotations, []*cri.ContainerConfig{app}} }
	for _, test := range []struct {
		want          string
		saved, loader pod
	}{
		{"it is of a restricted pod", annotated("capabilities", ""), of(app)},
		{"it is of a pod with an identity", annotated("identity", "spiffe"), of(app)},
		{"started without its socket", of(app), annotated("identity", "spiffe")},
		{"virt-backend is pv, but the snapshot has pvh", annotated("virt-backend", "pvh"), annotated("virt-backend", "pv")},
		{"cpu is 1, but the snapshot has 2", annotated("cpu", "2"), annotated("cpu", "1")},
		{"it runs in the snapshot, and not in the pod", of(app, sidecar), of(app)},
		{"it runs in the pod, and not in the snapshot", of(app), of(app, sidecar)},
		{"its image is different", of(with(func(c *cri.ContainerConfig) { c.Image.Image = "other" })), of(app)},
		{"its command is", of(with(func(c *cri.ContainerConfig) { c.Args = []string{"-v"} })), of(app)},
		{"has the writable volume", of(mounting(false)), of(mounting(false))},
		{"it had no volume at /data", of(app), of(mounting(true))},
		{"it lacks the volume at", of(mounting(true)), of(app)},
		{"is a writable share, and was a read-only share", of(mounting(true)), of(mounting(false))},
	} {
		t.Run(test.want, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				c.Pull("other")
				start := func(name string, want pod) *ct.Pod {
					p := c.RunPod(name, want.annotations...)
					for _, container := range want.containers {
						assert.Must(p.TryStart(container))(t)
					}
					return p
				}
				assert.Must(start("source", test.saved).Client.Snapshot(t.Context(), "foreign"))(t)
				p := start("pod", test.loader)
				saveAndChange(t, p)
				_ = wantRefusal(t, c, p, "foreign", test.want)
			})
		})
	}
}

func wantRefusal(t *testing.T, c *ct.Containerd, p *ct.Pod, name, want string) error {
	t.Helper()
	before := c.Node.Inventory()
	_, err := p.Client.Load(t.Context(), name, "")
	assert.Fails(t, err, want)
	wantUnchanged(t, c, p)
	c.Node.WantLeftovers(before)
	return err
}

func TestLoadRefusesASnapshotThatIsMissingOrDamaged(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		foreign := ct.PodConfig("foreign")
		foreign.Metadata.Namespace = "elsewhere"
		other := assert.Must(c.TryPod(t.Context(), foreign))(t)
		other.Start("app")
		assert.Must(other.Client.Snapshot(t.Context(), "theirs"))(t)
		p := runWorkload(t, c)
		saveAndChange(t, p)

		err := wantRefusal(t, c, p, "theirs", `no snapshot "theirs" in namespace "default"`)
		assert.Equal(t, "whether it is not found", errdefs.IsNotFound(err), true)
		_ = wantRefusal(t, c, p, "../elsewhere/theirs", "is not a name")
		path := filepath.Join(c.Node.Snapshots.Path("snapshots", "default", "saved"), snapshot.MemoryFile)
		memory := assert.Must(os.OpenFile(path, os.O_WRONLY, 0))(t)
		defer memory.Close()
		assert.Must(memory.WriteAt([]byte("!"), 20))(t)
		_ = wantRefusal(t, c, p, "saved", "checksum")
	})
}

func TestLoadRefusesAPodThatIsStillRestoring(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		saveAndChange(t, runWorkload(t, c))
		_, err := c.RunPod("child", "restore-from", "saved").Client.Load(t.Context(), "saved", "")
		assert.Fails(t, err, `["app"] are yet to be restored`)
	})
}

func inKiB(size quantity.Bytes) string { return fmt.Sprintf("%dKi", size/quantity.KiB) }

func TestLoadNeedsRoomForBothZonesButThePodsRequestOnlyOnce(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		const request = 9 * quantity.GiB
		p := runWorkload(t, c, "memory-request", inKiB(request))
		saveAndChange(t, p)
		load(t, c, p, "saved")
		_, err := c.TryPod(t.Context(), ct.PodConfig("second", "memory-request", inKiB(request)))
		assert.Fails(t, err, "not enough memory")

		// This pod is promised all that is left, less than a second zone.
		left := assert.Must(c.Node.Xen.Host())(t).Available + p.Guest.Domain.Memory() - plan.MemoryFor(request)
		c.RunPod("filler", "memory-request", inKiB(plan.WorkloadIn(left-230*quantity.MiB)))
		saveAndChange(t, p)
		err = wantRefusal(t, c, p, "saved", "not enough memory")
		assert.Equal(t, "whether it is exhausted", errdefs.IsResourceExhausted(err), true)
	})
}

// stallLoad begins a load, and returns while the pod has two zones.
func stallLoad(ctx context.Context, t *testing.T, c *ct.Containerd, p *ct.Pod) (release func(), done <-chan error) {
	release = c.Node.Faults.Stall("agent.Restore")
	done = zt.Background(func() error {
		_, err := p.Client.Load(ctx, "saved", "")
		return err
	})
	time.Sleep(time.Second)
	assert.Equal(t, "the domains", len(c.Node.Xen.Domains()), 2)
	assert.Equal(t, "the old domain's state", p.Guest.Domain.State(), hypervisor.Paused)
	return release, done
}

func TestLoadWhoseCallerGoesLeavesOneZone(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		saveAndChange(t, p)
		before := c.Node.Inventory()
		ctx, cancel := context.WithCancel(t.Context())
		release, done := stallLoad(ctx, t, c, p)
		defer release()
		cancel()
		assert.Fails(t, <-done, "cancel")
		wantUnchanged(t, c, p)
		c.Node.WantLeftovers(before)
	})
}

func TestPodThatIsRemovedDuringALoadLeavesNoZone(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		before := c.Node.Inventory()
		p := runWorkload(t, c)
		saveAndChange(t, p)
		release, done := stallLoad(t.Context(), t, c, p)
		defer release()
		p.Remove()
		assert.Fails(t, <-done)
		c.Node.WantLeftovers(before)
	})
}

func TestShimThatDiesDuringALoadLeavesNoZone(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		// The dead shim's files are made by hand, since a shim in this process keeps its locks.
		config := c.Node.Config()
		pod := record.Record{PodRef: record.PodRef{ID: "dead"}}
		lock := assert.Must(record.Claim(config, pod))(t)
		next := assert.Must(record.NewGeneration(config, pod.UUID()))(t)
		for _, spec := range []hypervisor.Spec{{UUID: pod.UUID(), Name: "old"}, {UUID: next.ID, Name: "new"}} {
			kernel := filepath.Join(config.Zone.KernelDir, config.Zone.Kernel)
			spec.Mode, spec.VCPUs, spec.Memory = hypervisor.PV, 1, 64*quantity.MiB
			spec.Kernel, spec.Initramfs = filepath.Join(kernel, "vmlinux"), filepath.Join(kernel, keeper.Initramfs)
			assert.Must(c.Node.Xen.Create(spec))(t)
		}
		assert.Check(t, lock.Close(), next.Close())
		assert.Check(t, record.Reap(c.Node.Machine, config, pod.UUID()))
		assert.Equal(t, "the domains", len(c.Node.Xen.Domains()), 0)
	})
}

func TestRevocationDuringALoadHolds(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		c.Node.AddCapability("database", "10.20.0.0/24")
		p := runWorkload(t, c, "capabilities", "database")
		saveAndChange(t, p)
		release, done := stallLoad(t.Context(), t, c, p)
		revoked := zt.Background(func() error {
			_, err := p.Client.Revoke(t.Context(), "database")
			return err
		})
		time.Sleep(time.Second)
		release()
		assert.Check(t, <-done, <-revoked)
		synctest.Wait()
		assert.Equal(t, "whether it has the grant", c.Node.Guest("parent").CanReach("10.20.0.1:80"), false)
	})
}
