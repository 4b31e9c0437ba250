package share

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// A call is one request on its volume. The methods in this file are the only
// ones that turn the zone's paths into files.
type call struct {
	*api.Request
	out *api.Response
	*export
	handles *handles
	locks   *locks
}

// control keeps a file open while act uses its descriptor. The zone can ask to close the file at
// any moment, and the descriptor's number could then be reused for another file.
func control(f *os.File, act func(fd int) error) (err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if raw.Control(func(fd uintptr) { err = act(int(fd)) }) != nil {
		return unix.ESTALE
	}
	return err
}

func stat(f *os.File) (st unix.Stat_t, err error) {
	err = control(f, func(fd int) error { return unix.Fstat(fd, &st) })
	return st, err
}

// byDescriptor returns a path to exactly the file that fd refers to, even if that is a symbolic
// link. It serves the system calls that do not accept an O_PATH descriptor.
func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// at calls act with an O_PATH descriptor for a path in the volume. Opening such a descriptor has no
// side effect, even on a device or a FIFO.
func (c call) at(path string, act func(fd int) error) error {
	return control(c.root, func(root int) error {
		if path == "" {
			return act(root)
		}
		return beneath(root, path, act)
	})
}

func beneath(dir int, path string, act func(fd int) error) error {
	how := &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	}
	fd, err := unix.Openat2(dir, path, how)
	if errors.Is(err, unix.ELOOP) {
		return unix.ESTALE // A directory has become a link, which the zone must look up again.
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return act(fd)
}

// inParent calls act with the parent directory of a path and the path's last element.
func (c call) inParent(path []byte, act func(dir int, name string) error) error {
	dir, name := "", string(path)
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		dir, name = name[:i], name[i+1:]
	}
	if name == "" || name == "." || name == ".." {
		return unix.EINVAL
	}
	return c.at(dir, func(fd int) error { return act(fd, name) })
}

// verify returns a file's attributes, or ESTALE if the request names another inode.
func (c call) verify(fd int) (st unix.Stat_t, err error) {
	err = unix.Fstat(fd, &st)
	if err == nil && c.GetInode() != 0 && c.GetInode() != st.Ino {
		err = unix.ESTALE
	}
	return st, err
}

// atPath calls act with the file at the request's path. It returns ESTALE if the request names an
// inode and the path no longer leads to it.
func (c call) atPath(act func(fd int, st *unix.Stat_t) error) error {
	verified := func(fd int) error {
		st, err := c.verify(fd)
		if err != nil {
			return err
		}
		return act(fd, &st)
	}
	err := c.at(string(c.GetPath()), verified)
	if c.GetInode() == 0 || !errors.Is(err, unix.ENOENT) {
		return err
	}
	// A deleted file remains usable while the zone has it open.
	if f := c.handles.find(c.GetVolume(), c.GetInode()); f != nil {
		return control(f, verified)
	}
	return unix.ESTALE
}

// onSubject calls act with the request's open file, which may have been deleted. If the file is not
// open, onSubject uses the file at the request's path.
func (c call) onSubject(act func(fd int) error) error {
	if f := c.handles.get(keyOf(c.Request)); f != nil {
		return control(f, act)
	}
	return c.atPath(func(fd int, _ *unix.Stat_t) error { return act(fd) })
}

// onFile calls act with the request's open file, which it opens first if necessary.
func (c call) onFile(act func(fd int) error) error {
	f := c.handles.get(keyOf(c.Request))
	if f == nil {
		err := c.atPath(func(fd int, st *unix.Stat_t) (err error) {
			if st.Mode&unix.S_IFMT != unix.S_IFREG {
				return unix.EACCES
			}
			f, err = c.open(fd)
			return err
		})
		if err != nil {
			return err
		}
	}
	return control(f, act)
}

// open opens a regular file from its O_PATH descriptor, and stores it under the request's handle.
func (c call) open(regular int) (*os.File, error) {
	if c.GetHandle() == 0 {
		return nil, unix.EBADF
	}
	f, err := reopen(regular, c.GetWritable())
	if err != nil {
		return nil, err
	}
	return c.handles.put(keyOf(c.Request), f)
}

// reopen opens a regular file anew, even if it has been deleted.
func reopen(regular int, writable bool) (*os.File, error) {
	return openAt(unix.AT_FDCWD, byDescriptor(regular), writable, 0, 0)
}

func openAt(dir int, name string, writable bool, flags int, mode uint32) (*os.File, error) {
	if writable {
		flags |= unix.O_RDWR
	}
	fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "shared"), nil
}

// onDir calls act with the request's directory, opened for reading.
func (c call) onDir(act func(fd int) error) error {
	return c.atPath(func(path int, _ *unix.Stat_t) error {
		fd, err := unix.Open(byDescriptor(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return act(fd)
	})
}
