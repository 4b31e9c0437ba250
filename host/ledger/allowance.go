package ledger

import (
	"errors"
	"sync"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// The sizes of an allowance, in units.
const (
	// standing is what a zone holds while it writes little.
	standing = 3
	// kept is the part of an allowance that the guest is not told of. With it, a guest
	// that has run out can still write its metadata, and so delete its files.
	kept = 2
	// portion is the most of the reserve that one zone may use.
	portion = 16
)

// A zone's writes are counted only after they have happened. So its owner must look again
// before a disk as fast as fastest could fill half of the space that nobody holds.
const (
	fastest      = 4 * quantity.GiB // in a second
	shortestLook = 25 * time.Millisecond
	longestLook  = time.Second
)

// Allowance is the share of a running zone, whose disks are sparse and may grow at any
// time. It grows ahead of the zone's writes while there is room above the reserve.
//
// After that the zone may use one portion of the reserve, and never more than it leaves
// to the others. So a zone that fills the store is stopped while its neighbours can
// still write. An Allowance is safe for concurrent use.
type Allowance struct {
	space Space

	mu      sync.Mutex
	share   *Share[quantity.Bytes]
	account account
	usage   block.Usage
	// recent has the free space at the last two looks, and settled that at the last change of the share.
	recent  [2]quantity.Bytes
	settled quantity.Bytes
	terms   Terms
}

// Terms say what a zone may do until the next look.
type Terms struct {
	// Room is how much more the guest should let its programs write.
	Room quantity.Bytes
	// Spent is set if the zone has no allowance, and must not write.
	Spent bool
	// Unsafe is set if the store is so full that the zone's very next write might fail.
	Unsafe bool
	// Next is the longest time until the next look.
	Next time.Duration
}

// Admit returns the allowance of a new zone, or fails with errdefs.ErrResourceExhausted.
// The caller must close the allowance.
func (s Space) Admit() (*Allowance, error) {
	share, err := StoreSpace.Open(s.Config)
	if err != nil {
		return nil, err
	}
	a := &Allowance{space: s, share: share}
	err = a.change(func(l level) error {
		a.account.held = l.unit
		a.recent = [2]quantity.Bytes{l.free, l.free}
		return s.admit(l, l.unit)
	})
	if err != nil {
		return nil, errors.Join(err, share.Close())
	}
	return a, nil
}

// change edits the account under the ledger's lock, and records its total. The caller holds mu.
func (a *Allowance) change(edit func(level) error) error {
	return a.share.Change(func(others []quantity.Bytes) (quantity.Bytes, error) {
		l, err := a.space.level(sum(others))
		if err == nil {
			err = edit(l)
		}
		return a.account.held + a.account.earmarked, err
	})
}

// Settle charges the zone for what it has written since the last call, and renews its
// allowance. usage has the totals of the zone's writable disks.
func (a *Allowance) Settle(usage block.Usage) (Terms, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// An idle zone on a quiet store need not take the lock.
	l, err := a.space.level(0)
	if err != nil {
		return Terms{}, err
	}
	steady := l.free < a.settled+l.unit && a.settled < l.free+l.unit
	if steady && usage == a.usage && a.account.held == standing*l.unit {
		a.recent = [2]quantity.Bytes{a.recent[1], l.free}
		return a.terms, nil
	}
	err = a.change(func(l level) error {
		// A write to a block that the zone already owns takes no space, and then the free
		// space does not fall. It falls when a write begins, which may be one look before
		// that write is counted.
		fall := max(a.recent[0], a.recent[1]).Minus(l.free)
		grown := min(usage.Written.Minus(a.usage.Written), fall)
		a.terms = a.account.settle(l, grown, a.usage.Mapped.Minus(usage.Mapped))
		a.usage = usage
		a.recent = [2]quantity.Bytes{a.recent[1], l.free}
		a.settled = l.free
		return nil
	})
	return a.terms, err
}

// Earmark makes sure that size bytes are set aside for a snapshot of the zone, which is
// new work. The zone's writes are charged to them first.
func (a *Allowance) Earmark(size quantity.Bytes) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.change(func(l level) error {
		if size <= a.account.earmarked {
			return nil
		}
		l.others += a.account.held
		if err := a.space.admit(l, size); err != nil {
			return err
		}
		a.account.earmarked = size
		return nil
	})
}

// Release gives up to size of the earmarked bytes back, because they are now used or not needed.
func (a *Allowance) Release(size quantity.Bytes) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.account.earmarked = a.account.earmarked.Minus(size)
	a.settled = 0 // The next look must renew the terms.
	return a.change(func(level) error { return nil })
}

// Close gives the allowance up.
func (a *Allowance) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.share.Close()
}

// account is what the ledger knows of one zone.
type account struct {
	// held is for the zone's next writes, and earmarked for its snapshot.
	held, earmarked quantity.Bytes
	// borrowed is how much of the reserve the zone has used.
	borrowed quantity.Bytes
}

// settle records that the zone's disks have grown and shrunk, and decides what it holds now.
func (a *account) settle(l level, grown, shrunk quantity.Bytes) Terms {
	own := grown.Minus(a.earmarked)
	a.earmarked = a.earmarked.Minus(grown)
	a.held = a.held.Minus(own)
	a.bearLoss(l)

	unclaimed := l.unclaimed().Minus(a.earmarked)
	a.borrowed = min((a.borrowed + own).Minus(shrunk), l.reserve.Minus(unclaimed))
	lendable := min(unclaimed, l.reserve).Minus(margin * l.unit)
	loan := min((portion * l.unit).Minus(a.borrowed), lendable.Minus(a.borrowed)/2)
	limit := max(a.held, unclaimed.Minus(l.reserve)+loan)
	a.held = min(limit, max(standing*l.unit, 2*own))

	next := time.Duration(unclaimed/2/(fastest/1000)) * time.Millisecond
	return Terms{
		Room:   limit.Minus(kept * l.unit),
		Spent:  a.held <= l.unit/16,
		Unsafe: l.free < margin*l.unit/2,
		Next:   min(max(next, shortestLook), longestLook),
	}
}

// bearLoss takes the zone's part of the loss if something outside the ledger has used
// space that was promised.
func (a *account) bearLoss(l level) {
	promised := l.others + a.held + a.earmarked
	left := l.free.Minus(l.unit)
	if promised > left {
		part := float64(left) / float64(promised)
		a.held = quantity.Bytes(float64(a.held) * part)
		a.earmarked = quantity.Bytes(float64(a.earmarked) * part)
	}
}
