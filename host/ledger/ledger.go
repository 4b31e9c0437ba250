// Package ledger keeps the node's reservations, so that no two processes count on the
// same free space.
//
// A process takes a Share of a resource, changes its amount under a short lock, and does
// the slow work outside that lock. The share of a process that has died lapses by itself.
// Space has the rules by which the space of the store is given out.
package ledger

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
)

// A Resource is something that processes reserve. It is counted in units of T.
//
// Each resource has a file in the state directory, which is a table of 64-bit amounts.
// An entry counts for as long as some process holds a lock on its bytes.
type Resource[T ~uint64] string

// StoreSpace is the space in the store that has been promised but not yet used.
const StoreSpace Resource[quantity.Bytes] = "store"

const (
	// formatDir names the version of the tables' format.
	formatDir = "v1"
	entrySize = 8
)

// Share is one holder's part of a resource. It is not safe for concurrent use.
type Share[T ~uint64] struct {
	table  *os.File
	offset int64
}

// Open returns a new share of nothing. The caller must close it.
func (r Resource[T]) Open(c config.Config) (*Share[T], error) {
	dir := filepath.Join(c.StateDir, "ledger", formatDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	table, err := os.OpenFile(filepath.Join(dir, string(r)), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	s := &Share[T]{table: table}
	if err := s.locked(s.claim); err != nil {
		table.Close()
		return nil, err
	}
	return s, nil
}

// Change sets the share to what decide returns, unless that is an error. decide is given
// the sum of all other shares. It runs under the resource's lock, so it must be quick.
func (s *Share[T]) Change(decide func(others T) (T, error)) error {
	return s.locked(func() error {
		others, err := s.others()
		if err != nil {
			return err
		}
		amount, err := decide(others)
		if err != nil {
			return err
		}
		return s.write(amount)
	})
}

// Close gives the share up.
func (s *Share[T]) Close() error { return s.table.Close() }

func (s *Share[T]) locked(step func() error) error {
	fd := int(s.table.Fd())
	err := unix.Flock(fd, unix.LOCK_EX)
	for errors.Is(err, unix.EINTR) {
		err = unix.Flock(fd, unix.LOCK_EX)
	}
	if err != nil {
		return &os.PathError{Op: "lock", Path: s.table.Name(), Err: err}
	}
	err = step()
	return errors.Join(err, unix.Flock(fd, unix.LOCK_UN))
}

// claim takes the first entry that has no holder.
func (s *Share[T]) claim() error {
	for ; ; s.offset += entrySize {
		_, err := s.lockEntry(unix.F_OFD_SETLK, s.offset)
		if err == nil {
			return s.write(0)
		}
		if !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
}

// others adds up the entries that other shares hold.
func (s *Share[T]) others() (sum T, err error) {
	entries, err := io.ReadAll(io.NewSectionReader(s.table, 0, math.MaxInt64))
	if err != nil {
		return 0, err
	}
	for offset := 0; offset+entrySize <= len(entries); offset += entrySize {
		// A share's own lock does not stand in its way, so its own entry is left out too.
		holder, err := s.lockEntry(unix.F_OFD_GETLK, int64(offset))
		if err != nil {
			return 0, err
		}
		if holder.Type != unix.F_UNLCK {
			sum += T(binary.LittleEndian.Uint64(entries[offset:]))
		}
	}
	return sum, nil
}

// lockEntry takes or tests the lock of an entry. Such a lock belongs to the open
// file, so the shares of one process are as distinct as those of two.
func (s *Share[T]) lockEntry(command int, offset int64) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: entrySize}
	if err := unix.FcntlFlock(s.table.Fd(), command, &lock); err != nil {
		return lock, &os.PathError{Op: "lock an entry of", Path: s.table.Name(), Err: err}
	}
	return lock, nil
}

func (s *Share[T]) write(amount T) error {
	_, err := s.table.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(amount)), s.offset)
	return err
}
