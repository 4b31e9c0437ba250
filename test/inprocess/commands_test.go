package inprocess

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/census"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

func TestListAndLogs(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		p := n.runWorkload("cpu", "2")
		p.Guest.Domain.Print("a line with \x1b[2J an escape sequence")
		time.Sleep(time.Second)
		var zones []census.Entry
		assert.Check(t, json.Unmarshal([]byte(n.edera("ls", "-o", "json")), &zones))
		got := []any{zones[0].ID, zones[0].State, zones[0].VCPUs, zones[0].MemoryBytes}
		assert.Equal(t, "the zone", got, []any{p.ID, "running", 2, 256 * quantity.MiB})
		assert.Equal(t, "another namespace's zones", n.edera("-n", "other", "ls", "-o", "json"), "[]")

		log := n.edera("logs", "agent")
		assert.Contains(t, "the console", log, "an escape sequence")
		assert.Equal(t, "whether that has reached the terminal", strings.Contains(log, "\x1b"), false)
	})
}

func TestFork(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.Node.AddCapability("database", "10.20.0.0/24")
		n.Node.AddCapability("cache", "10.30.0.0/24")
		parent := n.runWorkload("capabilities", "database")
		ids := strings.Fields(n.edera("fork", "agent", "--count", "3", "--capability", "cache"))
		assert.Equal(t, "the number of children", len(ids), 3)
		for _, id := range ids {
			child := n.wantWorkload(id)
			reach := []bool{child.Guest.CanReach("10.20.0.1:1"), child.Guest.CanReach("10.30.0.1:1")}
			assert.Equal(t, "whether it has its parent's grant, and its own", reach, []bool{false, true})
			assert.Check(t, child.Guest.WriteFile("/note", "changed by a child"))
		}
		n.wantWorkload(parent.ID)
		assert.Equal(t, "the snapshots that are left", n.snapshots(), nil)
	})
}

func TestSuspendAndResumeManyTimes(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		p := n.runWorkload()
		sandbox := p.Client.Pod.Sandbox
		for range 10 {
			saved := n.edera("suspend", "agent")
			assert.Equal(t, "the snapshots of a suspended pod", n.snapshots(), []string{saved})
			assert.Equal(t, "its pods and domains", len(n.PodIDs())+len(n.Node.Xen.Domains()), 0)
			p = n.wantWorkload(n.edera("resume", "agent"))
			assert.Equal(t, "the snapshots of a resumed pod", n.snapshots(), nil)
		}
		assert.Equal(t, "its sandbox", p.Client.Pod.Sandbox, sandbox)
		assert.Contains(t, "its file of restores", string(p.Guest.Identity().GetFiles()[plan.RestoredFile]), `"restores":10`)
	})
}

func TestResumeFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, machine *zt.Node) zt.Operation {
		n := node{ct.Start(t, machine), t}
		n.runWorkload("capabilities", "")
		saved := n.edera("suspend", "agent")
		resume := func() error { return n.tryEdera("resume", "agent") }
		return zt.Operation{Run: resume, Verify: func(failed bool) {
			if failed {
				assert.Equal(t, "the pods", n.PodIDs(), nil)
				assert.Equal(t, "the snapshots", n.snapshots(), []string{saved})
				assert.Check(t, resume())
			}
			n.wantWorkload(n.PodIDs()[0]).Remove()
		}}
	})
}

func TestInterruptedForkLeavesOnlyTheParent(t *testing.T) {
	for _, step := range []string{"agent.PageOut", "xen.WriteMemory", "xen.Restore", "agent.Restore", "cri.StartContainer"} {
		t.Run(step, func(t *testing.T) {
			run(t, func(t *testing.T, n node) {
				parent := n.runWorkload()
				release := n.Node.Faults.Stall(step)
				ctx, interrupt := context.WithCancel(t.Context())
				time.AfterFunc(5*time.Second, interrupt)
				time.AfterFunc(10*time.Second, release)
				_, err := n.command(ctx, "", "fork", "agent")
				assert.Fails(t, err, "canceled")
				time.Sleep(time.Minute)
				n.wantWorkload(parent.ID)
				assert.Equal(t, "the pods", n.PodIDs(), []string{parent.ID})
				assert.Equal(t, "the number of domains", len(n.Node.Xen.Domains()), 1)
				assert.Equal(t, "the snapshots", n.snapshots(), nil)
			})
		})
	}
}

