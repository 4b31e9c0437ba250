package zone

import (
	"errors"
	"time"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
)

// Destroying a domain takes dom0's CPU, which the first commands of a loaded zone and the loads of its
// siblings need. So a zone that has been replaced stays for lingerStep, and longer while other zones
// keep the node busy. Such zones then go one at a time. None stays on a node that lacks lingerRoom.
const (
	lingerStep    = 3 * time.Second
	longestLinger = 2 * time.Minute
	lingerRoom    = quantity.GiB
)

// linger returns when it is time to destroy the old zone. The caller must call endTurn after that.
func (l *Loading) linger() (endTurn func()) {
	noTurn := func() {}
	if l.Next.memory.spareAtStart < lingerRoom {
		return noTurn
	}
	for end := time.Now().Add(longestLinger); time.Now().Before(end) && l.old.isOther(); {
		select {
		case <-time.After(lingerStep):
		case <-l.Next.ctx.Done():
			return noTurn
		}
		node, err := l.Next.restOfNode()
		if err != nil || node.Room(ledger.Holding{}) < lingerRoom {
			return noTurn
		}
		if node.Busy() {
			continue
		}
		turn, err := ledger.TakeIdleTurn(l.Next.node.Config)
		if err == nil {
			return func() { turn.Close() }
		}
		if !errors.Is(err, flock.ErrHeld) {
			return noTurn
		}
	}
	return noTurn
}

// restOfNode returns the node as the zone's entry in the ledger sees it.
func (z *Zone) restOfNode() (node ledger.Node, err error) {
	err = z.ifAlive(func() error {
		_, node, err = z.memory.claim.Look()
		return err
	})
	return node, err
}

// isOther reports whether a zone that has been replaced has yet to be removed.
func (z *Zone) isOther() (is bool) {
	z.changeZones(func() { is = z.other == z })
	return is
}
