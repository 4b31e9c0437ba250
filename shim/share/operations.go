package share

import (
	"bytes"
	"cmp"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// maxXattr and maxTarget are Linux's limits on an extended attribute and on a link's target.
// dirPage is the size of one answer to OP_READ_DIR.
const maxXattr, maxTarget, dirPage = 64 << 10, unix.PathMax, 32 << 10

var operations = map[api.Op]func(call) error{
	api.Op_OP_STAT:        call.stat,
	api.Op_OP_STAT_VOLUME: call.statVolume,
	api.Op_OP_READ_LINK:   call.readLink,
	api.Op_OP_READ_DIR:    call.readDir,
	api.Op_OP_OPEN:        func(c call) error { return c.onFile(c.describe) },
	api.Op_OP_READ:        call.read,
	api.Op_OP_SYNC:        call.sync,
	api.Op_OP_CLOSE:       call.close,
	api.Op_OP_GET_XATTR:   call.getXattr,
	api.Op_OP_LIST_XATTRS: call.listXattrs,
	api.Op_OP_LOCK:        call.lock,
	api.Op_OP_TEST_LOCK:   call.testLock,
	api.Op_OP_PING:        func(call) error { return nil },
	api.Op_OP_FLUSH:       call.flush,

	api.Op_OP_WRITE:        call.write,
	api.Op_OP_ALLOCATE:     call.allocate,
	api.Op_OP_CHANGE:       call.change,
	api.Op_OP_CREATE:       call.create,
	api.Op_OP_LINK:         call.link,
	api.Op_OP_RENAME:       call.rename,
	api.Op_OP_REMOVE:       call.remove,
	api.Op_OP_SET_XATTR:    call.setXattr,
	api.Op_OP_REMOVE_XATTR: func(c call) error { return c.onXattr(unix.Removexattr) },
}

func (c call) close() error {
	c.handles.close(keyOf(c.Request))
	return nil
}

// describe answers with a file's attributes.
func (c call) describe(fd int) (err error) {
	c.out.Attributes, err = attributesOf(fd)
	return err
}

// ifAsked returns a file's attributes if the request asks for them. The request has been carried
// out by then, so after a failure it only returns nil.
func (c call) ifAsked(fd int) *api.Attributes {
	if !c.GetDescribe() {
		return nil
	}
	attributes, _ := attributesOf(fd)
	return attributes
}

func attributesOf(fd int) (*api.Attributes, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	time := func(t unix.Timespec) *api.Time { return &api.Time{Seconds: t.Sec, Nanos: t.Nsec} }
	return &api.Attributes{
		Inode:    st.Ino,
		Mode:     st.Mode,
		Links:    uint32(st.Nlink),
		Uid:      st.Uid,
		Gid:      st.Gid,
		Size:     uint64(st.Size),
		Blocks:   uint64(st.Blocks),
		Accessed: time(st.Atim),
		Modified: time(st.Mtim),
		Changed:  time(st.Ctim),
	}, nil
}

// answer sets the response's data to what fill puts into a buffer of the given size.
func (c call) answer(size int, fill func([]byte) (int, error)) error {
	data := make([]byte, size)
	n, err := fill(data)
	if err == nil {
		c.out.Data = data[:n]
	}
	return err
}

func (c call) statVolume() error {
	return c.at("", func(fd int) error {
		var st unix.Statfs_t
		err := unix.Fstatfs(fd, &st)
		c.out.Space = &api.Space{
			BlockSize:       uint32(cmp.Or(st.Frsize, st.Bsize)),
			Blocks:          st.Blocks,
			BlocksFree:      st.Bfree,
			BlocksAvailable: st.Bavail,
			Files:           st.Files,
			FilesFree:       st.Ffree,
		}
		return err
	})
}

func (c call) readLink() error {
	return c.onSubject(func(fd int) error {
		return c.answer(maxTarget, func(data []byte) (int, error) { return unix.Readlinkat(fd, "", data) })
	})
}

func (c call) readDir() error {
	return c.onDir(func(fd int) error {
		if _, err := unix.Seek(fd, c.GetOffset(), io.SeekStart); err != nil {
			return err
		}
		return c.answer(dirPage, func(data []byte) (int, error) { return unix.Getdents(fd, data) })
	})
}

func (c call) read() error {
	if c.GetLength() < 0 || c.GetLength() > api.MaxData {
		return unix.EINVAL
	}
	return c.onFile(func(fd int) error {
		return c.answer(int(c.GetLength()), func(data []byte) (int, error) {
			return unix.Pread(fd, data, c.GetOffset())
		})
	})
}

func (c call) write() error {
	return c.onFile(func(fd int) error {
		flags := c.GetFlags() & (unix.RWF_APPEND | unix.RWF_SYNC)
		n, err := unix.Pwritev2(fd, [][]byte{c.GetData()}, c.GetOffset(), int(flags))
		c.out.Written = uint32(max(n, 0))
		c.out.Attributes = c.ifAsked(fd)
		c.out.Buffered = c.remote
		return err
	})
}

// flush makes a network filesystem send what has been written, and report its errors.
func (c call) flush() error {
	return c.onFile(func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Close(duplicate)
	})
}

