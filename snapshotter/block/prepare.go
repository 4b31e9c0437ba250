package block

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/quantity"
)

// Prepare makes the node's store ready, creating it on first use. Where its
// directory cannot reflink, the store is an XFS image mounted there.
func Prepare(ctx context.Context, o Options) (*Store, error) {
	dir, image := o.Dir, o.Dir+".img"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if !exists(image) && !exists(filepath.Join(dir, formatFile)) {
		if ok, err := canReflink(dir); err != nil {
			return nil, err
		} else if !ok {
			if err := makeImage(ctx, image, o.ImageSize); err != nil {
				return nil, fmt.Errorf("%s has no reflinks, so the store needs an image of %v (store.image_size): %w",
					dir, o.ImageSize, err)
			}
		}
	}
	if exists(image) {
		if err := mountImage(image, dir); err != nil {
			return nil, err
		}
	}
	if format := filepath.Join(dir, formatFile); !exists(format) {
		if err := os.Chmod(dir, 0o700); err != nil {
			return nil, err
		}
		if err := copyByBlock(dir); err != nil {
			return nil, err
		}
		if err := durable.WriteFile(format, []byte(formatVersion+"\n")); err != nil {
			return nil, err
		}
	}
	return Open(o)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func canReflink(dir string) (bool, error) {
	probe := filepath.Join(dir, "probe")
	defer os.Remove(probe)
	defer os.Remove(probe + ".clone")
	if err := os.WriteFile(probe, make([]byte, Size), 0o600); err != nil {
		return false, err
	}
	err := Clone(probe+".clone", probe)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.ENOTTY) || errors.Is(err, unix.EINVAL) {
		return false, nil
	}
	return err == nil, err
}

// makeImage allocates all of the image now. If the filesystem under a sparse
// image filled up, XFS would still report free space, and every disk in it would fail.
func makeImage(ctx context.Context, path string, size quantity.Bytes) error {
	f, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := unix.Fallocate(int(f.Fd()), 0, 0, int64(size)); err != nil {
		return &os.PathError{Op: "allocate", Path: path, Err: err}
	}
	sector, err := SectorSize(f.Name())
	if err != nil {
		return err
	}
	// Without -K, mkfs would discard the allocation.
	if err := run(ctx, "mkfs.xfs", "-q", "-K", "-m", "reflink=1", "-s", fmt.Sprint("size=", sector), f.Name()); err != nil {
		return err
	}
	return durable.Rename(f.Name(), path)
}

func mountImage(image, dir string) error {
	if mounted, err := mountinfo.Mounted(dir); mounted || err != nil {
		return err
	}
	sector, err := imageSector(image)
	if err != nil {
		return err
	}
	loop, err := Attach(image, false, sector)
	if err != nil {
		return err
	}
	defer loop.Close() // The mount holds it from here on.
	if err := unix.Mount(loop.Name(), dir, "xfs", unix.MS_NOATIME|unix.MS_NODEV|unix.MS_NOSUID, ""); err != nil {
		return &os.PathError{Op: "mount " + image + " on", Path: dir, Err: err}
	}
	return nil
}

// imageSector returns the size of a sector for the image's device. XFS refuses one that is larger
// than it was made with.
func imageSector(image string) (uint32, error) {
	const sectorField = 102 // The place of sb_sectsize in the superblock.
	f, err := os.Open(image)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var field [2]byte
	if _, err := f.ReadAt(field[:], sectorField); err != nil {
		return 0, fmt.Errorf("read the superblock of %s: %w", image, err)
	}
	direct, err := SectorSize(image)
	return min(direct, max(uint32(binary.BigEndian.Uint16(field[:])), SmallSector)), err
}

// copyByBlock makes a write to a clone under dir unshare one block. By default
// XFS takes 32, and scattered writes cost many times their size.
func copyByBlock(dir string) error {
	// From linux/fs.h.
	const getAttributes, setAttributes, hasCowExtentSize = 0x801c581f, 0x401c5820, 0x10000
	var attr struct {
		flags, _, _, _, cowExtentSize uint32
		_                             [8]byte
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &st); err != nil || st.Type != unix.XFS_SUPER_MAGIC {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), getAttributes, uintptr(unsafe.Pointer(&attr)))
	if errno == 0 {
		attr.flags |= hasCowExtentSize
		attr.cowExtentSize = Size
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, f.Fd(), setAttributes, uintptr(unsafe.Pointer(&attr)))
	}
	if errno != 0 {
		return &os.PathError{Op: "set cowextsize on", Path: dir, Err: errno}
	}
	return nil
}
