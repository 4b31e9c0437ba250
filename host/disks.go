package host

import (
	"context"
	"os"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// Disks has the operations on the store's files that need reflinks, loop devices
// or mkfs.
type Disks interface {
	// Format makes a new file with an empty filesystem, for a zone's data.
	Format(ctx context.Context, store *block.Store, path string, size quantity.Bytes) error
	// Clone makes a new file that shares all of its blocks with another.
	Clone(path string, from *os.File) error
	// Attach makes a block device of a file.
	Attach(path string, readOnly bool) (Device, error)
	// Sharing returns how much of a file other files have too, and how much it has alone.
	Sharing(f *os.File) (shared, private quantity.Bytes, err error)
}

// Device is an open block device. It goes away once it has been closed and no
// domain uses it.
type Device interface {
	// Name is the path of the device, for hypervisor.Disk.
	Name() string
	Close() error
}

type loopDisks struct{}

func (loopDisks) Format(ctx context.Context, store *block.Store, path string, size quantity.Bytes) error {
	return store.NewDataDisk(ctx, path, size)
}

func (loopDisks) Clone(path string, from *os.File) error { return block.CloneOpen(path, from) }

func (loopDisks) Attach(path string, readOnly bool) (Device, error) {
	device, err := block.Attach(path, readOnly)
	if err != nil {
		return nil, err
	}
	return device, nil
}

func (loopDisks) Sharing(f *os.File) (shared, private quantity.Bytes, err error) {
	return block.Sharing(f)
}