func (c call) sync() error {
	if c.GetHandle() == 0 {
		return c.onDir(unix.Fsync)
	}
	return c.onFile(unix.Fsync)
}

func (c call) allocate() error {
	return c.onFile(func(fd int) error {
		err := unix.Fallocate(fd, c.GetFlags(), c.GetOffset(), c.GetLength())
		c.out.Attributes = c.ifAsked(fd)
		return err
	})
}

func (c call) change() error {
	change := cmp.Or(c.GetChange(), &api.Change{})
	return c.onSubject(func(fd int) error {
		if change.Size != nil {
			if err := unix.Truncate(byDescriptor(fd), change.GetSize()); err != nil {
				return err
			}
		}
		// The owner is changed before the mode, because a change of owner clears the set-user-ID
		// bit.
		if change.Uid != nil || change.Gid != nil {
			err := unix.Fchownat(fd, "", idOrSame(change.Uid), idOrSame(change.Gid), unix.AT_EMPTY_PATH)
			if err != nil {
				return err
			}
		}
		if change.Mode != nil {
			if err := unix.Chmod(byDescriptor(fd), change.GetMode()&0o7777); err != nil {
				return err
			}
		}
		if change.GetAccessed() != nil || change.GetModified() != nil {
			times := []unix.Timespec{timeOrSame(change.GetAccessed()), timeOrSame(change.GetModified())}
			if err := unix.UtimesNano(byDescriptor(fd), times); err != nil {
				return err
			}
		}
		return c.describe(fd)
	})
}

func idOrSame(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

func timeOrSame(t *api.Time) unix.Timespec {
	if t == nil {
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	return unix.Timespec{Sec: t.GetSeconds(), Nsec: t.GetNanos()}
}

// onPair calls act with the parent directory and last element of the request's path (old) and of
// its name (new).
func (c call) onPair(act func(oldDir int, oldName string, newDir int, newName string) error) error {
	return c.inParent(c.GetPath(), func(oldDir int, oldName string) error {
		return c.inParent(c.GetName(), func(newDir int, newName string) error {
			return act(oldDir, oldName, newDir, newName)
		})
	})
}

func (c call) link() error {
	return c.onPair(func(oldDir int, oldName string, newDir int, newName string) error {
		if err := unix.Linkat(oldDir, oldName, newDir, newName, 0); err != nil {
			return err
		}
		return beneath(newDir, newName, c.describe)
	})
}

func (c call) rename() error {
	if c.GetFlags()&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return unix.EINVAL // RENAME_WHITEOUT would create a device node.
	}
	return c.onPair(func(oldDir int, oldName string, newDir int, newName string) error {
		return unix.Renameat2(oldDir, oldName, newDir, newName, uint(c.GetFlags()))
	})
}

func (c call) remove() error {
	return c.inParent(c.GetPath(), func(dir int, name string) error {
		err := unix.Unlinkat(dir, name, int(c.GetFlags()&unix.AT_REMOVEDIR))
		c.out.Directory = c.ifAsked(dir)
		return err
	})
}

// onXattr calls act for the request's extended attribute. It refuses names outside api.XattrPrefix,
// because dom0's kernel acts on those.
func (c call) onXattr(act func(path, name string) error) error {
	name := string(c.GetName())
	if !strings.HasPrefix(name, api.XattrPrefix) {
		return unix.EOPNOTSUPP
	}
	return c.onSubject(func(fd int) error { return act(byDescriptor(fd), name) })
}

func (c call) getXattr() error {
	return c.onXattr(func(path, name string) error {
		return c.answer(maxXattr, func(data []byte) (int, error) { return unix.Getxattr(path, name, data) })
	})
}

func (c call) setXattr() error {
	return c.onXattr(func(path, name string) error { return unix.Setxattr(path, name, c.GetData(), int(c.GetFlags())) })
}

func (c call) listXattrs() error {
	return c.onSubject(func(fd int) error {
		all := make([]byte, maxXattr)
		n, err := unix.Listxattr(byDescriptor(fd), all)
		for name := range bytes.SplitAfterSeq(all[:max(n, 0)], []byte{0}) {
			if bytes.HasPrefix(name, []byte(api.XattrPrefix)) {
				c.out.Data = append(c.out.Data, name...)
			}
		}
		return err
	})
}
