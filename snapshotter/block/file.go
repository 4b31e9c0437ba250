package block

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Size is the unit in which files share their contents.
const Size = 4096

// Extent is a range of bytes in a file.
type Extent struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// create makes a new file and calls fill on it. If that fails, it removes the file.
func create(path string, fill func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = fill(f)
	if err := errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Clone makes a new file that shares all of its blocks with another.
func Clone(path, from string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	return CloneOpen(path, src)
}

// CloneOpen is Clone of an open file.
func CloneOpen(path string, src *os.File) error {
	return create(path, func(dst *os.File) error {
		if err := unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())); err != nil {
			return &os.LinkError{Op: "reflink", Old: src.Name(), New: path, Err: err}
		}
		return nil
	})
}

// Concat joins files into a new one, and returns the extent of each. Every part
// starts on a block boundary. Parts that are in the store share their blocks with the new file.
func Concat(path string, parts []string) (extents []Extent, err error) {
	err = create(path, func(dst *os.File) error {
		var offset int64
		for _, part := range parts {
			n, err := copyAt(dst, offset, part)
			if err != nil {
				return err
			}
			n = (n + Size - 1) / Size * Size
			extents = append(extents, Extent{Offset: offset, Length: n})
			offset += n
		}
		return dst.Truncate(offset)
	})
	return extents, err
}

func copyAt(dst *os.File, offset int64, from string) (int64, error) {
	src, err := os.Open(from)
	if err != nil {
		return 0, err
	}
	defer src.Close()
	if _, err := dst.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	// This is copy_file_range, which makes reflinks where it can.
	return dst.ReadFrom(src)
}
