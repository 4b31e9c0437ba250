package inprocess

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	daemon "github.com/edera-shim/edera/node"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

func (n node) collect() {
	n.t.Helper()
	assert.Check(n.t, daemon.Collect(n.t.Context(), n.Node.Machine, n.Node.Config()))
}

func (n node) marks() []string {
	return assert.Must(filepath.Glob(n.Node.Snapshots.Path("temporary", "*", "*")))(n.t)
}

// beginFork does what "edera fork" does up to the start of the children. Closing the result is what SIGKILL would do.
func (n node) beginFork(p *ct.Pod, name string) *snapshot.Temporary {
	temporary := assert.Must(n.Node.Snapshots.NewTemporary("default", name, p.ID))(n.t)
	assert.Must(p.Client.Snapshot(n.t.Context(), name))(n.t)
	return temporary
}

func TestForkLeavesTheParentOrItsSnapshotAtEachStep(t *testing.T) {
	// The zone keeps trying to take its own CPU share again, so the fork need not fail over that.
	zt.FailEachStep(t, []string{"xen.SetCPU"}, func(t *testing.T, machine *zt.Node) zt.Operation {
		n := node{ct.Start(t, machine), t}
		parent := n.runWorkload()
		// The first snapshot gives the parent a swap disk, which stays.
		assert.Check(t, n.beginFork(parent, "first").Remove())
		var failure error
		fork := func() error {
			failure = n.tryEdera("fork", "agent")
			return failure
		}
		return zt.Operation{Run: fork, Verify: func(bool) {
			time.Sleep(2 * time.Hour)
			n.collect()
			assert.Equal(t, "the marks", n.marks(), nil)
			if parent.Ready() {
				n.wantWorkload(parent.ID)
				assert.Equal(t, "the snapshots", n.snapshots(), nil)
				return
			}
			assert.Equal(t, "the number of snapshots", len(n.snapshots()), 1)
			assert.Fails(t, failure, "the pod has ended", "restore "+n.snapshots()[0])
			n.wantWorkload(n.edera("restore", n.snapshots()[0])).Remove()
		}}
	})
}

func TestInterruptedForkKeepsItsSnapshotIfTheParentNeverThaws(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.runWorkload()
		release := n.Node.Faults.Stall("agent.Thaw")
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt)
		_, err := n.command(ctx, "", "fork", "agent")
		assert.Fails(t, err, "canceled")
		for range 60 {
			n.collect()
			time.Sleep(30 * time.Second)
		}
		release()
		assert.Equal(t, "the number of snapshots", len(n.snapshots()), 1)
		n.wantWorkload(n.edera("restore", n.snapshots()[0])).Remove()
	})
}

func TestTemporarySnapshotIsCollectedOnceNobodyUsesIt(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		parent := n.runWorkload()
		n.edera("snapshot", "create", "agent", "fork-named-by-a-user")
		temporary := n.beginFork(parent, "fork-1")
		n.collect()
		assert.Equal(t, "the number of snapshots while the fork runs", len(n.snapshots()), 2)

		temporary.Close()
		release := n.Node.Faults.Stall("cri.RunPodSandbox")
		restored := zt.Background(func() error { return n.tryEdera("restore", "fork-1") })
		time.Sleep(time.Second)
		n.collect()
		release()
		assert.Check(t, <-restored)

		n.collect()
		assert.Equal(t, "the snapshots", n.snapshots(), []string{"fork-named-by-a-user"})
		assert.Equal(t, "the marks", n.marks(), nil)
	})
}

func TestOnlyCopyOfAPodIsNotCollected(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		parent := n.runWorkload()
		n.beginFork(parent, "fork-1").Close()
		// RestorePod's snapshot names no pod, because its archive is another copy.
		unpacked := assert.Must(n.Node.Snapshots.NewTemporary("default", "restore-pod-1", ""))(t)
		n.edera("snapshot", "create", "agent", "restore-pod-1")
		unpacked.Close()
		n.beginFork(parent, "fork-2").Close()
		assert.Check(t, os.Truncate(n.Node.Snapshots.Path("temporary", "default", "fork-2"), 0))

		assert.Check(t, parent.Guest.Domain.Destroy())
		time.Sleep(time.Minute)
		n.collect()
		assert.Equal(t, "the snapshots", n.snapshots(), []string{"fork-1", "fork-2"})
		assert.Equal(t, "the marks", n.marks(), nil)
		n.wantWorkload(n.edera("restore", "fork-1"))
	})
}

func TestFailedCheckpointNamesWhatHasSurvived(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		p := n.runWorkload()
		n.Node.Faults.Fail("xen.WriteMemory")
		assert.Fails(t, n.tryEdera("snapshot", "create", "agent", "saved"), "the pod keeps running")

		// The caller of a failed checkpoint deletes its directory, so the snapshot must be elsewhere.
		n.Node.Faults.Fail("agent.Thaw")
		_, err := p.Client.Checkpoint(t.Context(), filepath.Join(t.TempDir(), "archive"))
		assert.Equal(t, "the number of snapshots", len(n.snapshots()), 1)
		assert.Fails(t, err, "the pod has ended", "default/"+n.snapshots()[0])
		n.wantWorkload(n.edera("restore", n.snapshots()[0]))
	})
}

func TestSlowThawOutlivesItsCaller(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		p := n.runWorkload()
		ctx, interrupt := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, interrupt)
		time.AfterFunc(110*time.Second, n.Node.Faults.Stall("agent.Thaw"))
		_, err := n.command(ctx, "", "fork", "agent")
		assert.Fails(t, err, "canceled")
		time.Sleep(time.Hour)
		n.wantWorkload(p.ID)
		assert.Equal(t, "the snapshots", n.snapshots(), nil)
	})
}
