package zone_test

import (
	"fmt"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// suspendHeap suspends a pod with a heap of 300 MiB to the snapshot "saved".
func suspendHeap(t *testing.T, node *zt.Node, version uint32) {
	t.Helper()
	parent := containerdtest.Start(t, node).RunPod("parent")
	parent.Start("app")
	request(parent.Guest, 512*mib)
	parent.Guest.SetHeap(300*mib, 0)
	parent.Guest.SetVersion(version)
	assert.Must(parent.Client.Suspend(t.Context(), "saved"))(t)
	parent.Remove()
}

func TestResumeNeedsRoomForItsHeap(t *testing.T) {
	for _, version := range []uint32{1, 2} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				suspendHeap(t, node, version)
				node.Xen.LeaveFree(220 * mib)
				before := node.Inventory()
				_, err := tryBoot(t.Context(), t, node, "refused", "resume-from", "saved")
				assert.Fails(t, err, "needs 460 MiB to resume", "can give it 211 MiB")
				assert.Equal(t, "whether it is for lack of resources", errdefs.IsResourceExhausted(err), true)
				node.WantLeftovers(before)

				child, _ := boot(t, node, "child", "restore-from", "saved")
				assert.Check(t, child.Remove())

				node.Xen.LeaveFree(480 * mib)
				_, guest := boot(t, node, "resumed", "resume-from", "saved")
				assert.Equal(t, "the size of the resumed zone", guest.Domain.Memory(), zt.WorkingSize)
			})
		})
	}
}

func TestGuestIsToldWhyItIsCapped(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		suspendHeap(t, node, 2)
		_, guest := boot(t, node, "child", "restore-from", "saved")
		node.Xen.LeaveFree(0)
		request(guest, 8*gib)
		assert.Equal(t, "whether it is starved on a full node", guest.Resources().GetStarved(), true)

		node.Xen.LeaveFree(16 * gib)
		request(guest, 8*gib)
		assert.Equal(t, "whether it is capped at its ceiling", guest.Resources().GetCapped(), true)
		assert.Equal(t, "whether it is starved at its ceiling", guest.Resources().GetStarved(), false)
	})
}

func TestHostPagesForAnOldGuest(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		suspendHeap(t, node, 1)
		_, guest := boot(t, node, "resumed", "resume-from", "saved")
		node.Xen.LeaveFree(0)

		guest.SetHeap(40*mib, 260*mib)
		request(guest, 256*mib)
		assert.Equal(t, "what is on the swap disk", guest.Paged(), 300*mib)
		assert.Equal(t, "whether it is capped", guest.Resources().GetCapped(), false)

		guest.SetHeap(40*mib, 480*mib)
		request(guest, 256*mib)
		assert.Equal(t, "what is on the disk once it has outgrown its peak", guest.Paged(), 480*mib)
		assert.Equal(t, "whether it is capped then", guest.Resources().GetCapped(), true)
	})
}
