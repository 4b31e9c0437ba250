package share

import (
	"context"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// A node is a file of any type. The zone's kernel has checked the caller's permissions.
type node struct {
	fs.Inode
	volume *volume
	memory memory
	// made is when this zone created the file, if it did.
	made time.Time
}

var _ interface {
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeStatfser
	fs.NodeReadlinker
	fs.NodeGetxattrer
	fs.NodeSetxattrer
	fs.NodeRemovexattrer
	fs.NodeListxattrer
} = (*node)(nil)

// identify keeps the files of different volumes apart.
func (v *volume) identify(a *api.Attributes) fs.StableAttr {
	return fs.StableAttr{Mode: a.GetMode() & syscall.S_IFMT, Ino: a.GetInode(), Gen: uint64(v.number)}
}

// path is that of the node or, with a name, of its child. For a node that has
// been unlinked it is one that does not exist.
func (n *node) path(name string) []byte { return []byte(path.Join(n.Path(&n.volume.top.Inode), name)) }

// address makes a request be about the node. f is its open file, if there is one.
func (n *node) address(f fs.FileHandle, r *api.Request) *api.Request {
	r.Volume, r.Path = n.volume.number, n.path("")
	if n != n.volume.top {
		r.Inode = n.StableAttr().Ino
	}
	if f, ok := f.(*file); ok {
		r.Handle, r.Writable = f.handle, f.writable
	}
	return r
}

// send makes a request about the node, and remembers the attributes in the answer.
func (n *node) send(f fs.FileHandle, r *api.Request) (*api.Response, syscall.Errno) {
	asked := n.stamp()
	resp, errno := n.volume.send(n.address(f, r))
	changed := r.GetOp() >= api.Op_OP_WRITE
	n.note(asked, changed, resp.GetAttributes(), r.GetOp() != api.Op_OP_STAT)
	return resp, errno
}

// do is send for a request that has no result.
func (n *node) do(f fs.FileHandle, r *api.Request) syscall.Errno {
	_, errno := n.send(f, r)
	return errno
}

// answer gives the kernel the node's attributes, for as long as their age allows.
func (n *node) answer(out *fuse.AttrOut, a *api.Attributes, age time.Duration) {
	fill(&out.Attr, a)
	out.Ino = n.StableAttr().Ino
	out.SetTimeout(cacheFor - age)
	n.volume.recent.add(entry{node: n})
}

func (n *node) Getattr(_ context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	// If a lock is taken from here on, the kernel is told not to keep this answer.
	n.volume.recent.add(entry{node: n})
	if a, age := n.recall(true); a != nil {
		n.answer(out, a, age)
		return 0
	}
	resp, errno := n.send(f, &api.Request{Op: api.Op_OP_STAT})
	n.answer(out, resp.GetAttributes(), 0)
	return errno
}

func (n *node) Setattr(_ context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	change := &api.Change{
		Mode: given(in.GetMode()), Uid: given(in.GetUID()), Gid: given(in.GetGID()),
		Accessed: timeOf(in, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		Modified: timeOf(in, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}
	if size, ok := in.GetSize(); ok {
		change.Size = new(int64(size))
	}
	// Programs that unpack or copy files give each the owner and the mode that it was created with.
	if a, age := n.recall(false); a != nil && n.isNew() && leavesAsItIs(change, a) {
		n.answer(out, a, age)
		return 0
	}
	resp, errno := n.send(f, &api.Request{Op: api.Op_OP_CHANGE, Change: change})
	n.answer(out, resp.GetAttributes(), 0)
	return errno
}

func (n *node) isNew() bool { return time.Since(n.made) < cacheFor }

// leavesAsItIs reports whether a change asks for nothing but the owner and the mode that a file has.
func leavesAsItIs(c *api.Change, a *api.Attributes) bool {
	same := func(wanted *uint32, present uint32) bool { return wanted == nil || *wanted == present }
	// Even a change to the same owner clears these bits.
	plain := a.GetMode()&(syscall.S_ISUID|syscall.S_ISGID) == 0
	return plain && c.Size == nil && c.GetAccessed() == nil && c.GetModified() == nil &&
		same(c.Uid, a.GetUid()) && same(c.Gid, a.GetGid()) && same(c.Mode, a.GetMode()&0o7777)
}

func given(value uint32, ok bool) *uint32 {
	if !ok {
		return nil
	}
	return &value
}

func timeOf(in *fuse.SetAttrIn, set, now uint32, seconds uint64, nanos uint32) *api.Time {
	switch {
	case in.Valid&now != 0:
		return &api.Time{Nanos: unix.UTIME_NOW}
	case in.Valid&set != 0:
		return &api.Time{Seconds: int64(seconds), Nanos: int64(nanos)}
	}
	return nil
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	resp, errno := n.send(nil, &api.Request{Op: api.Op_OP_STAT_VOLUME})
	s := resp.GetSpace()
	*out = fuse.StatfsOut{
		Bsize: s.GetBlockSize(), Frsize: s.GetBlockSize(), NameLen: unix.NAME_MAX,
		Blocks: s.GetBlocks(), Bfree: s.GetBlocksFree(), Bavail: s.GetBlocksAvailable(), Files: s.GetFiles(), Ffree: s.GetFilesFree(),
	}
	return errno
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	resp, errno := n.send(nil, &api.Request{Op: api.Op_OP_READ_LINK})
	return resp.GetData(), errno
}

func (n *node) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	// The kernel asks for security.capability before each write.
	if !strings.HasPrefix(name, api.XattrPrefix) {
		return 0, syscall.ENODATA
	}
	return n.fetch(&api.Request{Op: api.Op_OP_GET_XATTR, Name: []byte(name)}, dest)
}

func (n *node) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return n.fetch(&api.Request{Op: api.Op_OP_LIST_XATTRS}, dest)
}

func (n *node) fetch(r *api.Request, dest []byte) (uint32, syscall.Errno) {
	resp, errno := n.send(nil, r)
	if copy(dest, resp.GetData()) < len(resp.GetData()) {
		errno = syscall.ERANGE
	}
	return uint32(len(resp.GetData())), errno
}

func (n *node) Setxattr(_ context.Context, name string, data []byte, flags uint32) syscall.Errno {
	return n.do(nil, &api.Request{Op: api.Op_OP_SET_XATTR, Name: []byte(name), Data: data, Flags: flags})
}

func (n *node) Removexattr(_ context.Context, name string) syscall.Errno {
	return n.do(nil, &api.Request{Op: api.Op_OP_REMOVE_XATTR, Name: []byte(name)})
}
