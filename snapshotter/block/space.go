package block

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
)

// A Reserver sets space in the store aside, or fails with errdefs.ErrResourceExhausted.
// Whatever writes data to the store must first get the space from one.
type Reserver func(size quantity.Bytes) (Reservation, error)

// Reservation is space in the store that only its holder will use.
type Reservation interface {
	// Use announces that the holder has finished its earlier writes, and will now write
	// size bytes. If the reservation has less left, it grows or Use fails.
	Use(size quantity.Bytes) error
	// Close gives back what is left.
	Close() error
}

// Space returns the size of a directory's filesystem, and how much of it is free.
func Space(dir string) (size, free quantity.Bytes, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	unit := quantity.Bytes(st.Bsize)
	return quantity.Bytes(st.Blocks) * unit, quantity.Bytes(st.Bavail) * unit, nil
}

// Allocate gives a file the blocks for its first size bytes, without changing its length.
// Truncating the file frees those that lie beyond its end.
func Allocate(f *os.File, size quantity.Bytes) error {
	if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(size)); err != nil {
		return &os.PathError{Op: "allocate", Path: f.Name(), Err: err}
	}
	return nil
}

// ConcatCost returns how much space Concat needs for a file in dir. Only the parts that
// are on another filesystem are copied.
func ConcatCost(dir string, parts []string) (cost quantity.Bytes, err error) {
	var target, part unix.Stat_t
	if err := unix.Stat(dir, &target); err != nil {
		return 0, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	for _, path := range parts {
		if err := unix.Stat(path, &part); err != nil {
			return 0, &os.PathError{Op: "stat", Path: path, Err: err}
		}
		if part.Dev != target.Dev {
			cost += quantity.Bytes(part.Size).RoundUp(Size)
		}
	}
	return cost, nil
}
