package share

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
	"github.com/edera-shim/edera/shim/confine"
)

// handOverTime is how long a new file may still belong to the helper that has made it.
const handOverTime = time.Second

// create makes a file, which belongs to the server until it has been handed over.
func (c call) create() error {
	return c.inParent(c.GetPath(), func(dir int, name string) error {
		parent, err := attributesOf(dir)
		if err != nil {
			return err
		}
		err = c.makeFile(dir, name, func(fd int) error { return c.handOver(parent, fd) })
		c.out.Directory = c.ifAsked(dir)
		return err
	})
}

// makeFile makes the request's file, and calls finish with it.
func (c call) makeFile(dir int, name string, finish func(fd int) error) (err error) {
	permissions := c.GetChange().GetMode() & 0o777
	switch kind := c.GetChange().GetMode() & unix.S_IFMT; {
	case kind == unix.S_IFREG && c.GetHandle() != 0:
		return c.makeOpen(dir, name, permissions, finish)
	case kind == unix.S_IFDIR:
		err = unix.Mkdirat(dir, name, permissions)
	case kind == unix.S_IFLNK:
		err = unix.Symlinkat(string(c.GetName()), dir, name)
	case kind == unix.S_IFREG, kind == unix.S_IFIFO, kind == unix.S_IFSOCK:
		err = unix.Mknodat(dir, name, kind|permissions, 0)
	default:
		err = unix.EPERM // A device node would refer to one of dom0's devices.
	}
	if err != nil {
		return err
	}
	return beneath(dir, name, finish)
}

// makeOpen makes a regular file and opens it in one step. With O_EXCL, that follows no link.
func (c call) makeOpen(dir int, name string, permissions uint32, finish func(fd int) error) error {
	f, err := openAt(dir, name, c.GetWritable(), unix.O_CREAT|unix.O_EXCL, permissions)
	if err != nil {
		return err
	}
	if err := control(f, finish); err != nil {
		f.Close()
		return err
	}
	_, err = c.handles.put(keyOf(c.Request), f)
	return err
}

// handOver sets the owner and mode of a new file, and answers with its attributes.
func (c call) handOver(parent *api.Attributes, fd int) error {
	made, err := attributesOf(fd)
	if err != nil {
		return err
	}
	mode := c.GetChange().GetMode() & (unix.S_IFMT | 0o7777)
	if made.GetMode()&unix.S_IFMT != mode&unix.S_IFMT {
		return unix.EEXIST // Another file has replaced the new one.
	}
	gid := c.GetChange().GetGid()
	if parent.GetMode()&unix.S_ISGID != 0 {
		mode |= made.GetMode() & unix.S_ISGID
		gid = parent.GetGid()
	}
	// Some filesystems have no owners, or do not let root choose them.
	tolerate := func(err error) error {
		if errors.Is(err, unix.EPERM) {
			return nil
		}
		return err
	}
	err = tolerate(unix.Fchownat(fd, "", int(c.GetChange().GetUid()), int(gid), unix.AT_EMPTY_PATH))
	if err == nil && mode != made.GetMode() && mode&unix.S_IFMT != unix.S_IFLNK {
		err = tolerate(unix.Chmod(byDescriptor(fd), mode&0o7777))
	}
	if err != nil {
		return err
	}
	return c.describe(fd)
}

// stat waits for a file that a helper has made and not yet handed over. If two pods create a file
// at once, the slower one would otherwise find that it may not use it.
func (c call) stat() error {
	return c.onSubject(func(fd int) error {
		for pause := time.Millisecond; ; pause *= 2 {
			err := c.describe(fd)
			if err != nil || !isUnfinished(c.out.GetAttributes()) || pause > handOverTime {
				return err
			}
			time.Sleep(pause)
		}
	})
}

func isUnfinished(a *api.Attributes) bool {
	changed := time.Unix(a.GetChanged().GetSeconds(), a.GetChanged().GetNanos())
	return confine.IsHelper(a.GetUid()) && time.Since(changed) < handOverTime
}
