package pod_test

import (
	"syscall"
	"testing"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"

	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/pod"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// A hostile zone may hold back any answer. None of that may hold up the host for ever.

func TestCallToASilentZoneTimesOut(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		p.Start("app")
		c.Node.Faults.Stall("agent.Create")
		zt.TimesOut(t, 2*time.Minute, func() {
			_, err := p.TryStart(ct.ContainerConfig("other"))
			assert.Fails(t, err, "did not answer within 2m")
		})
	})
}

func TestZoneIsDestroyedIfAContainerOutlivesSIGKILL(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		p.Guest.Process("app").Unkillable()
		zt.TimesOut(t, time.Minute, func() {
			assert.Must(p.Tasks.Kill(t.Context(), &taskapi.KillRequest{ID: id, Signal: uint32(syscall.SIGKILL)}))(t)
			assert.Equal(t, "the exit code", c.ExitCode(id), pod.LostStatus)
		})
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
	})
}

func TestZoneIsDestroyedIfAnExecOutlivesItsContainer(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		startExec(t, p, id)
		p.Guest.Process("shell").Unkillable()
		zt.TimesOut(t, time.Minute, func() {
			p.Guest.Process("app").Exit(0)
			assert.Equal(t, "the exit code", c.ExitCode(id), 0)
		})
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
	})
}

func TestExitDoesNotWaitForEverForOutput(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		c.Node.Faults.Stall("agent.Read")
		id := p.Start("app")
		app := p.Guest.Process("app")
		app.Print("never sent")
		// A minute for the zone to send it, and then ten seconds for the reader to take it.
		zt.TimesOut(t, time.Minute+10*time.Second, func() {
			app.Exit(5)
			assert.Equal(t, "the exit code", c.ExitCode(id), 5)
		})
	})
}

func TestZoneThatLosesAProcessIsDestroyed(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		time.Sleep(time.Second)
		c.Node.Faults.Fail("agent.Wait")
		p.Guest.Disconnect()
		assert.Equal(t, "the exit code", c.ExitCode(id), pod.LostStatus)
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
	})
}

func TestSnapshotOfASilentZoneTimesOut(t *testing.T) {
	// The zone gets two minutes, and a second for each MiB that it has at that step.
	for step, timeout := range map[string]time.Duration{
		"agent.PageOut": 2*time.Minute + 256*time.Second,
		"agent.Freeze":  2*time.Minute + 160*time.Second,
	} {
		t.Run(step, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				p := runWorkload(t, c)
				c.Node.Faults.Stall(step)
				zt.TimesOut(t, timeout, func() {
					_, err := p.Client.Snapshot(t.Context(), "saved")
					assert.Fails(t, err, "did not answer")
				})
				wantRunning(t, p)
			})
		})
	}
}

func TestZoneThatDoesNotThawIsDestroyed(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		c.Node.Faults.Stall("agent.Thaw")
		// The limit grows by a second for each MiB that the zone has after its page-out.
		zt.TimesOut(t, 2*time.Minute+160*time.Second, func() {
			_, err := p.Client.Snapshot(t.Context(), "saved")
			assert.Fails(t, err, "after a snapshot")
		})
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
		wantRunning(t, restore(t, c, "child", "restore-from", "saved"))
	})
}

func TestSnapshotGoesOnWhenTheZoneStopsShrinking(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runWorkload(t, c)
		p.Guest.Domain.StickBalloon(true)
		// It gets two seconds after the page-out, and two after the freeze.
		zt.TimesOut(t, 4*time.Second, func() { assert.Must(p.Client.Snapshot(t.Context(), "saved"))(t) })
		wantRunning(t, restore(t, c, "child", "restore-from", "saved"))
	})
}
