package block

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
)

// Ballast is the path of a file without data, whose blocks are allocated. It holds
// space that no other writer can take, until the space is shed.
type Ballast string

// Size returns how much space the ballast holds.
func (b Ballast) Size() quantity.Bytes {
	info, err := os.Stat(string(b))
	if err != nil {
		return 0
	}
	return quantity.Bytes(info.Size())
}

// Fill makes the ballast hold at least size bytes. After a failure it holds what it held before.
func (b Ballast) Fill(size quantity.Bytes) error {
	held := b.Size()
	if held >= size {
		return nil
	}
	f, err := os.OpenFile(string(b), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), 0, int64(held), int64(size-held)); err != nil {
		// A call that fails keeps the blocks that it has found, which may be the last ones.
		return errors.Join(&os.PathError{Op: "allocate", Path: f.Name(), Err: err}, f.Truncate(int64(held)))
	}
	return nil
}

// Shed gives up to size bytes back to the filesystem, and reports whether there were any.
func (b Ballast) Shed(size quantity.Bytes) bool {
	held := b.Size()
	return held > 0 && os.Truncate(string(b), int64(held-min(held, size))) == nil
}

// Urgently calls write. For as long as that fails for lack of space, it sheds a little
// of each ballast and calls write again.
func Urgently(write func() error, ballasts ...Ballast) error {
	for {
		err := write()
		if !errors.Is(err, unix.ENOSPC) {
			return err
		}
		freed := false
		for _, b := range ballasts {
			freed = b.Shed(quantity.MiB) || freed
		}
		if !freed {
			return err
		}
	}
}
