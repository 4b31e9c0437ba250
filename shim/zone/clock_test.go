package zone_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

func wantClockWithin(t *testing.T, guest *zt.Guest, most time.Duration) {
	t.Helper()
	if off := guest.ClockOffset(); off.Abs() > most {
		t.Fatalf("the zone's clock is off by %v, want at most %v", off, most)
	}
}

func TestClockIsSetBeforeTheWorkloadGoesOn(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		parent := containerdtest.Start(t, node).RunPod("parent")
		parent.Start("app")
		parent.Guest.SkewClock(-time.Hour)
		assert.Must(parent.Client.Snapshot(t.Context(), "saved"))(t)
		wantClockWithin(t, parent.Guest, 0)

		_, child := boot(t, node, "child", "restore-from", "saved")
		wantClockWithin(t, child, 0)
	})
}

func TestDriftingClockIsKeptWithoutJumps(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, guest := boot(t, node, "pod")
		for range 600 {
			time.Sleep(time.Second)
			guest.SkewClock(500 * time.Microsecond)
			wantClockWithin(t, guest, 10*time.Millisecond)
		}
		assert.Equal(t, "the number of jumps", guest.ClockJumps(), 0)

		guest.SkewClock(time.Minute)
		time.Sleep(16 * time.Second)
		wantClockWithin(t, guest, 0)
	})
}

// Under load most calls are slow, and one way is slower than the other.
func TestSlowCallsDoNotSpoilTheClock(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		_, guest := boot(t, node, "pod")
		random := rand.New(rand.NewPCG(8, 8))
		guest.DelayClockCalls(func() time.Duration {
			if random.IntN(4) == 0 {
				return time.Duration(random.Int64N(int64(10 * time.Millisecond)))
			}
			return time.Duration(random.Int64N(int64(time.Second)))
		})
		guest.SkewClock(-600 * time.Millisecond)
		time.Sleep(time.Minute)
		for range 3600 {
			time.Sleep(time.Second)
			wantClockWithin(t, guest, 50*time.Millisecond)
		}
	})
}

func TestOldGuestKeepsItsClock(t *testing.T) {
	zt.Run(t, func(t *testing.T, node *zt.Node) {
		suspendHeap(t, node, 1)
		steps := node.Faults.Trace(func() {
			boot(t, node, "resumed", "resume-from", "saved")
			time.Sleep(time.Minute)
		})
		for _, step := range steps {
			if step.Name == "agent.ReadClock" {
				t.Fatal("a guest of version 1 was asked for its clock")
			}
		}
	})
}