func TestKubeletsPodIsLeftToIt(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		config := ct.PodConfig("agent")
		config.Annotations[plan.KubeletAnnotation] = "api"
		p := assert.Must(n.TryPod(t.Context(), config))(t)
		p.Start("app")
		assert.Fails(t, n.tryEdera("fork", "agent"), "kubelet", "Fork")
		assert.Fails(t, n.tryEdera("suspend", "agent"), "kubelet", "Sandbox")
		n.edera("snapshot", "create", "agent", "allowed")
		assert.Equal(t, "whether it runs", p.Guest.Process("app").Running(), true)
	})
}

func TestRestoreIsRefusedToARetryAndToAnotherNamespace(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.runWorkload()
		n.edera("snapshot", "create", "agent", "saved")
		retry := ct.PodConfig("retry", "restore-from", "saved")
		retry.Metadata.Attempt = 1
		_, err := n.TryPod(t.Context(), retry)
		assert.Fails(t, err, "attempt 1", "undo")
		stranger := ct.PodConfig("stranger", "restore-from", "saved")
		stranger.Metadata.Namespace = "other"
		_, err = n.TryPod(t.Context(), stranger)
		assert.Fails(t, err, "no snapshot", `"other"`)
	})
}

func TestSnapshotListShowsLineageAndDamage(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.runWorkload()
		for _, name := range []string{"first", "second", "broken"} {
			n.edera("snapshot", "create", "agent", name)
			time.Sleep(time.Second)
		}
		truncate(t, n.Node.Snapshots.Path("snapshots", "default", "broken", "memory"), 1)
		assert.Contains(t, "the list", n.edera("snapshot", "ls"), "\nfirst", "\n└─ second", "damaged")
		n.edera("snapshot", "rm", "broken", "first")
		n.wantWorkload(n.edera("restore", "second"))
		assert.Equal(t, "what others than root may read", readableByOthers(t, n.Node.Snapshots.Path("snapshots")), nil)
	})
}

func TestFullStoreRefusesASuspend(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		p := n.runWorkload()
		// This is above the reserve, but not by the size of the zone's memory.
		n.Node.Store.SetFree(600 * quantity.MiB)
		assert.Fails(t, n.tryEdera("suspend", "agent"), "is full", "store.reserve")
		n.wantWorkload(p.ID)
		assert.Equal(t, "the snapshots", n.snapshots(), nil)
	})
}

func TestGrantsFollowTheCommandLine(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.Node.AddCapability("database", "10.20.0.0/24")
		open := n.RunPod("open")
		assert.Fails(t, n.tryEdera("grant", open.ID, "database"), "not restricted")

		p := n.runWorkload("capabilities", "")
		reaches := func() bool { return p.Guest.CanReach("10.20.0.1:5432") }
		assert.Fails(t, n.tryEdera("grant", "agent", "absent"), "absent")
		n.edera("grant", "agent", "database")
		assert.Equal(t, "whether it reaches what was granted", reaches(), true)
		n.edera("revoke", "agent", "database")
		assert.Equal(t, "whether it reaches what was revoked", reaches(), false)

		assert.Check(t, p.Client.Hold(t.Context(), []string{"database"}, func() error {
			assert.Equal(t, "whether it reaches what is held", reaches(), true)
			return nil
		}))
		assert.Equal(t, "whether it reaches what was held", reaches(), false)

		n.edera("grant", "agent", "database")
		n.edera("capability", "rm", "database")
		assert.Equal(t, "whether it reaches what was removed", reaches(), false)
		granted := assert.Must(p.Client.Grants(t.Context()))(t).GetGranted()
		assert.Equal(t, "whether it keeps the name", slices.Contains(granted, "database"), true)
	})
}

func TestSuspendKeepsItsSnapshotIfContainerdNeverRemovesThePod(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.runWorkload()
		release := n.Node.Faults.Stall("cri.RemovePodSandbox")
		zt.TimesOut(t, 5*time.Minute, func() { assert.Fails(t, n.tryEdera("suspend", "agent"), "remove pod") })
		time.Sleep(time.Second)
		release()
		id := n.edera("resume", "agent")
		n.wantWorkload(id)
		assert.Equal(t, "the pods", n.PodIDs(), []string{id})
	})
}
