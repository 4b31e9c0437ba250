package history

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// maxDirectories and maxDepth bound the memory that an archive needs.
	maxDirectories = 200_000
	maxDepth       = 2048
	// An entry is stored as its inode, its kind, the length of its name, and the name.
	entryHead = 10
)

// An archive is a file to which listings of directories are appended. They are found by inode, so
// nothing has to be recorded about the contents of a directory that is moved. Only the process that
// has written the file ever reads it.
type archive struct {
	file *os.File
	size int64
	// newest has the latest listing of each directory.
	newest map[uint64]version
}

type version struct {
	// at is the offset of the listing's trailer.
	at int64
	// changed is the change time that the directory had.
	changed int64
}

// A trailer follows the entries of a listing.
type trailer struct {
	// Previous is the offset of the trailer of the directory's previous listing, or -1.
	Previous    int64
	Size, Count int64
	Attributes  attributes
	Opaque      bool
}

func newArchive(path string) (*archive, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &archive{file: file, newest: map[uint64]version{}}, nil
}

// read returns the listing that a directory had when the archive had the given size. at is the
// offset of its newest trailer, or -1.
func (a *archive) read(at, size int64) (listing, error) {
	for at >= 0 {
		var t trailer
		section := io.NewSectionReader(a.file, at, int64(binary.Size(t)))
		if err := binary.Read(section, binary.NativeEndian, &t); err != nil {
			return listing{}, err
		}
		if at < size {
			return a.readEntries(at, t)
		}
		at = t.Previous
	}
	return listing{}, nil
}

func (a *archive) readEntries(at int64, t trailer) (listing, error) {
	if t.Count > maxEntries {
		return listing{}, errCrowded
	}
	text := make([]byte, t.Size)
	if _, err := a.file.ReadAt(text, at-t.Size); err != nil {
		return listing{}, err
	}
	l := listing{attributes: t.Attributes, opaque: t.Opaque, entries: make([]entry, t.Count)}
	for i := range l.entries {
		end := entryHead + int(text[entryHead-1])
		l.entries[i] = entry{string(text[entryHead:end]), binary.NativeEndian.Uint64(text), kind(text[entryHead-2])}
		text = text[end:]
	}
	return l, nil
}

// newestAt returns the offset of a directory's latest trailer, or -1.
func (a *archive) newestAt(inode uint64) int64 {
	if v, ok := a.newest[inode]; ok {
		return v.at
	}
	return -1
}

// An update adds listings to an archive, all or none.
type update struct {
	*archive
	// out keeps its first error for Flush.
	out   *bufio.Writer
	end   int64
	added map[uint64]version
	// everywhere is true if any directory may have changed unnoticed.
	everywhere bool
}

func (a *archive) update(add func(*update) error) error {
	u := &update{
		archive: a,
		out:     bufio.NewWriterSize(io.NewOffsetWriter(a.file, a.size), 32<<10),
		end:     a.size,
		added:   map[uint64]version{},
	}
	if err := add(u); err != nil {
		return err
	}
	if err := u.out.Flush(); err != nil {
		return err
	}
	maps.Copy(a.newest, u.added)
	a.size = u.end
	return nil
}

// addTree looks at every directory of a layer, and adds those that have changed.
func (u *update) addTree(layer *os.File) error {
	u.everywhere = true
	return u.descend(int(layer.Fd()), ".", 0)
}

// addChanged adds a directory that is known to have changed.
func (u *update) addChanged(dir int) error { return u.add(dir, 0) }

// descend adds a subdirectory if it is new or has changed. A new one that is empty has caused no event.
func (u *update) descend(parent int, name string, depth int) error {
	var stat unix.Stat_t
	err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && !u.everywhere && u.isCurrent(&stat) {
		return nil
	}
	dir, err := unix.Openat(parent, name, dirFlags, 0)
	if isGone(err) {
		return nil
	}
	if err != nil {
		return os.NewSyscallError("openat", err)
	}
	defer unix.Close(dir)
	return u.add(dir, depth)
}

func (u *update) isCurrent(stat *unix.Stat_t) bool {
	v, ok := u.newest[stat.Ino]
	return ok && v.changed == stat.Ctim.Nano()
}

func (u *update) add(dir, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(dir, &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if _, done := u.added[stat.Ino]; done {
		return nil
	}
	if depth > maxDepth || max(len(u.newest), len(u.added)) > maxDirectories {
		return fmt.Errorf("over %d directories have changed, or they are over %d deep", maxDirectories, maxDepth)
	}
	write := !u.everywhere || !u.isCurrent(&stat)
	t := trailer{Previous: u.newestAt(stat.Ino), Attributes: attributesOf(&stat), Opaque: isOpaque(dir)}
	var subdirectories []string
	err := eachEntry(dir, func(e entry) error {
		if e.kind == directory {
			subdirectories = append(subdirectories, e.name)
		}
		if write {
			t.Size += u.writeEntry(e)
			t.Count++
		}
		return nil
	})
	if err != nil {
		return err
	}
	if write {
		u.added[stat.Ino] = version{at: u.end + t.Size, changed: stat.Ctim.Nano()}
		_ = binary.Write(u.out, binary.NativeEndian, t)
		u.end += t.Size + int64(binary.Size(t))
	}
	for _, name := range subdirectories {
		if err := u.descend(dir, name, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (u *update) writeEntry(e entry) (size int64) {
	text := binary.NativeEndian.AppendUint64(u.out.AvailableBuffer(), e.inode)
	text = append(text, byte(e.kind), byte(len(e.name)))
	text = append(text, e.name...)
	_, _ = u.out.Write(text)
	return int64(len(text))
}
