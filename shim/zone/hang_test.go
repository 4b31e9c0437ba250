package zone_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/zone"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

// silence makes every guest of the node hold back its answers, until speak is called.
func silence(node *zt.Node) (speak func()) {
	over := make(chan struct{})
	node.Faults.Intercept(func(ctx context.Context, step string) error {
		if strings.HasPrefix(step, "agent.") {
			select {
			case <-over:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return func() { close(over) }
}

func TestZoneThatHangsIsEnded(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod")
		guest.Domain.Print("watchdog: BUG: soft lockup")
		silence(node)
		time.Sleep(5 * time.Minute)
		assert.Check(t, z.Err())
		time.Sleep(2 * time.Minute)
		assert.Fails(t, z.Err(), "the zone hung", "5m0s", "soft lockup")
		<-z.Done()
	})
}

func TestZoneThatSomebodyKeepsPausedIsEnded(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		z, guest := boot(t, node, "pod")
		assert.Check(t, guest.Domain.Pause())
		silence(node)
		time.Sleep(5 * time.Minute)
		assert.Check(t, z.Err())
		time.Sleep(2 * time.Minute)
		assert.Fails(t, z.Err(), "the zone hung")
		<-z.Done()
	})
}

func TestZoneWithAReasonForItsSilenceGoesOn(t *testing.T) {
	for name, reason := range map[string]func(*testing.T, *zt.Node, *zone.Zone, *zt.Guest){
		"no CPU": func(_ *testing.T, _ *zt.Node, _ *zone.Zone, g *zt.Guest) { g.Domain.Starve() },
		"no memory": func(_ *testing.T, node *zt.Node, _ *zone.Zone, g *zt.Guest) {
			node.Xen.LeaveFree(0)
			request(g, 8*gib)
		},
		"in a snapshot": func(t *testing.T, _ *zt.Node, z *zone.Zone, _ *zt.Guest) {
			assert.Check(t, assert.Must(z.BeginSave())(t).PageOut(t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			zt.Run(t, func(t *testing.T, node *zt.Node) {
				suspendHeap(t, node, 2)
				z, guest := boot(t, node, "child", "restore-from", "saved")
				reason(t, node, z, guest)
				speak := silence(node)
				time.Sleep(20 * time.Minute)
				speak()
				assert.Check(t, guest.Domain.Unpause(), z.Ping(t.Context()), z.Err())
			})
		})
	}
}

func TestOldGuestThatIsAskedNothingGoesOn(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		// The clock of such a guest is never read.
		suspendHeap(t, node, 1)
		z, _ := boot(t, node, "child", "restore-from", "saved")
		time.Sleep(20 * time.Minute)
		assert.Check(t, z.Err())
	})
}
