package share

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/proto/share/v1"
)

// locking asks for a lock on one byte.
func locking(holder uint64, kind uint32, at int64) *api.Request {
	return &api.Request{
		Op: api.Op_OP_LOCK, Volume: writable, Path: []byte("file"), Handle: 1,
		Lock: &api.Lock{Holder: holder, Type: kind, First: at, Last: at},
	}
}

func TestHoldersAreBoundedAndGoWithTheirVolume(t *testing.T) {
	h := newHost(t)
	before := descriptors(t)
	for holder := range uint64(api.MaxHolders) {
		h.want(t, 0, locking(holder, unix.F_RDLCK, 0))
	}
	h.want(t, unix.ENOLCK, locking(api.MaxHolders, unix.F_RDLCK, 0))
	h.want(t, 0, locking(0, unix.F_UNLCK, 0))
	h.want(t, 0, locking(api.MaxHolders, unix.F_RDLCK, 0))
	h.release()
	assert.Equal(t, "the descriptors, less the volume's root", descriptors(t), before-1)
	h.want(t, unix.ENXIO, locking(0, unix.F_RDLCK, 0))
	h.export(t, writable, true)
	h.want(t, 0, locking(0, unix.F_RDLCK, 0))
}

func TestRangesAreBounded(t *testing.T) {
	h := newHost(t)
	// Linux takes time for each lock that a file has already, so these are spread over many.
	const each = 128
	var r *api.Request
	for i := range uint64(api.MaxRanges) {
		if i%each == 0 {
			check(t, os.WriteFile(h.path(fmt.Sprint("1/f", i/each)), nil, 0o644))
		}
		r = locking(i/each, unix.F_RDLCK, int64(i%each*2))
		r.Path, r.Handle = fmt.Append(nil, "f", i/each), 1+i/each
		h.want(t, 0, r)
	}
	r.Lock.First, r.Lock.Last = 1000, 1000
	h.want(t, unix.ENOLCK, r)
	// This one merges with another.
	r.Lock.First, r.Lock.Last = 2*each-1, 1000
	h.want(t, 0, r)
}

func TestRefusalsOfLocks(t *testing.T) {
	h := newHost(t)
	h.want(t, unix.EINVAL, locking(1, 99, 0))
	h.want(t, unix.EINVAL, locking(1, unix.F_RDLCK, -1))
	h.want(t, unix.EBADF, locking(1, unix.F_WRLCK, 0))

	r := locking(1, unix.F_WRLCK, 0)
	r.Volume, r.Writable = readOnly, true
	h.want(t, unix.ENXIO, r)

	r = locking(1, unix.F_RDLCK, 0)
	r.Path, r.Handle = []byte("fifo"), 2
	h.want(t, unix.EACCES, r)

	r = locking(1, unix.F_RDLCK, 0)
	h.want(t, 0, r)
	r.Lock.Flock = true
	h.want(t, unix.EINVAL, r)
}

func TestARequestForAnotherServerIsNotCarriedOut(t *testing.T) {
	h := newHost(t)
	r := creation("new", unix.S_IFDIR|0o755)
	r.Server = api.NoServer
	r.Server = h.want(t, unix.ERESTART, r).GetServer()
	h.want(t, 0, r)
}
