package zone_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/zone"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// grown boots a zone without a limit that has the given size. All of that but 128 MiB is its heap.
func grown(t *testing.T, node *zt.Node, name string, size quantity.Bytes, annotations ...string) (*zone.Zone, *zt.Guest) {
	t.Helper()
	z, guest := boot(t, node, name, annotations...)
	assert.Check(t, z.SetContainerResources(t.Context(), 1, plan.Resources{}))
	assert.Equal(t, "the size of "+name, request(guest, size), size)
	guest.SetHeap(size-128*mib, 0)
	return z, guest
}

// fill leaves Xen nothing but its margin, after a time in which all zones are quiet.
func fill(node *zt.Node) {
	time.Sleep(time.Minute)
	node.Xen.LeaveFree(8 * mib)
}

func TestRequestIsKeptFromOthers(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, modest := grown(t, node, "modest", 256*mib, "memory-request", "512Mi")
		_, greedy := grown(t, node, "greedy", 256*mib)
		floor := plan.MemoryFor(512 * mib)
		node.Xen.LeaveFree(gib)
		if size := request(greedy, 4*gib); size > 256*mib+gib-(floor-256*mib) || size < 800*mib {
			t.Errorf("the greedy zone has got %v", size)
		}
		// The greedy zone does not even have to answer.
		defer node.Faults.Stall("agent.PageOut")()
		assert.Equal(t, "the size within the request", request(modest, floor), floor)
		assert.Equal(t, "the request that the guest knows", modest.Resources().GetRequestBytes(), uint64(512*mib))
	})
}

func TestColdMemoryGoesFirstFromTheQuietest(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, protected := grown(t, node, "protected", plan.MemoryFor(gib), "memory-request", "1Gi")
		_, busy := grown(t, node, "busy", gib)
		busy.SetHot(gib, false)
		_, oldest := grown(t, node, "oldest", 512*mib)
		_, newer := grown(t, node, "newer", 2*gib)
		_, needy := grown(t, node, "needy", 256*mib)
		fill(node)

		assert.Equal(t, "the size", request(needy, 320*mib), 320*mib)
		assert.Equal(t, "whether it is starved", needy.Resources().GetStarved(), false)
		assert.Equal(t, "what the oldest has paged out", oldest.Paged(), 72*mib)
		for name, guest := range map[string]*zt.Guest{"protected": protected, "busy": busy, "newer": newer} {
			assert.Equal(t, "what "+name+" has paged out", guest.Paged(), 0)
		}
	})
}

func TestZoneFurthestAboveItsRequestLoses(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, large := grown(t, node, "large", 2*gib)
		_, small := grown(t, node, "small", 512*mib)
		large.SetHot(2*gib, false)
		small.SetHot(2*gib, false)
		fill(node)

		assert.Equal(t, "the small zone's size", request(small, 600*mib), 600*mib)
		shrunk := large.Domain.Memory()
		assert.Equal(t, "the large zone's size", shrunk, 2*gib-96*mib)

		// It cannot take the memory back, but may page.
		node.Xen.LeaveFree(8 * mib)
		assert.Equal(t, "its size after it has asked", request(large, 3*gib), shrunk)
		assert.Equal(t, "what the small zone has paged out", small.Paged(), 0)
		assert.Equal(t, "whether it is starved", large.Resources().GetStarved(), true)
		assert.Equal(t, "its swap", large.Resources().GetSwapBytes(), uint64(node.Config().Zone.MaxMemory-shrunk))

		large.SetHot(2*gib, true)
		request(large, 3*gib)
		assert.Equal(t, "its swap once paging has failed", large.Resources().GetSwapBytes(), 0)
	})
}

func TestStartTakesWhatIsAboveRequests(t *testing.T) {
	for _, version := range []uint32{1, 3} {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				suspendHeap(t, node, version)
				z, greedy := grown(t, node, "greedy", gib, "resume-from", "saved")
				greedy.SetHot(gib, false)
				fill(node)

				began := time.Now()
				_, err := tryBoot(t.Context(), t, node, "huge", "memory-request", "1Gi")
				assert.Fails(t, err, "not enough memory", "memory request of 1024 MiB")
				assert.Equal(t, "the time until the refusal", time.Since(began), 0)
				assert.Equal(t, "the greedy zone's size after it", greedy.Domain.Memory(), gib)

				boot(t, node, "modest", "memory-request", "256Mi")
				if size := greedy.Domain.Memory(); size > gib-plan.MemoryFor(256*mib) {
					t.Errorf("the greedy zone still has %v", size)
				}
				assert.Check(t, z.Err())
			})
		})
	}
}

