// Package share is the FUSE filesystem through which a zone uses files of the
// host. Its root has an entry for each volume, by number.
package share

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// Serve answers the kernel on an open /dev/fuse, until that is unmounted.
func Serve(device int, dial Dial) error {
	r := &root{client: newClient(dial), volumes: map[uint32]*volume{}, unmounted: make(chan struct{})}
	r.watch = sync.OnceFunc(func() { go r.watchServer() })
	defer close(r.unmounted)
	options := &fs.Options{
		MountOptions: fuse.MountOptions{
			MaxWrite: api.MaxData, MaxBackground: api.Lanes / 2, DisableSplice: true, EnableLocks: true,
			// It would ask the host about each entry, needed or not.
			DisableReadDirPlus: true,
		},
		EntryTimeout: new(cacheFor), AttrTimeout: new(cacheFor), NullPermissions: true,
	}
	filesystem := bridge{fs.NewNodeFS(r, options)}
	server, err := fuse.NewServer(filesystem, fmt.Sprintf("/dev/fd/%d", device), &options.MountOptions)
	if err == nil {
		server.Serve()
	}
	return err
}

// An Event is something that edera-init tells the filesystem. It does so by setting an extended
// attribute of that name on the root, which no container can reach.
type Event string

const (
	// Freezing comes when the containers are frozen for a snapshot.
	Freezing Event = "user.freezing"
	// Thawing comes before a container runs again, perhaps in a restored zone. Each of its locks is
	// then either held or known to be lost.
	Thawing Event = "user.thawing"
)

// Announce returns when the filesystem that is mounted on dir has acted on the event.
func (e Event) Announce(dir string) error {
	return os.NewSyscallError("setxattr", syscall.Setxattr(dir, string(e), nil, 0))
}

type root struct {
	fs.Inode
	client *client
	// watch starts watchServer, unless that runs already. Only a zone that takes locks needs it.
	watch     func()
	unmounted chan struct{}

	mu sync.Mutex
	// volumes keeps each one's node for good. Containers have it mounted,
	// whatever file the host puts behind it after a restore.
	volumes map[uint32]*volume
}

var _ interface {
	fs.NodeGetattrer
	fs.NodeLookuper
	fs.NodeSetxattrer
} = (*root)(nil)

func (r *root) all() []*volume {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.volumes))
}

func (r *root) Setxattr(_ context.Context, name string, _ []byte, _ uint32) syscall.Errno {
	switch Event(name) {
	case Freezing:
		for _, v := range r.all() {
			v.noteLocked()
		}
	case Thawing:
		r.retakeAll()
		for _, v := range r.all() {
			v.expire()
		}
	default:
		return syscall.EINVAL
	}
	return 0
}

func (*root) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode = 0o700
	return 0
}

func (r *root) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	number, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return nil, syscall.ENOENT
	}
	resp, errno := r.client.sendTo(0, &api.Request{Op: api.Op_OP_STAT, Volume: uint32(number)})
	if errno != 0 {
		return nil, errno
	}
	fill(&out.Attr, resp.GetAttributes())
	r.mu.Lock()
	defer r.mu.Unlock()
	v := r.volumes[uint32(number)]
	if v == nil {
		v = newVolume(r, uint32(number))
		r.volumes[v.number] = v
		r.NewPersistentInode(ctx, v.top, v.identify(resp.GetAttributes()))
	}
	v.recent.add(entry{node: v.top})
	return &v.top.Inode, 0
}

func fill(out *fuse.Attr, a *api.Attributes) {
	*out = fuse.Attr{
		Mode: a.GetMode(), Nlink: a.GetLinks(), Owner: fuse.Owner{Uid: a.GetUid(), Gid: a.GetGid()},
		Size: a.GetSize(), Blocks: a.GetBlocks(), Blksize: api.MaxData,
		Atime: uint64(a.GetAccessed().GetSeconds()), Atimensec: uint32(a.GetAccessed().GetNanos()),
		Mtime: uint64(a.GetModified().GetSeconds()), Mtimensec: uint32(a.GetModified().GetNanos()),
		Ctime: uint64(a.GetChanged().GetSeconds()), Ctimensec: uint32(a.GetChanged().GetNanos()),
	}
}
