package host

import (
	"context"
	"os"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// Disks has the operations on the store's files that need reflinks, loop devices
// or mkfs, and those that depend on its free space.
type Disks interface {
	// Format makes a new file with an empty filesystem, for a zone's data.
	Format(ctx context.Context, store *block.Store, path string, size quantity.Bytes) error
	// Clone makes a new file that shares all of its blocks with another.
	Clone(path string, from *os.File) error
	// Attach makes a block device of a file.
	Attach(path string, readOnly bool, sector uint32) (Device, error)
	// SectorSize returns the size of a sector with which a file's device has direct I/O.
	SectorSize(path string) (uint32, error)
	// Sharing returns how much of a file other files have too, and how much it has alone.
	Sharing(f *os.File) (shared, private quantity.Bytes, err error)
	// Space returns the size of a directory's filesystem, and how much of it is free.
	Space(dir string) (size, free quantity.Bytes, err error)
	// Allocate gives a file the blocks for its first size bytes, without changing its length.
	Allocate(f *os.File, size quantity.Bytes) error
	// NewMeter returns a meter that has no device yet. The caller closes it.
	NewMeter() Meter
}

// Meter counts the writes to the devices of one zone, as block.Meter describes.
type Meter interface {
	Add(path, device string) error
	Usage() (block.Usage, error)
	Guard(device string) error
	Lost() (bool, error)
	// Wait returns when it is time to call Usage again. That is at most longest after
	// a write or a change of the free space.
	Wait(ctx context.Context, longest time.Duration)
	Close() error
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

func (loopDisks) SectorSize(path string) (uint32, error) { return block.SectorSize(path) }

func (loopDisks) Attach(path string, readOnly bool, sector uint32) (Device, error) {
	device, err := block.Attach(path, readOnly, sector)
	if err != nil {
		return nil, err
	}
	return device, nil
}

func (loopDisks) Sharing(f *os.File) (shared, private quantity.Bytes, err error) {
	return block.Sharing(f)
}

func (loopDisks) Space(dir string) (size, free quantity.Bytes, err error) { return block.Space(dir) }

func (loopDisks) Allocate(f *os.File, size quantity.Bytes) error { return block.Allocate(f, size) }

func (loopDisks) NewMeter() Meter { return &block.Meter{} }
