package block

import (
	"errors"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
)

// Data lists the parts of a file that are not holes. It moves the file's offset.
func Data(f *os.File) (extents []Extent, err error) {
	for offset := int64(0); ; {
		start, err := f.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		} else if err != nil {
			return nil, err
		}
		if offset, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		extents = append(extents, Extent{Offset: start, Length: offset - start})
	}
}

// Sharing returns how many bytes of a file are shared with other files, and how many are its own.
func Sharing(f *os.File) (shared, private quantity.Bytes, err error) {
	// FS_IOC_FIEMAP, with the structures of linux/fiemap.h.
	const fiemap, isShared = 0xc020660b, 0x2000
	var m struct {
		start, length       uint64
		_, mapped, count, _ uint32
		extents             [256]struct {
			logical, _, length, _, _ uint64
			flags, _, _, _           uint32
		}
	}
	m.count = uint32(len(m.extents))
	for {
		m.length = math.MaxInt64 - m.start
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fiemap, uintptr(unsafe.Pointer(&m))); errno != 0 {
			return 0, 0, &os.PathError{Op: "fiemap", Path: f.Name(), Err: errno}
		}
		if m.mapped == 0 {
			return shared, private, nil
		}
		for _, e := range m.extents[:m.mapped] {
			m.start = e.logical + e.length
			if e.flags&isShared != 0 {
				shared += quantity.Bytes(e.length)
			} else {
				private += quantity.Bytes(e.length)
			}
		}
	}
}
