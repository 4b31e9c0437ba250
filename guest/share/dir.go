package share

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

var _ interface {
	fs.NodeLookuper
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeMknoder
	fs.NodeSymlinker
	fs.NodeLinker
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
	fs.NodeOpendirHandler
} = (*node)(nil)

// sendWithin makes a request about a name in the directory, and remembers the directory's attributes.
func (n *node) sendWithin(r *api.Request) (*api.Response, syscall.Errno) {
	asked := n.stamp()
	r.Describe = r.Changes()
	resp, errno := n.volume.send(r)
	n.note(asked, r.Changes(), resp.GetDirectory(), true)
	return resp, errno
}

// child makes a request that is answered with a file in the directory.
func (n *node) child(ctx context.Context, name string, r *api.Request, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	v := n.volume
	asked := stamp{at: time.Now(), epoch: v.epoch.Load()}
	resp, errno := n.sendWithin(r)
	if errno != 0 {
		return nil, errno
	}
	fill(&out.Attr, resp.GetAttributes())
	v.recent.add(entry{n, name})
	if v.epoch.Load() != asked.epoch {
		out.SetAttrTimeout(time.Nanosecond) // A lock may have been taken since the host answered.
	}
	child := &node{volume: v}
	if r.GetOp() == api.Op_OP_CREATE {
		child.made = time.Now()
		child.note(asked, false, resp.GetAttributes(), false)
	}
	return n.NewInode(ctx, child, v.identify(resp.GetAttributes())), 0
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, &api.Request{Op: api.Op_OP_STAT, Path: n.path(name)}, out)
}

// creation asks for a new file that belongs to the caller.
func (n *node) creation(ctx context.Context, name string, mode uint32) *api.Request {
	caller, _ := fuse.FromContext(ctx)
	return &api.Request{Op: api.Op_OP_CREATE, Path: n.path(name), Change: &api.Change{Mode: &mode, Uid: &caller.Uid, Gid: &caller.Gid}}
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	f, fuseFlags := n.newFile(flags)
	r := n.creation(ctx, name, mode|syscall.S_IFREG)
	r.Handle, r.Writable = f.handle, f.writable
	child, errno := n.child(ctx, name, r, out)
	if errno == syscall.EEXIST && flags&syscall.O_EXCL == 0 {
		errno = syscall.ESTALE // Someone on the host was quicker. The kernel looks again.
	}
	return child, f, fuseFlags, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, n.creation(ctx, name, mode|syscall.S_IFDIR), out)
}

func (n *node) Mknod(ctx context.Context, name string, mode, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, n.creation(ctx, name, mode), out)
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	r := n.creation(ctx, name, syscall.S_IFLNK)
	r.Name = []byte(target)
	return n.child(ctx, name, r, out)
}

// sibling returns another node, if it is in the same volume.
func (n *node) sibling(other fs.InodeEmbedder) (*node, bool) {
	o, ok := other.(*node)
	return o, ok && o.volume == n.volume
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	old, ok := n.sibling(target)
	if !ok {
		return nil, syscall.EXDEV
	}
	defer old.forget()
	return n.child(ctx, name, &api.Request{Op: api.Op_OP_LINK, Path: old.path(""), Name: n.path(name)}, out)
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	to, ok := n.sibling(newParent)
	if !ok {
		return syscall.EXDEV
	}
	v := n.volume
	_, errno := v.send(&api.Request{Op: api.Op_OP_RENAME, Path: n.path(name), Name: to.path(newName), Flags: flags})
	v.epoch.Add(1)
	// The kernel keeps the attributes of both files under their new names.
	v.recent.add(entry{n, name})
	v.recent.add(entry{to, newName})
	return errno
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno { return n.remove(name, 0) }

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.remove(name, unix.AT_REMOVEDIR)
}

func (n *node) remove(name string, flags uint32) syscall.Errno {
	if child := n.GetChild(name); child != nil {
		defer child.Operations().(*node).forget()
	}
	_, errno := n.sendWithin(&api.Request{Op: api.Op_OP_REMOVE, Path: n.path(name), Flags: flags})
	return errno
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return &listing{dir: n}, 0, 0
}

// A listing is an open directory. The host keeps nothing for it.
type listing struct {
	dir *node
	// unread has the records from offset on that the host has sent.
	unread []byte
	offset uint64
}

var _ interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileFsyncdirer
} = (*listing)(nil)

func (l *listing) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	if len(l.unread) == 0 {
		resp, errno := l.dir.send(nil, &api.Request{Op: api.Op_OP_READ_DIR, Offset: int64(l.offset)})
		if l.unread = resp.GetData(); len(l.unread) == 0 {
			return nil, errno
		}
	}
	var entry fuse.DirEntry
	l.unread = l.unread[entry.Parse(l.unread):]
	l.offset = entry.Off
	return &entry, 0
}

func (l *listing) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	l.unread, l.offset = nil, offset
	return 0
}

func (l *listing) Fsyncdir(context.Context, uint32) syscall.Errno {
	return l.dir.do(nil, &api.Request{Op: api.Op_OP_SYNC})
}
