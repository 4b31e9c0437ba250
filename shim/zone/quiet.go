package zone

import (
	"context"
	"time"

	"github.com/edera-shim/edera/host/ledger"
)

// Some work is done ahead of its need: spares, standby pods and blanks. It must not slow what somebody
// waits for. So a zone notes in the ledger when it is awaited, and such work waits for a quiet node.

const (
	// firstWork is the time in which a zone that has started gets its containers and its first commands.
	firstWork = 8 * time.Second
	// quietPoll is how often work that waits for a quiet node looks at the ledger.
	quietPoll = time.Second
)

// noteAwaited says that somebody waits for the zone, for some time from now.
func noteAwaited(own *ledger.Holding, d time.Duration) {
	if !own.Standby {
		own.AwaitedUntil = time.Now().Add(d).Unix()
	}
}

// awaitedFor is noteAwaited for a zone that runs.
func (z *Zone) awaitedFor(d time.Duration) error {
	return z.editClaimIfAlive(func(own *ledger.Holding) { noteAwaited(own, d) })
}

// awaitQuiet waits until dom0 has a CPU for work that nobody waits for.
func (z *Zone) awaitQuiet(ctx context.Context) error {
	for {
		node, err := z.memoryLedger().Node()
		if err != nil || !node.Busy() {
			return err
		}
		select {
		case <-time.After(quietPoll):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// GiveWay is called before each heavy step of a pod's start. It holds a standby pod back while the
// node is busy, for a quarter of zone.boot_timeout in all, so that a busy node gets standby pods too.
func (z *Zone) GiveWay(ctx context.Context) {
	if !z.Plan().Standby {
		return
	}
	ctx, unbind := z.bind(ctx)
	defer unbind()
	patience := z.node.Config.Zone.BootTimeout/4 - time.Duration(z.gaveWay.Load())
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began := time.Now()
	_ = z.awaitQuiet(ctx) // Whatever ends the wait, the start goes on.
	z.gaveWay.Add(int64(time.Since(began)))
}
