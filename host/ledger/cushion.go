package ledger

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// The sizes of the cushion, in units.
const (
	cushionSize = 32
	// cushionStep is how much the cushion gives to a store that has no space at all, and
	// how much it takes back at a time.
	cushionStep = 4
	// lowWater is the free space below which the cushion makes up the least reserve.
	lowWater = 24
)

const (
	cushionInterval = 250 * time.Millisecond
	// calm is how long the free space must have stopped falling before the cushion is used.
	// Otherwise the program that is filling the store would take the cushion as well.
	calm = time.Second
	// holdInterval is how often space that has been given out is held back again.
	holdInterval = 5 * time.Second
)

// A cushion is space that is really allocated. Programs that know nothing of the ledger
// can fill the store, but they cannot take the cushion, which is then given to the zones.
type cushion struct {
	space   Space
	ballast block.Ballast
	// free is the free space at the last look, and fell is when it last fell.
	free quantity.Bytes
	fell time.Time
}

// Keep holds back the cushion and the space for records, and gives the cushion out when
// the store needs it, until ctx ends. Only one Keep may run on a node.
func (s Space) Keep(ctx context.Context) {
	c := &cushion{space: s, ballast: block.Ballast(filepath.Join(s.Config.StoreDir(), "held-for-zones"))}
	hold := func() {
		recordsErr := s.holdForRecords()
		if err := errors.Join(recordsErr, c.fill()); err != nil {
			log.G(ctx).WithError(err).Error("hold back space in the store")
		}
	}
	hold()
	looks, holds := time.Tick(cushionInterval), time.Tick(holdInterval)
	for {
		select {
		case <-looks:
			c.look(ctx)
		case <-holds:
			hold()
		case <-ctx.Done():
			return
		}
	}
}

// look gives out as much of the cushion as the store needs.
func (c *cushion) look(ctx context.Context) {
	l, err := c.space.level(0)
	if err != nil {
		return // The next fill reports this.
	}
	if l.free+quantity.MiB < c.free {
		c.fell = time.Now()
	}
	c.free = l.free
	var need quantity.Bytes
	switch {
	case l.free < l.unit/8:
		// A write could fail now, so there is no time to wait for calm.
		need = cushionStep * l.unit
	case l.free < lowWater*l.unit && time.Since(c.fell) >= calm:
		need = leastReserve*l.unit - l.free
	}
	if need > 0 && c.ballast.Shed(need) {
		log.G(ctx).Warnf("the store has only %v free, so running pods get space that was held back for them", l.free)
	}
}

// fill grows the cushion for as long as that fits above the reserve.
func (c *cushion) fill() error {
	l, err := c.space.level(0)
	for err == nil && c.ballast.Size() < cushionSize*l.unit {
		err = c.grow(min(cushionStep*l.unit, cushionSize*l.unit-c.ballast.Size()))
	}
	if errdefs.IsResourceExhausted(err) {
		return nil
	}
	return err
}

func (c *cushion) grow(size quantity.Bytes) error {
	room, err := c.space.Reserve(size)
	if err != nil {
		return err
	}
	defer room.Close()
	return c.ballast.Fill(c.ballast.Size() + size)
}
