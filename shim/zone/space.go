package zone

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A zone's disks are sparse, and a write to them fails if the store is full. By then the
// guest has long told its program that the write has succeeded. Three things prevent that:
//
//  1. The guest is told how much room it has, so that its programs get ENOSPC in time.
//  2. A zone that uses up its allowance all the same is paused until there is room. It
//     may have overwritten shared blocks, or have an old or a hostile kernel.
//  3. If a write fails even so, the zone is destroyed, since its filesystem is damaged.

const (
	// waitingLook is the shortest time between two looks at a zone that is paused.
	waitingLook = 250 * time.Millisecond
	// inFlight is more than the rings of an honest guest can hold when it is paused.
	inFlight = 64 * quantity.MiB
	// unlimited is the room of a guest that has no limit but the size of its disk.
	unlimited = quantity.Bytes(math.MaxUint64)
)

// errLostWrite ends a zone whose data disk has failed a write.
var errLostWrite = fmt.Errorf("a write to the zone's disk was lost, because the node's store was full or has failed: %w",
	errdefs.ErrDataLoss)

// space keeps a zone's disks within its allowance.
type space struct {
	allowance *ledger.Allowance
	meter     host.Meter
	// diskSize is the size of the data disk.
	diskSize quantity.Bytes
	pause    pause

	mu broadcast.Mutex
	// room is what the guest was last given, and news is set until it is sent.
	room quantity.Bytes
	news bool
}

func (z *Zone) ledger() ledger.Space { return ledger.Space{Config: z.node.Config, Disks: z.node.Disks} }

// admit takes the zone's first allowance, or fails if the store has no room for a new zone.
func (z *Zone) admit() (err error) {
	s := &z.space
	s.room = unlimited
	err = z.withStandbyRoom(func() (err error) {
		s.allowance, err = z.ledger().Admit()
		return err
	})
	if err != nil {
		return err
	}
	z.resources.Push(s.allowance.Close)
	s.meter = z.node.Disks.NewMeter()
	z.resources.Push(s.meter.Close)
	return nil
}

// meterDisk charges the zone for its writes to a disk, which it must not have written yet.
func (z *Zone) meterDisk(disk snapshot.Disk, device string) error {
	s := &z.space
	if err := s.meter.Add(z.diskFile(disk.Number), device); err != nil {
		return err
	}
	// Linux keeps a page that it could not write to the swap disk, so nothing is lost there.
	if disk.Number != snapshot.DataDisk {
		return nil
	}
	s.diskSize = disk.Size
	return s.meter.Guard(device)
}

// watchSpace renews the zone's allowance and enforces it, until ctx ends.
func (z *Zone) watchSpace(ctx context.Context) {
	w := watcher{z: z, next: time.Second}
	var failing bool
	for ctx.Err() == nil {
		err := w.look(ctx)
		if err != nil && !failing && z.Err() == nil {
			log.G(ctx).WithError(err).Error("renew the zone's allowance in the store")
		}
		failing = err != nil
		z.space.meter.Wait(ctx, w.next)
	}
}

// watcher is what watchSpace remembers from one look to the next.
type watcher struct {
	z       *Zone
	usage   block.Usage
	next    time.Duration
	verdict verdict
	// pausedAt is what the zone had written when it was paused, and nil while it runs.
	pausedAt *block.Usage
}

func (w *watcher) look(ctx context.Context) error {
	z := w.z
	usage, err := z.space.meter.Usage()
	if err != nil {
		// A zone whose writes cannot be counted must not make any.
		return errors.Join(err, z.enforce(ctx, overdrawn))
	}
	wrote, changed := usage.Written != w.usage.Written, usage != w.usage
	if wrote {
		if err := z.checkWrites(); err != nil {
			return err
		}
	}
	w.usage = usage
	terms, err := w.settle(ctx, wrote)
	if err != nil {
		return errors.Join(err, z.enforce(ctx, overdrawn))
	}
	z.space.offer(terms.Room, changed)
	if terms.Spent && wrote {
		go z.dismissAnother(ctx) // The next look finds the allowance of that pod free.
	}
	w.next = terms.Next
	switch {
	case terms.Spent && (wrote || w.verdict == overdrawn):
		w.verdict = overdrawn
	case terms.Spent && terms.Unsafe:
		w.verdict = endangered
	default:
		w.verdict = mayRun
	}
	if err := z.enforce(ctx, w.verdict); err != nil {
		return err
	}
	return w.checkPaused(wrote)
}

// settle renews the allowance. If that takes too long, a zone that writes is paused meanwhile.
func (w *watcher) settle(ctx context.Context, wrote bool) (ledger.Terms, error) {
	if wrote {
		late := time.AfterFunc(w.next+waitingLook, func() {
			_ = w.z.enforce(ctx, overdrawn) // The look itself reports such a failure.
		})
		defer late.Stop()
	}
	return w.z.space.allowance.Settle(w.usage)
}

// checkPaused ends a zone whose writes go on during its pause. A hostile kernel can
// queue far more of them than an honest one, and only the end of the domain stops those.
func (w *watcher) checkPaused(wrote bool) error {
	z := w.z
	switch {
	case !z.space.pause.isPaused():
		w.pausedAt = nil
	case w.pausedAt == nil:
		usage, err := z.space.meter.Usage()
		if err != nil {
			return err
		}
		w.pausedAt = &usage
	case w.usage.Written > w.pausedAt.Written+inFlight:
		z.Kill(fmt.Errorf("the zone went on writing to a full store after it was paused: %w", errdefs.ErrResourceExhausted))
	case !wrote:
		w.next = max(w.next, waitingLook)
	}
	return nil
}

// checkWrites ends the zone if a write to its data disk has failed.
func (z *Zone) checkWrites() error {
	lost, err := z.space.meter.Lost()
	if lost {
		z.Kill(errLostWrite)
		return errLostWrite
	}
	return err
}

// offer has the guest told of its room, unless it knows enough already. After the guest
// has written or deleted anything, what it has left may differ from what the store has.
func (s *space) offer(room quantity.Bytes, diskChanged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if room >= s.diskSize {
		room = unlimited
	}
	difference := max(room, s.room) - min(room, s.room)
	if difference > min(room, s.room)/8 || diskChanged && room != unlimited {
		s.room = room
		s.news = true
		s.mu.Notify()
	}
}

// tellRoom passes each offer on to the guest, until the zone ends.
func (z *Zone) tellRoom() {
	s := &z.space
	for {
		s.mu.Lock()
		_ = s.mu.Await(z.ctx, func() bool { return s.news }) // The end of the zone is checked below.
		request := &agent.DiskLimit{RoomBytes: uint64(s.room)}
		s.news = false
		s.mu.Unlock()
		if z.Err() != nil {
			return
		}
		// The guest of an older release does not know this call. It is paused instead.
		if _, err := channel.Poll(z.ctx, z.Agent, agent.AgentService.LimitDisk, request); err != nil {
			log.G(z.ctx).WithError(err).Debug("tell the zone how much room its disk has")
		}
	}
}
