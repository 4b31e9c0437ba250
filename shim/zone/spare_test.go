package zone_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/plan"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// fillPool runs the pool until the test ends. It is not refilled for a day.
func fillPool(t *testing.T, node *zt.Node, size int) {
	node.Configure(func(c *config.Config) { c.Pool = config.PoolSettings{Size: size} })
	ctx, stop := context.WithCancel(context.Background())
	var filler sync.WaitGroup
	filler.Go(func() { pool.Keep(ctx, node.Machine, node.Config(), plan.DefaultSpec) })
	t.Cleanup(func() {
		stop()
		filler.Wait()
	})
	time.Sleep(time.Minute)
	node.Configure(func(c *config.Config) { c.Pool.RefillDelay = 24 * time.Hour })
	time.Sleep(time.Minute + 2*time.Second)
	assert.Equal(t, "the number of spares", spares(t, node), size)
}

func spares(t *testing.T, node *zt.Node) int {
	return assert.Must(pool.Pool{Config: node.Config()}.Ready())(t)
}

func TestZoneAdoptsOnlyASpareThatFits(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		fillPool(t, node, 1)
		spare := node.Xen.Domains()[0]

		larger, _ := boot(t, node, "larger", "cpu", "2")
		assert.Equal(t, "whether a larger zone is adopted", larger.Adopted, false)

		z, guest := boot(t, node, "usual")
		assert.Equal(t, "whether the usual zone is adopted", z.Adopted, true)
		assert.Equal(t, "its domain", guest.Domain.ID, spare.ID)
		assert.Equal(t, "its domain's name", spare.Name(), "edera-usual")
		assert.Check(t, guest.WriteFile("/note", "the disk has moved with it"))

		next, _ := boot(t, node, "next")
		assert.Equal(t, "whether the next zone is adopted", next.Adopted, false)
	})
}

func TestAdoptionFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, node *zt.Node) zt.Operation {
		fillPool(t, node, 1)
		start := func() error {
			_, err := tryBoot(t.Context(), t, node, "pod")
			return err
		}
		return zt.Operation{Run: start, Verify: func(failed bool) {
			if failed {
				assert.Equal(t, "the number of domains", len(node.Xen.Domains()), spares(t, node))
			}
		}}
	})
}

func TestSparesGiveWayToAZoneThatGrows(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		fillPool(t, node, 3)
		z, guest := boot(t, node, "pod")
		assert.Check(t, z.SetContainerResources(t.Context(), 1, plan.Resources{MemoryLimit: gib}))
		node.Xen.LeaveFree(32 * mib)
		assert.Equal(t, "the size", request(guest, 500*mib), 500*mib)
		assert.Equal(t, "the number of spares", spares(t, node), 1)

		// No spare is given up for a zone that could not fit anyway.
		_, err := tryBoot(t.Context(), t, node, "huge", "initial-memory-request", "8Gi")
		assert.Fails(t, err, "not enough memory")
		assert.Equal(t, "the number of spares", spares(t, node), 1)
	})
}

func TestSpareThatDoesNotBootIsReplaced(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		fillPool(t, node, 0)
		release := node.Faults.Stall("guest.Boot")
		node.Configure(func(c *config.Config) { c.Pool = config.PoolSettings{Size: 1} })
		time.Sleep(node.Config().Zone.BootTimeout - time.Second)
		assert.Equal(t, "the domains before the timeout", len(node.Xen.Domains()), 1)
		time.Sleep(10 * time.Second)
		node.WantLeftovers(nil)

		release()
		time.Sleep(time.Minute)
		assert.Equal(t, "the spares after the next attempt", spares(t, node), 1)
	})
}
