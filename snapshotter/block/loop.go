package block

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// SmallSector is the size of a sector on most disks.
const SmallSector = 512

// SectorSize returns the smallest sector with which a file's loop device bypasses dom0's page
// cache. Linux would accept a smaller one, and silently use that cache.
func SectorSize(path string) (uint32, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_DIOALIGN, &st); err != nil {
		return 0, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	// A filesystem that does not say leaves this at zero.
	return min(max(st.Dio_offset_align, SmallSector), 4096), nil
}

// Attach returns an open loop device for a file. The device goes away when its
// last user closes it, so not even a killed process can leave one behind. It
// bypasses dom0's page cache: the guest has its own. That takes a sector of at
// least the file's SectorSize.
func Attach(path string, readOnly bool, sector uint32) (*os.File, error) {
	mode := os.O_RDWR
	flags := uint32(unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO)
	if readOnly {
		mode = os.O_RDONLY
		flags |= unix.LO_FLAGS_READ_ONLY
	}
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()

	config := &unix.LoopConfig{Fd: uint32(file.Fd()), Size: sector, Info: unix.LoopInfo64{Flags: flags}}
	// Another process may take the free device before it is configured.
	const attempts = 1000
	for range attempts {
		var device *os.File
		device, err = configureFree(control, mode, config)
		if err == nil {
			return device, nil
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			break
		}
	}
	return nil, &os.PathError{Op: "attach a loop device to", Path: path, Err: err}
}

func configureFree(control *os.File, mode int, config *unix.LoopConfig) (*os.File, error) {
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), mode, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		device.Close()
		return nil, err
	}
	return device, nil
}
