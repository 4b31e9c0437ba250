// Package ledger keeps the node's reservations, so that no two processes count on the
// same free space, memory or grant mappings.
//
// A process takes a Share of a resource, changes its amount under a short lock, and does
// the slow work outside that lock. The share of a process that has died lapses by itself.
// Space, Memory and Mappings have the rules by which each resource is given out.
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
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
)

// A Resource is something that processes reserve. Each holder has an entry of the type E, whose size is fixed.
//
// Each resource has a file in the state directory, which is a table of such entries in little endian.
// An entry counts for as long as some process holds a lock on its bytes.
type Resource[E any] string

// StoreSpace is the space in the store that has been promised but not yet used.
const StoreSpace Resource[quantity.Bytes] = "store"

// formatDir names the version of the tables' format.
const formatDir = "v1"

// Share is one holder's part of a resource. It is not safe for concurrent use.
type Share[E any] struct {
	table        *os.File
	offset, size int64
}

// Open returns a new share of nothing. The caller must close it.
func (r Resource[E]) Open(c config.Config) (*Share[E], error) {
	dir := filepath.Join(c.StateDir, "ledger", formatDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	table, err := os.OpenFile(filepath.Join(dir, string(r)), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	s := &Share[E]{table: table, size: int64(binary.Size(new(E)))}
	if err := s.locked(s.claim); err != nil {
		table.Close()
		return nil, err
	}
	return s, nil
}

// Change sets the share to what decide returns, unless that is an error. decide is given
// all other shares. It runs under the resource's lock, so it must be quick.
func (s *Share[E]) Change(decide func(others []E) (E, error)) error {
	return s.locked(func() error {
		others, err := s.others()
		if err != nil {
			return err
		}
		entry, err := decide(others)
		if err != nil {
			return err
		}
		return s.write(entry)
	})
}

// Set changes the share whatever the others have.
func (s *Share[E]) Set(entry E) error { return s.locked(func() error { return s.write(entry) }) }

func sum[T ~uint64](amounts []T) (total T) {
	for _, amount := range amounts {
		total += amount
	}
	return total
}

// Close gives the share up.
func (s *Share[E]) Close() error { return s.table.Close() }

func (s *Share[E]) locked(step func() error) error {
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
func (s *Share[E]) claim() error {
	for ; ; s.offset += s.size {
		_, err := s.lockEntry(unix.F_OFD_SETLK, s.offset)
		if err == nil {
			return s.write(*new(E))
		}
		if !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
}

// others returns the entries that other shares hold.
func (s *Share[E]) others() (held []E, err error) {
	entries, err := io.ReadAll(io.NewSectionReader(s.table, 0, math.MaxInt64))
	if err != nil {
		return nil, err
	}
	for offset := int64(0); offset+s.size <= int64(len(entries)); offset += s.size {
		// A share's own lock does not stand in its way, so its own entry is left out too.
		holder, err := s.lockEntry(unix.F_OFD_GETLK, offset)
		if err != nil {
			return nil, err
		}
		if holder.Type == unix.F_UNLCK {
			continue
		}
		var entry E
		if _, err := binary.Decode(entries[offset:], binary.LittleEndian, &entry); err != nil {
			return nil, err
		}
		held = append(held, entry)
	}
	return held, nil
}

// lockEntry takes or tests the lock of an entry. Such a lock belongs to the open
// file, so the shares of one process are as distinct as those of two.
func (s *Share[E]) lockEntry(command int, offset int64) (unix.Flock_t, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: s.size}
	if err := unix.FcntlFlock(s.table.Fd(), command, &lock); err != nil {
		return lock, &os.PathError{Op: "lock an entry of", Path: s.table.Name(), Err: err}
	}
	return lock, nil
}

func (s *Share[E]) write(entry E) error {
	return binary.Write(io.NewOffsetWriter(s.table, s.offset), binary.LittleEndian, entry)
}

// TakeIdleTurn lets one process at a time do heavy work that nobody waits for. It fails with
// flock.ErrHeld while another has the turn. Closing the result ends the turn.
func TakeIdleTurn(c config.Config) (*os.File, error) {
	return flock.Try(filepath.Join(c.StateDir, "ledger"))
}
