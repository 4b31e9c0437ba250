package share

import (
	"cmp"
	"context"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// A file is an open regular file. Each write reaches the host before it returns.
type file struct {
	handle   uint64
	writable bool
	// writeFlags are those of pwritev2(2) that each write needs.
	writeFlags uint32
	// buffered is set while the host's filesystem may be keeping writes to itself.
	buffered atomic.Bool
}

var _ interface {
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
	fs.NodeFsyncer
	fs.NodeAllocater
	fs.NodeReleaser
} = (*node)(nil)

func (n *node) newFile(flags uint32) (f *file, fuseFlags uint32) {
	f = &file{handle: n.volume.client.numbers.Add(1), writable: flags&syscall.O_ACCMODE != syscall.O_RDONLY}
	if flags&syscall.O_APPEND == 0 {
		return f, 0
	}
	// The kernel follows a write with fsync only if it has gone through the cache.
	if flags&syscall.O_DSYNC != 0 {
		f.writeFlags = unix.RWF_SYNC
	}
	// Only the host knows where the file ends, so the cache cannot say where the data goes.
	return f, fuse.FOPEN_DIRECT_IO
}

// Open shows the file as it is now, which is what NFS promises too.
func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	f, fuseFlags := n.newFile(flags)
	if errno := n.do(f, &api.Request{Op: api.Op_OP_OPEN}); errno != 0 {
		return nil, 0, errno
	}
	dropAttributes(&n.Inode) // The kernel drops the data by itself.
	return f, fuseFlags, 0
}

func (n *node) Read(_ context.Context, f fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	resp, errno := n.send(f, &api.Request{Op: api.Op_OP_READ, Offset: offset, Length: int64(len(dest))})
	return fuse.ReadResultData(resp.GetData()), errno
}

func (n *node) Write(_ context.Context, handle fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	f := handle.(*file)
	r := &api.Request{Op: api.Op_OP_WRITE, Offset: offset, Data: data, Flags: f.writeFlags}
	if offset == atEnd {
		r.Offset = 0
		r.Flags |= unix.RWF_APPEND
	}
	// To describe a file, a network filesystem must send what it has buffered.
	r.Describe = n.isNew() && !f.buffered.Load() || n.volume.isLocked(n)
	resp, errno := n.send(f, r)
	if resp.GetBuffered() {
		f.buffered.Store(true)
	}
	return resp.GetWritten(), errno
}

func (n *node) Fsync(_ context.Context, f fs.FileHandle, _ uint32) syscall.Errno {
	return n.do(f, &api.Request{Op: api.Op_OP_SYNC})
}

func (n *node) Allocate(_ context.Context, f fs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	return n.do(f, &api.Request{
		Op: api.Op_OP_ALLOCATE, Offset: int64(offset), Length: int64(size), Flags: mode, Describe: true,
	})
}

// flush acts on the close of one descriptor. c frees the POSIX locks of the process that closes it.
func (n *node) flush(c *claim) (errno syscall.Errno) {
	if c.file.buffered.Swap(false) {
		errno = n.do(c.file, &api.Request{Op: api.Op_OP_FLUSH})
	}
	return cmp.Or(errno, n.volume.unlockOwner(c))
}

func (n *node) Release(_ context.Context, handle fs.FileHandle) syscall.Errno {
	f, v := handle.(*file), n.volume
	v.unlockFile(n, f)
	v.client.closeSoon(&api.OpenFile{Volume: v.number, Handle: f.handle, Writable: f.writable})
	return 0
}
