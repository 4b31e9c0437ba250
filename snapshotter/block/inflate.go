package block

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
)

// fillerSize is the size of the file whose blocks Inflate shares. With it, 100 GiB take 6,400 extents.
const fillerSize = 16 * quantity.MiB

// Inflate gives a file of the store a size, and blocks for all of it, without taking that space.
// The file then reads as zeros. Nothing else may write to it.
func (s *Store) Inflate(f *os.File, size quantity.Bytes) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	have, size := quantity.Bytes(info.Size()), size.RoundUp(Size)
	if size <= have {
		return f.Truncate(int64(size))
	}
	filler, err := s.openFiller()
	if err != nil {
		return err
	}
	defer filler.Close()
	for have < size {
		// Each block has a fixed place in the filler, so that small steps add up to whole extents.
		offset := have % fillerSize
		length := min(size-have, fillerSize-offset)
		err := unix.IoctlFileCloneRange(int(f.Fd()), &unix.FileCloneRange{
			Src_fd: int64(filler.Fd()), Src_offset: uint64(offset), Src_length: uint64(length),
			Dest_offset: uint64(have),
		})
		if err != nil {
			return &os.LinkError{Op: "reflink", Old: filler.Name(), New: f.Name(), Err: err}
		}
		have += length
	}
	return nil
}

// openFiller makes the filler at its first use. It is written, because XFS does not share blocks
// that are only allocated.
func (s *Store) openFiller() (*os.File, error) {
	path := s.Path("templates", "filler")
	if exists(path) {
		return os.Open(path)
	}
	if err := os.MkdirAll(s.Path("templates"), 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Exclusive(s.Path("templates"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if !exists(path) {
		if err := durable.WriteFile(path, make([]byte, fillerSize)); err != nil {
			return nil, err
		}
	}
	return os.Open(path)
}
