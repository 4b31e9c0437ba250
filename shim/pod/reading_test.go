package pod_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	sandboxapi "github.com/containerd/containerd/api/runtime/sandbox/v1"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"

	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// collect makes the calls that containerd makes for each pod of a list, and after a restart.
// It returns how many processes the pod's statistics show.
func collect(t *testing.T, p *ct.Pod, container string) uint64 {
	t.Helper()
	ctx := t.Context()
	assert.Must(p.Sandbox.SandboxStatus(ctx, &sandboxapi.SandboxStatusRequest{}))(t)
	assert.Must(p.Sandbox.Platform(ctx, &sandboxapi.PlatformRequest{}))(t)
	assert.Must(p.Tasks.Connect(ctx, &taskapi.ConnectRequest{ID: container}))(t)
	assert.Must(p.Tasks.State(ctx, &taskapi.StateRequest{ID: container}))(t)
	assert.Must(p.Tasks.Stats(ctx, &taskapi.StatsRequest{ID: container}))(t)
	if pids := assert.Must(p.Tasks.Pids(ctx, &taskapi.PidsRequest{ID: container}))(t); len(pids.GetProcesses()) == 0 {
		t.Error("the container has no process, so containerd would discard it")
	}
	var metrics stats.Metrics
	response := assert.Must(p.Sandbox.SandboxMetrics(ctx, &sandboxapi.SandboxMetricsRequest{}))(t)
	assert.Check(t, response.GetMetrics().GetData().UnmarshalTo(&metrics))
	return metrics.GetPids().GetCurrent()
}

// onReadings makes the zone do something before each answer for its statistics or its processes.
func onReadings(c *ct.Containerd, act func() error) {
	c.Node.Faults.Intercept(func(_ context.Context, step string) error {
		if strings.HasSuffix(step, ".Stats") || strings.HasSuffix(step, ".Pids") {
			return act()
		}
		return nil
	})
}

func TestListsDoNotWaitForAZone(t *testing.T) {
	for name, obstruct := range map[string]func(*testing.T, *ct.Containerd, *ct.Pod){
		"paused": func(t *testing.T, _ *ct.Containerd, p *ct.Pod) { assert.Check(t, p.Guest.Domain.Pause()) },
		"failing": func(_ *testing.T, c *ct.Containerd, _ *ct.Pod) {
			onReadings(c, func() error { return errors.New("no figures") })
		},
		"dawdling": func(_ *testing.T, c *ct.Containerd, _ *ct.Pod) {
			onReadings(c, func() error {
				time.Sleep(900 * time.Millisecond)
				return nil
			})
		},
		"being saved": func(t *testing.T, c *ct.Containerd, p *ct.Pod) {
			release := c.Node.Faults.Stall("xen.Save")
			saved := zt.Background(func() error {
				_, err := p.Client.Snapshot(context.WithoutCancel(t.Context()), "saved")
				return err
			})
			zt.StillWaiting(t, "the snapshot", saved)
			t.Cleanup(func() {
				release()
				assert.Check(t, <-saved)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			ct.Run(t, func(t *testing.T, c *ct.Containerd) {
				p := c.RunPod("pod")
				id := p.Start("app")
				collect(t, p, id)
				obstruct(t, c, p)
				var waited time.Duration // This is by the bubble's clock.
				for range 20 {
					began := time.Now()
					assert.Equal(t, "the pod's processes", collect(t, p, id), 1)
					waited += time.Since(began)
					time.Sleep(time.Second)
				}
				if waited > 8*time.Second {
					t.Errorf("20 lists have waited %v for the zone", waited)
				}
			})
		})
	}
}

func TestSlowZoneStillGivesFreshStatistics(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		collect(t, p, id)
		onReadings(c, func() error {
			time.Sleep(time.Minute)
			return nil
		})
		p.Start("other")
		assert.Equal(t, "the processes before the answer", collect(t, p, id), 1)
		time.Sleep(time.Minute)
		assert.Equal(t, "the processes after it", collect(t, p, id), 2)
		time.Sleep(time.Minute) // The last answers must arrive before the test ends.
	})
}

func TestPodThatHasNeverAnsweredIsListed(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("pod")
		id := p.Start("app")
		c.Node.Faults.Stall("agent.Stats")
		assert.Must(p.Sandbox.SandboxMetrics(t.Context(), &sandboxapi.SandboxMetricsRequest{}))(t)
		_, err := p.Tasks.Stats(t.Context(), &taskapi.StatsRequest{ID: id})
		assert.Fails(t, err, "NotFound", "no statistics yet")
	})
}

func TestPodThatWaitsForRoomOrHasEndedFailsNoList(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("writer")
		app := p.Start("app")
		setFree(c, reserve)
		writeUntilPaused(t, c, p)
		assert.Must(p.Sandbox.SandboxMetrics(t.Context(), &sandboxapi.SandboxMetricsRequest{}))(t)
		p.Guest.Domain.Crash()
		c.ExitCode(app)
		assert.Must(p.Sandbox.SandboxMetrics(t.Context(), &sandboxapi.SandboxMetricsRequest{}))(t)
	})
}
