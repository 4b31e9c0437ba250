package pod_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

const (
	mib = quantity.MiB
	// reserve is what the ledger keeps for running zones when store.reserve is 0.
	reserve = 512 * mib
)

func runNamed(t *testing.T, c *ct.Containerd, name string) *ct.Pod {
	t.Helper()
	p := restore(t, c, name)
	p.Guest.Remember("counter", "7")
	assert.Check(t, p.Guest.WriteFile("/note", "written"))
	return p
}

func promised(t *testing.T, c *ct.Containerd) quantity.Bytes {
	t.Helper()
	synctest.Wait()
	return assert.Must(ledger.Space{Config: c.Node.Config()}.Promised())(t)
}

func setFree(c *ct.Containerd, free quantity.Bytes) {
	synctest.Wait()
	c.Node.Store.SetFree(free)
	synctest.Wait()
}

// writeUntilPaused writes as a kernel would that ignores its limit.
func writeUntilPaused(t *testing.T, c *ct.Containerd, p *ct.Pod) {
	t.Helper()
	for p.Guest.Domain.State() == hypervisor.Running {
		assert.Check(t, c.Node.Store.WriteRaw(p.Guest.Hostname(), 16*mib))
	}
	assert.Equal(t, "the writer's state", p.Guest.Domain.State(), hypervisor.Paused)
}

func TestWriterGetsENOSPCAndItsNeighbourGoesOn(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		store := c.Node.Store
		writer, neighbour := runNamed(t, c, "writer"), runNamed(t, c, "neighbour")
		setFree(c, reserve+200*mib)
		var err error
		for err == nil {
			err = store.Write("writer", 4*mib)
		}
		assert.Equal(t, "the writer's error", errors.Is(err, syscall.ENOSPC), true)
		assert.Equal(t, "the writer's state", writer.Guest.Domain.State(), hypervisor.Running)
		assert.Check(t, store.Write("neighbour", 32*mib))

		assert.Check(t, store.Delete("writer", 300*mib))
		assert.Check(t, store.Write("writer", 100*mib))
		wantRunning(t, writer)
		wantRunning(t, neighbour)
	})
}

func TestWriterThatIgnoresItsLimitWaitsForRoom(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		writer, neighbour := runNamed(t, c, "writer"), runNamed(t, c, "neighbour")
		setFree(c, reserve+200*mib)
		writeUntilPaused(t, c, writer)
		time.Sleep(time.Hour)
		assert.Equal(t, "its state an hour later", writer.Guest.Domain.State(), hypervisor.Paused)
		assert.Check(t, c.Node.Store.Write("neighbour", 16*mib))
		wantRunning(t, neighbour)

		setFree(c, quantity.TiB)
		assert.Check(t, c.Node.Store.WriteRaw("writer", quantity.GiB))
		wantRunning(t, writer)
	})
}

func TestZoneThatWaitsForRoomCanBeKilled(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := c.RunPod("writer")
		app := p.Start("app")
		setFree(c, reserve)
		writeUntilPaused(t, c, p)
		_, err := p.Tasks.Stats(t.Context(), &taskapi.StatsRequest{ID: app})
		assert.Fails(t, err, "paused until the node's store has room")
		zt.TimesOut(t, 10*time.Second, func() {
			for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
				assert.Must(p.Tasks.Kill(t.Context(), &taskapi.KillRequest{ID: app, Signal: uint32(signal)}))(t)
			}
			c.ExitCode(app)
		})
		assert.Equal(t, "the space that is still promised", promised(t, c), 0)
	})
}

func TestZonesWaitWhileSomethingElseHasFilledTheStore(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		pods := []*ct.Pod{runNamed(t, c, "a"), runNamed(t, c, "b")}
		setFree(c, 0)
		for _, p := range pods {
			assert.Equal(t, "the state", p.Guest.Domain.State(), hypervisor.Paused)
		}
		setFree(c, reserve)
		for _, p := range pods {
			assert.Check(t, c.Node.Store.Write(p.Guest.Hostname(), 16*mib))
			wantRunning(t, p)
		}
	})
}

func TestZoneEndsAtALostWrite(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runNamed(t, c, "writer")
		setFree(c, reserve)
		assert.Check(t, c.Node.Store.WriteRaw("writer", 2*reserve))
		assert.Equal(t, "whether the pod is ready", p.Ready(), false)
		_, err := p.Client.Snapshot(t.Context(), "damaged")
		assert.Fails(t, err, "a write to the zone's disk was lost")
	})
}

func TestSiblingsThatFitAreSuspendedAndTheOthersGoOn(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		var pods []*ct.Pod
		for i := range 5 {
			pods = append(pods, runNamed(t, c, fmt.Sprint("sibling-", i)))
		}
		// Each has 256 MiB of memory, so there is room for two.
		setFree(c, reserve+promised(t, c)+600*mib)
		release := c.Node.Faults.Stall("agent.PageOut")
		var results []<-chan error
		for _, p := range pods {
			results = append(results, zt.Background(func() error {
				_, err := p.Client.Suspend(t.Context(), p.Guest.Hostname())
				return err
			}))
		}
		synctest.Wait()
		release()
		for i, result := range results {
			if err := <-result; err != nil {
				assert.Fails(t, err, "is full")
				wantRunning(t, pods[i])
			}
		}
		saved := stored(t, c)
		assert.Equal(t, "the number of snapshots", len(saved), 2)
		for _, name := range saved {
			wantRunning(t, restore(t, c, name+"-again", "resume-from", name))
		}
	})
}

func TestPodGoesOnIfTheStoreFillsInMidSuspend(t *testing.T) {
	for _, step := range []string{"agent.PageOut", "agent.Freeze", "disk.Allocate", "xen.Save", "xen.WriteMemory"} {
		for _, free := range []quantity.Bytes{0, 100 * mib} {
			t.Run(fmt.Sprintf("%v free at %s", free, step), func(t *testing.T) {
				ct.Run(t, func(t *testing.T, c *ct.Containerd) { fillInMidSuspend(t, c, step, free) })
			})
		}
	}
}

func fillInMidSuspend(t *testing.T, c *ct.Containerd, step string, free quantity.Bytes) {
	p := runWorkload(t, c)
	before := promised(t, c)
	release := c.Node.Faults.Stall(step)
	result := zt.Background(func() error {
		_, err := p.Client.Suspend(t.Context(), "saved")
		return err
	})
	time.Sleep(5 * time.Second)
	setFree(c, free)
	release()
	err := <-result
	// The store stays full for longer than any call may take.
	time.Sleep(time.Hour)
	setFree(c, quantity.TiB)
	time.Sleep(time.Minute)
	if err == nil {
		// The remainder has got its blocks.
		assert.Contains(t, "the steps after which it can be saved", "disk.Allocate xen.Save xen.WriteMemory", step)
		p = restore(t, c, "child", "resume-from", "saved")
	} else {
		assert.Fails(t, err, "store")
		assert.Equal(t, "the snapshots", stored(t, c), nil)
	}
	wantRunning(t, p)
	assert.Equal(t, "the space that is promised", promised(t, c), before)
	assert.Must(p.Client.Snapshot(t.Context(), "later"))(t)
}

func TestForksNeedLittleRoom(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		assert.Must(runWorkload(t, c).Client.Snapshot(t.Context(), "saved"))(t)
		setFree(c, reserve+promised(t, c)+20*mib)
		wantRunning(t, restore(t, c, "child", "restore-from", "saved"))
	})
}
