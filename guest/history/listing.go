package history

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
)

const (
	dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// maxEntries bounds the memory that it takes to compare a directory.
	maxEntries = 100_000
)

var errCrowded = problem.Exhausted.Errorf("the directory has more than %d entries, which is the limit", maxEntries)

type kind byte

const (
	// A whiteout hides what the layers below have under its name.
	whiteout kind = iota
	file
	directory
	symlink
)

type entry struct {
	name  string
	inode uint64
	kind  kind
}

// attributes are those of a directory itself.
type attributes struct {
	Mode, UID, GID uint32
}

// A listing is a directory of one layer.
type listing struct {
	attributes
	// opaque is true if it hides the directories of the layers below.
	opaque  bool
	entries []entry
}

// isGone reports whether an error means that a name has been deleted or replaced meanwhile.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func attributesOf(stat *unix.Stat_t) attributes { return attributes{stat.Mode, stat.Uid, stat.Gid} }

func isOpaque(dir int) bool {
	var value [1]byte
	n, _ := unix.Fgetxattr(dir, "trusted.overlay.opaque", value[:]) // Most directories lack it.
	return n == 1 && value[0] == 'y'
}

// list reads a directory of a layer as it is now. One that has gone is empty.
func list(layer *os.File, path string) (listing, error) {
	how := &unix.OpenHow{Flags: dirFlags, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, err := unix.Openat2(int(layer.Fd()), "."+path, how)
	if isGone(err) {
		return listing{}, nil
	}
	if err != nil {
		return listing{}, err
	}
	defer unix.Close(dir)
	var stat unix.Stat_t
	if err := unix.Fstat(dir, &stat); err != nil {
		return listing{}, err
	}
	l := listing{attributes: attributesOf(&stat), opaque: isOpaque(dir)}
	err = eachEntry(dir, func(e entry) error {
		if len(l.entries) == maxEntries {
			return errCrowded
		}
		l.entries = append(l.entries, e)
		return nil
	})
	return l, err
}

// eachEntry reads a directory. Package os would not tell the numbers of its inodes without reading each.
func eachEntry(dir int, visit func(entry) error) error {
	// These are offsets in struct linux_dirent64, which begins with the inode.
	const lengthAt, typeAt, nameAt = 16, 18, 19
	buffer := make([]byte, 4<<10)
	for {
		n, err := unix.Getdents(dir, buffer)
		if n == 0 || isGone(err) {
			return nil
		}
		if err != nil {
			return os.NewSyscallError("getdents", err)
		}
		for rest := buffer[:n]; len(rest) > 0; {
			record := rest[:binary.NativeEndian.Uint16(rest[lengthAt:])]
			rest = rest[len(record):]
			name, _, _ := bytes.Cut(record[nameAt:], []byte{0})
			e := entry{name: string(name), inode: binary.NativeEndian.Uint64(record)}
			if e.name == "." || e.name == ".." {
				continue
			}
			e.kind = kindOf(dir, e.name, record[typeAt])
			if err := visit(e); err != nil {
				return err
			}
		}
	}
}

func kindOf(dir int, name string, direntType byte) kind {
	var stat unix.Stat_t
	switch {
	case direntType == unix.DT_DIR:
		return directory
	case direntType == unix.DT_LNK:
		return symlink
	case direntType == unix.DT_CHR && unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Rdev == 0:
		return whiteout
	}
	return file
}
