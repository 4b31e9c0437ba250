package share

import (
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	api "github.com/edera-shim/edera/proto/share/v1"
)

const (
	// closing is a flag of ours for Setlk. The owner is closing a descriptor.
	closing = 1 << 31
	// atEnd is the offset of a write that appends.
	atEnd = -1
)

// bridge passes on two things that the kernel says, and that go-fuse does not give to a node.
type bridge struct{ fuse.RawFileSystem }

// Flush names the process that closes a descriptor.
func (b bridge) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return b.SetLk(cancel, &fuse.LkIn{
		InHeader: in.InHeader,
		Fh:       in.Fh,
		Owner:    in.LockOwner,
		Lk:       fuse.FileLock{End: api.End, Typ: syscall.F_UNLCK},
		LkFlags:  closing,
	})
}

// Writev says whether the file appends now, which fcntl(2) can change after it was opened.
func (b bridge) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	if in.Flags&syscall.O_APPEND != 0 {
		in.Offset = math.MaxUint64 // A node sees this as atEnd.
	}
	return b.RawFileSystem.Writev(cancel, in, data)
}