func TestZoneThatDoesNotGiveWayIsEvicted(t *testing.T) {
	for name, defy := range map[string]func(*zt.Node, *zt.Guest){
		"it cannot page":         func(_ *zt.Node, g *zt.Guest) { g.SetHeap(0, 0) },
		"it ignores its balloon": func(_ *zt.Node, g *zt.Guest) { g.Domain.StickBalloon(true) },
		"it does not answer":     func(n *zt.Node, _ *zt.Guest) { n.Faults.Stall("agent.PageOut") },
	} {
		t.Run(name, func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				nearer, nearerGuest := grown(t, node, "nearer", 600*mib)
				further, furtherGuest := grown(t, node, "further", gib)
				defy(node, nearerGuest)
				defy(node, furtherGuest)
				fill(node)
				node.Configure(func(c *config.Config) { c.Zone.BootTimeout = 10 * time.Minute })

				_, err := tryBoot(t.Context(), t, node, "best-effort")
				assert.Fails(t, err, "not enough memory")
				assert.Check(t, further.Err())

				boot(t, node, "modest", "memory-request", "64Mi")
				assert.Fails(t, further.Err(), "the pod was evicted")
				assert.Check(t, nearer.Err())
			})
		})
	}
}

func TestGrowthWaitsForNoStart(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, guest := grown(t, node, "growing", 256*mib)
		release := node.Faults.Stall("xen.Create")
		var starting sync.WaitGroup
		starting.Go(func() { boot(t, node, "starting") })
		time.Sleep(time.Second)
		assert.Equal(t, "the size during a start", request(guest, gib), gib)

		// The start's memory is not given away meanwhile.
		node.Xen.LeaveFree(280 * mib)
		assert.Equal(t, "the size on a full node", request(guest, 2*gib), gib+13*mib)
		release()
		starting.Wait()
	})
}

func TestForkWithRoomForOneChild(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		suspendHeap(t, node, 3)
		node.Xen.LeaveFree(300 * mib)
		release := node.Faults.Stall("xen.Restore")
		results := make(chan error, 3)
		for i := range 3 {
			go func() {
				_, err := tryBoot(t.Context(), t, node, fmt.Sprint("child", i), "restore-from", "saved", "memory-request", "64Mi")
				results <- err
			}()
		}
		// The refusals do not wait for the child that starts.
		for range 2 {
			assert.Equal(t, "whether a child is refused for lack of memory", errdefs.IsResourceExhausted(<-results), true)
		}
		release()
		assert.Check(t, <-results)
	})
}

func TestDisksAreRefusedBeforeDom0RunsOutOfMappings(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		node.Xen.SetMappings(4000)
		first, _ := boot(t, node, "first")
		boot(t, node, "second")
		_, err := tryBoot(t.Context(), t, node, "third")
		assert.Fails(t, err, "gnttab_max_maptrack_frames")
		assert.Check(t, first.Remove())
		boot(t, node, "third")
	})
}

func TestCPUFollowsTheBudget(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		p := containerdtest.Start(t, node).RunPod("pod")
		assert.Equal(t, "the share of a pod that asks for nothing", p.Guest.Domain.CPU(), hypervisor.CPUShare{Weight: 8})

		z, guest := boot(t, node, "limited")
		assert.Check(t, z.SetContainerResources(t.Context(), 1, plan.Resources{CPURequest: 50, CPULimit: 100}))
		limited := hypervisor.CPUShare{Weight: 12, Cap: 15}
		assert.Equal(t, "the share", guest.Domain.CPU(), limited)

		assert.Fails(t, z.ResizeContainer(t.Context(), 1, plan.Resources{CPULimit: 1500}), "resizing a pod to 2 CPUs")
		assert.Fails(t, z.ResizePod(t.Context(), plan.Resources{CPURequest: 3000}), "resizing a pod to 3 CPUs")
		assert.Equal(t, "the share after refused resizes", guest.Domain.CPU(), limited)

		saving := assert.Must(z.BeginSave())(t)
		assert.Check(t, saving.PageOut(t.Context()))
		assert.Equal(t, "the cap during a snapshot", guest.Domain.CPU().Cap, 0)
		node.Faults.Fail("xen.SetCPU")
		assert.Check(t, saving.Thaw(t.Context()))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "the share after the snapshot", guest.Domain.CPU(), limited)
	})
}
