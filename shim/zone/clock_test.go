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

func clockReadings(node *zt.Node, during func()) (count int) {
	for _, step := range node.Faults.Trace(during) {
		if step.Name == "agent.ReadClock" {
			count++
		}
	}
	return count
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
		readings := clockReadings(node, func() {
			boot(t, node, "resumed", "resume-from", "saved")
			time.Sleep(time.Minute)
		})
		assert.Equal(t, "the readings of a guest of version 1", readings, 0)
	})
}

// Each reading takes dom0's CPU, so a node with many pods would otherwise keep itself busy.
func TestSlowCallsDoNotMultiplyTheReadingsOfAGoodClock(t *testing.T) {
	for oneWay, most := range map[time.Duration]int{20 * time.Millisecond: 4, 200 * time.Millisecond: 8} {
		zt.Run(t, func(t *testing.T, node *zt.Node) {
			_, guest := boot(t, node, "pod")
			guest.DelayClockCalls(func() time.Duration { return oneWay })
			time.Sleep(10 * time.Second)
			if readings := clockReadings(node, func() { time.Sleep(time.Minute) }); readings == 0 || readings > most {
				t.Errorf("with %v each way, a minute has had %d readings, want 1 to %d", oneWay, readings, most)
			}
		})
	}
}
