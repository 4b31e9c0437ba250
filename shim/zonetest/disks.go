package zonetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// disks implements host.Disks on any filesystem, by copying.
type disks struct{ node *Node }

func (d disks) step(name string) error {
	return d.node.Faults.Reach(context.Background(), "disk."+name)
}

// createSparse makes a new file of some size, and lets fill write to it.
func createSparse(path string, size int64, fill func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Truncate(size); err != nil {
		return err
	}
	return fill(f)
}

func (d disks) Format(_ context.Context, _ *block.Store, path string, size quantity.Bytes) error {
	if err := d.step("Format"); err != nil {
		return err
	}
	return createSparse(path, int64(size), func(f *os.File) error { return writeFiles(f, map[string]string{}) })
}

func (d disks) Clone(path string, from *os.File) error {
	if err := d.step("Clone"); err != nil {
		return err
	}
	size, extents, err := layout(from)
	if err != nil {
		return err
	}
	return createSparse(path, size, func(to *os.File) error {
		for _, e := range extents {
			_, err := io.Copy(io.NewOffsetWriter(to, e.Offset), io.NewSectionReader(from, e.Offset, e.Length))
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func layout(f *os.File) (size int64, data []block.Extent, err error) {
	// A second descriptor, because finding the extents moves the offset.
	own, err := os.Open(descriptorPath(f))
	if err != nil {
		return 0, nil, err
	}
	defer own.Close()
	if size, err = own.Seek(0, io.SeekEnd); err != nil {
		return 0, nil, err
	}
	data, err = block.Data(own)
	return size, data, err
}

func (disks) Sharing(f *os.File) (shared, private quantity.Bytes, err error) {
	_, extents, err := layout(f)
	for _, e := range extents {
		private += quantity.Bytes(e.Length)
	}
	return 0, private, err
}

func (disks) SectorSize(string) (uint32, error) { return block.SmallSector, nil }

func (d disks) Attach(path string, _ bool, _ uint32) (host.Device, error) {
	if err := d.step("Attach"); err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return device{f, d.node.open.add("device of " + path)}, nil
}

// A device is an open file. Like a loop device, it outlasts the file's name.
type device struct {
	file    *os.File
	release func()
}

func (d device) Name() string { return descriptorPath(d.file) }

func (d device) Close() error {
	d.release()
	if err := d.file.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func descriptorPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }
