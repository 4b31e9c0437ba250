package zone_test

import (
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// request returns the size that a zone has after it has asked for one.
func request(guest *zt.Guest, size quantity.Bytes) quantity.Bytes {
	guest.RequestMemory(size)
	time.Sleep(5 * time.Second)
	return guest.Domain.Memory()
}

func TestZoneFollowsItsRequestsWithinItsBounds(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod")
		assert.Check(t, z.SetContainerResources(t.Context(), 1, plan.Resources{MemoryLimit: gib}))
		assert.Equal(t, "the size once it has a limit", guest.Domain.Memory(), 256*mib)

		assert.Equal(t, "the size within the limit", request(guest, 700*mib), 700*mib)
		assert.Equal(t, "whether it is capped", guest.Resources().GetCapped(), false)
		assert.Equal(t, "the size beyond the limit", request(guest, 8*gib), plan.MemoryFor(gib))
		assert.Equal(t, "whether it is capped", guest.Resources().GetCapped(), true)
		assert.Equal(t, "the least size", request(guest, 1), 64*mib)

		assert.Check(t, z.SetContainerResources(t.Context(), 2, plan.Resources{MemoryLimit: 0}))
		assert.Equal(t, "the size with an unlimited container", request(guest, 8*gib), node.Config().Zone.MaxMemory)

		// A lower ceiling takes nothing away, and gives nothing more.
		z.DropContainer(2)
		assert.Equal(t, "the size under a lowered ceiling", request(guest, 8*gib), node.Config().Zone.MaxMemory)
	})
}

func TestInitialRequestIsAFloor(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, guest := boot(t, node, "pod", "initial-memory-request", "512Mi")
		assert.Equal(t, "the size", request(guest, 100*mib), 512*mib)
	})
}

func TestGrowthStopsAtWhatXenHasFree(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod")
		assert.Check(t, z.ResizePod(t.Context(), plan.Resources{MemoryLimit: 2 * gib}))
		node.Xen.LeaveFree(128 * mib)
		// Xen keeps 8 MiB and a 128th of the rest for its own tables.
		assert.Equal(t, "the size", request(guest, gib), (256+119)*mib)
		assert.Equal(t, "the size after another request", request(guest, gib), (256+119)*mib)
		assert.Equal(t, "whether it is capped", guest.Resources().GetCapped(), true)

		node.Xen.LeaveFree(4 * gib)
		assert.Equal(t, "the size once there is room", request(guest, gib), gib)
		assert.Equal(t, "whether it is capped", guest.Resources().GetCapped(), false)
	})
}

func TestStaticZoneGetsItsLimitAtOnceOrNotAtAll(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod", "resource-policy", "static")
		assert.Check(t, z.ResizePod(t.Context(), plan.Resources{MemoryLimit: gib}))
		assert.Equal(t, "the size", guest.Domain.Memory(), plan.MemoryFor(gib))
		assert.Equal(t, "the size after a request", request(guest, 100*mib), plan.MemoryFor(gib))

		assert.Fails(t, z.ResizePod(t.Context(), plan.Resources{MemoryLimit: 64 * gib}), "not enough memory", "65536 MiB")
		assert.Equal(t, "the size after a refusal", guest.Domain.Memory(), plan.MemoryFor(gib))
		assert.Equal(t, "the limit after a refusal", guest.Resources().GetMemoryBytes(), uint64(gib))
	})
}

func TestGuestThatDoesNotGrowTimesOut(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod", "resource-policy", "static")
		guest.Domain.StickBalloon(true)
		zt.TimesOut(t, time.Minute, func() {
			assert.Fails(t, z.SetContainerResources(t.Context(), 1, plan.Resources{MemoryLimit: gib}), "the zone to grow")
		})
		assert.Check(t, z.Err())
	})
}

// What the guest is told must be what Xen allows it, or it would wait for memory that never comes.
func TestFailedResizeLeavesTheSizeAsItWas(t *testing.T) {
	for _, size := range []quantity.Bytes{128 * mib, 512 * mib} {
		zt.Run(t, func(t *testing.T, node *zt.Node) {
			z, guest := boot(t, node, "pod")
			assert.Check(t, z.SetContainerResources(t.Context(), 1, plan.Resources{MemoryLimit: gib}))
			node.Faults.Fail("xen.SetMemory")
			assert.Equal(t, "the size after the failure", request(guest, size), 256*mib)
			assert.Equal(t, "the size that it was told", quantity.Bytes(guest.Resources().GetZoneBytes()), 256*mib)
			assert.Equal(t, "the size after another request", request(guest, size), size)
		})
	}
}
