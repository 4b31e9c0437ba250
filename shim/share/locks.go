package share

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// locks has a zone's locks, by volume. They are real locks of dom0's kernel, so they also hold
// against other zones, runc's pods and other nodes. No call ever waits for one.
type locks struct {
	mu       sync.Mutex
	byVolume map[uint32]*volumeLocks
	// holders and ranges count those of all volumes.
	holders, ranges int
}

// volumeLocks has the holders of one volume.
type volumeLocks struct {
	// turn is held during a request. A volume whose server hangs thus holds up no other.
	turn sync.Mutex

	// locks.mu guards the fields below.

	holders  map[uint64]holder
	released bool
}

// A holder is one owner's locks on one file. It has the file open for itself, because the locks
// belong to that open file. Unlike a handle, it stays open until its last lock is freed.
type holder struct {
	// file is nil while the holder has no lock.
	file     *os.File
	writable bool
	flock    bool
	ranges   api.Ranges
}

// onHolder calls act with the request's holder, and keeps what act leaves there.
func (c call) onHolder(act func(*holder) error) error {
	want := c.GetLock().Range()
	if !want.Valid() {
		return unix.EINVAL
	}
	v := c.locks.of(c.GetVolume())
	v.turn.Lock()
	defer v.turn.Unlock()
	h := c.locks.get(v, c.GetLock().GetHolder())
	if h.file != nil && h.flock != c.GetLock().GetFlock() {
		return unix.EINVAL
	}
	h.flock = c.GetLock().GetFlock()
	err := act(&h)
	c.locks.put(v, c.GetLock().GetHolder(), h)
	return err
}

func (l *locks) of(volume uint32) *volumeLocks {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byVolume == nil {
		l.byVolume = map[uint32]*volumeLocks{}
	}
	if l.byVolume[volume] == nil {
		l.byVolume[volume] = &volumeLocks{holders: map[uint64]holder{}}
	}
	return l.byVolume[volume]
}

func (l *locks) get(v *volumeLocks, number uint64) holder {
	l.mu.Lock()
	defer l.mu.Unlock()
	return v.holders[number]
}

// put stores a holder, or closes one that has no lock left.
func (l *locks) put(v *volumeLocks, number uint64, h holder) {
	l.mu.Lock()
	l.forget(v, number)
	keep := len(h.ranges) > 0 && !v.released
	if keep {
		v.holders[number] = h
		l.holders++
		l.ranges += len(h.ranges)
	}
	l.mu.Unlock()
	if !keep && h.file != nil {
		h.file.Close()
	}
}

// forget removes a holder from the table. The caller holds mu.
func (l *locks) forget(v *volumeLocks, number uint64) {
	if old, ok := v.holders[number]; ok {
		delete(v.holders, number)
		l.holders--
		l.ranges -= len(old.ranges)
	}
}

// allow reports whether a holder may go from some ranges to others. Requests on different volumes
// can pass together, so a zone can exceed each limit by a few.
func (l *locks) allow(from, to api.Ranges) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(to) <= len(from) {
		return true
	}
	roomForHolder := len(from) > 0 || l.holders < api.MaxHolders
	return roomForHolder && l.ranges+len(to)-len(from) <= api.MaxRanges
}

// closeVolume frees all locks on a volume.
func (l *locks) closeVolume(volume uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	v := l.byVolume[volume]
	if v == nil {
		return
	}
	delete(l.byVolume, volume)
	v.released = true
	for number, h := range v.holders {
		l.forget(v, number)
		h.file.Close()
	}
}

func (c call) lock() error {
	return c.onHolder(func(h *holder) error {
		want := c.GetLock().Range()
		next := h.ranges.With(want)
		if len(next) == 0 {
			h.ranges = nil // Closing the file frees them.
			return nil
		}
		if !c.locks.allow(h.ranges, next) {
			return unix.ENOLCK
		}
		if err := c.openFor(h); err != nil {
			return err
		}
		if err := h.set(h.file, want); err != nil {
			if h.flock {
				h.ranges = nil // flock(2) frees the old lock before it tries for the new one.
			}
			return err
		}
		h.ranges = next
		if want.Type != unix.F_UNLCK {
			c.describeLocked(h)
		}
		return nil
	})
}

// describeLocked says what has become of a file before it was locked. It cannot fail, because
// the zone would then not know of the lock.
func (c call) describeLocked(h *holder) {
	_ = control(h.file, c.describe)
	c.out.Moved = c.at(string(c.GetPath()), func(fd int) error {
		_, err := c.verify(fd)
		return err
	}) != nil
}

// openFor gives a holder an open file with the access of the request's handle. A process can lock a
// file for reading through one descriptor, and then for writing through another.
func (c call) openFor(h *holder) error {
	if h.file != nil && (h.writable || h.flock || !c.GetWritable()) {
		return nil
	}
	return c.onFile(func(fd int) error {
		f, err := reopen(fd, c.GetWritable())
		if err != nil {
			return err
		}
		// These are all locks for reading, so the two files can hold them at once.
		for _, r := range h.ranges {
			if err := h.set(f, r); err != nil {
				f.Close()
				return err
			}
		}
		if h.file != nil {
			h.file.Close()
		}
		h.file = f
		h.writable = c.GetWritable()
		return nil
	})
}

var flockOperations = map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX}

// set changes a lock of f in the kernel.
func (h *holder) set(f *os.File, r api.Range) error {
	err := control(f, func(fd int) error {
		if h.flock {
			return unix.Flock(fd, flockOperations[r.Type]|unix.LOCK_NB)
		}
		return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, kernelLock(r))
	})
	if errors.Is(err, unix.EACCES) {
		return unix.EAGAIN // Some filesystems report a conflict in this way.
	}
	return err
}

func kernelLock(r api.Range) *unix.Flock_t {
	lock := &unix.Flock_t{Type: int16(r.Type), Start: r.First}
	if r.Last != api.End {
		lock.Len = r.Last - r.First + 1
	}
	return lock
}

// testLock leaves out the id of the process that has the lock, which is none of the zone's business.
func (c call) testLock() error {
	test := func(fd int) error {
		lock := kernelLock(c.GetLock().Range())
		err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock)
		if err != nil || lock.Type == unix.F_UNLCK {
			return err
		}
		c.out.Lock = &api.Lock{Type: uint32(lock.Type), First: lock.Start, Last: api.End}
		if lock.Len != 0 {
			c.out.Lock.Last = lock.Start + lock.Len - 1
		}
		return nil
	}
	return c.onHolder(func(h *holder) error {
		if h.file == nil {
			return c.onFile(test)
		}
		return control(h.file, test) // Its own locks are no conflict there.
	})
}
