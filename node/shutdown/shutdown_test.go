package shutdown_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/shutdown"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

func suspendAll(t *testing.T, c *ct.Containerd) error {
	return shutdown.SuspendAll(t.Context(), c.Node.Machine, c.Node.Config())
}

func stored(t *testing.T, c *ct.Containerd) []string {
	return assert.Must(c.Node.Snapshots.Names("default"))(t)
}

// runSandbox starts a pod that is to be suspended to a snapshot of its own name.
func runSandbox(c *ct.Containerd, name string) *ct.Pod {
	p := c.RunPod(name, "suspend-to", name)
	p.Start("app")
	return p
}

// runLabelled starts a pod as a single node's gateway did before there was an annotation.
func runLabelled(t *testing.T, c *ct.Containerd, uid, label string) *ct.Pod {
	config := ct.PodConfig(uid)
	config.Labels = map[string]string{"sandbox.edera.dev/pod": label}
	p := assert.Must(c.TryPod(t.Context(), config))(t)
	p.Start("app")
	return p
}

func cause(c *ct.Containerd, p *ct.Pod) string {
	ending, _ := record.FindEnding(c.Node.Config(), p.Client.Pod.PodRef)
	return ending.Cause
}

func TestOnlyRunningSandboxesAreSuspended(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		runSandbox(c, "annotated")
		runLabelled(t, c, "uid-1", "uid-1")
		child := runLabelled(t, c, "child", "uid-1")
		ordinary := c.RunPod("ordinary")
		ordinary.Start("app")
		starting := c.RunPod("starting", "suspend-to", "starting")
		crashed := runSandbox(c, "crashed")
		crashed.Guest.Panic("on purpose")
		assert.Equal(t, "whether the crashed pod is ready", crashed.Ready(), false)

		for range 2 {
			assert.Check(t, suspendAll(t, c))
			assert.Equal(t, "the snapshots", stored(t, c), []string{"annotated", "sandbox-uid-1"})
		}
		for _, p := range []*ct.Pod{child, ordinary, starting} {
			assert.Equal(t, "whether "+p.Client.Pod.Name+" is ready", p.Ready(), true)
		}
		assert.Contains(t, "the cause of the crash", cause(c, crashed), "Kernel panic")
	})
}

func TestOneFailureIsMadeGood(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		for i := range 6 {
			runSandbox(c, fmt.Sprint("sandbox-", i))
		}
		c.Node.Faults.Fail("xen.WriteMemory")
		assert.Check(t, suspendAll(t, c))
		assert.Equal(t, "the number of snapshots", len(stored(t, c)), 6)
	})
}

func TestLastingFailureIsNotedAndSparesTheOthers(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		// No snapshot can have the name that follows from this UID.
		unlucky := runLabelled(t, c, "un+lucky", "un+lucky")
		runSandbox(c, "lucky")
		assert.Fails(t, suspendAll(t, c), "pod default/un+lucky was not suspended", "is not a name")
		assert.Equal(t, "the snapshots", stored(t, c), []string{"lucky"})
		assert.Contains(t, "the cause", cause(c, unlucky), "could not be suspended when its node shut down", "is not a name")
	})
}

func TestCauseIsNotedBeforeTimeRunsOut(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		p := runSandbox(c, "slow")
		release := c.Node.Faults.Stall("xen.WriteMemory")
		done := zt.Background(func() error { return suspendAll(t, c) })
		time.Sleep(time.Second)
		assert.Equal(t, "the cause", cause(c, p), "its node shut down before it had been suspended")
		release()
		assert.Check(t, <-done)
	})
}

func TestACrashDuringTheShutdownKeepsItsCause(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		// The last of these waits for its turn, and crashes meanwhile.
		var last *ct.Pod
		for i := range 5 {
			last = runSandbox(c, fmt.Sprint("sandbox-", i))
			time.Sleep(time.Second)
		}
		release := c.Node.Faults.Stall("xen.WriteMemory")
		done := zt.Background(func() error { return suspendAll(t, c) })
		time.Sleep(time.Second)
		last.Guest.Panic("on purpose")
		time.Sleep(5 * time.Second)
		crash := cause(c, last)
		assert.Contains(t, "the cause", crash, "Kernel panic")
		release()
		assert.Check(t, <-done)
		assert.Equal(t, "the cause after the shutdown", cause(c, last), crash)
	})
}
