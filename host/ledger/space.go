package ledger

import (
	"errors"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Space gives out the space of the node's store. New work, such as a pod, a layer or a
// snapshot, gets only what lies above the reserve. Running zones may use the reserve, as
// Allowance describes. Nobody gets the margin at its bottom.
type Space struct {
	Config config.Config
	Disks  host.Disks
}

// Catalog opens the store, and returns its snapshots.
func (s Space) Catalog() (snapshot.Catalog, error) {
	store, err := block.Open(s.Config.StoreOptions())
	return snapshot.Catalog{Store: store, Reserve: s.Reserve}, err
}

// level is the state of the store at one moment, as one share sees it.
type level struct {
	// unit scales all the rules to the size of the store. It is 16 MiB from 4 GiB on.
	unit    quantity.Bytes
	reserve quantity.Bytes
	free    quantity.Bytes
	// others is the part of free that other shares hold.
	others quantity.Bytes
}

// The sizes that the rules use, in units.
const (
	// leastReserve applies if store.reserve is smaller.
	leastReserve = 32
	// margin is for records, for the filesystem's own needs, and for what zones write
	// between two looks at them.
	margin = 8
)

func (s Space) level(others quantity.Bytes) (level, error) {
	size, free, err := s.Disks.Space(s.Config.StoreDir())
	unit := min(size/256, 16*quantity.MiB)
	return level{unit: unit, reserve: max(s.Config.Store.Reserve, leastReserve*unit), free: free, others: others}, err
}

// unclaimed is the free space that no other share holds.
func (l level) unclaimed() quantity.Bytes { return l.free.Minus(l.others) }

// admit fails unless size bytes fit above the reserve.
func (s Space) admit(l level, size quantity.Bytes) error {
	if l.unclaimed() >= l.reserve+size {
		return nil
	}
	return fmt.Errorf(
		"the store in %s is full: %v are needed, and of the %v that are free, %v are promised to others"+
			" and store.reserve keeps %v for running pods: %w",
		s.Config.StoreDir(), size, l.free, l.others, l.reserve, errdefs.ErrResourceExhausted)
}

// Reserve is a block.Reserver. It fails with errdefs.ErrResourceExhausted unless size
// bytes fit above the reserve.
func (s Space) Reserve(size quantity.Bytes) (block.Reservation, error) {
	share, err := StoreSpace.Open(s.Config)
	if err != nil {
		return nil, err
	}
	r := &reservation{Share: share, space: s}
	if err := r.hold(size); err != nil {
		return nil, errors.Join(err, share.Close())
	}
	return r, nil
}

// Check fails as Reserve would, but reserves nothing.
func (s Space) Check(size quantity.Bytes) error {
	promised, err := s.Promised()
	if err != nil {
		return err
	}
	l, err := s.level(promised)
	if err != nil {
		return err
	}
	return s.admit(l, size)
}

// Spare returns the most that Reserve would give now.
func (s Space) Spare() (quantity.Bytes, error) {
	promised, err := s.Promised()
	if err != nil {
		return 0, err
	}
	l, err := s.level(promised)
	return l.unclaimed().Minus(l.reserve), err
}

// Promised returns how much of the store's free space is reserved.
func (s Space) Promised() (promised quantity.Bytes, err error) {
	share, err := StoreSpace.Open(s.Config)
	if err != nil {
		return 0, err
	}
	defer share.Close()
	err = share.Change(func(others []quantity.Bytes) (quantity.Bytes, error) {
		promised = sum(others)
		return 0, nil
	})
	return promised, err
}

type reservation struct {
	*Share[quantity.Bytes]
	space Space
	// left is what Use has not handed out yet.
	left quantity.Bytes
}

func (r *reservation) Use(size quantity.Bytes) error {
	if err := r.hold(max(r.left, size)); err != nil {
		return err
	}
	r.left -= size
	return nil
}

// hold sets the share to size. What it has left is its own, even if zones have used the
// reserve since. It loses that only if something outside the ledger has taken the space.
func (r *reservation) hold(size quantity.Bytes) error {
	return r.Change(func(others []quantity.Bytes) (quantity.Bytes, error) {
		l, err := r.space.level(sum(others))
		if err != nil {
			return 0, err
		}
		promised := 0 < size && size <= r.left && l.unclaimed() >= size+margin*l.unit
		if !promised {
			if err := r.space.admit(l, size); err != nil {
				return 0, err
			}
		}
		r.left = size
		return size, nil
	})
}
