package memory

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/module"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	framesModule = "/edera-frames.ko"
	framesDevice = "/dev/frames"
)

// These are the ioctl commands of guest/frames/main.c.
const (
	mark = 'E'<<8 | 0x70 + iota
	attach
	reattach
	detach
	giveBack
	countBorrowed
)

// FrameSharing drives the kernel module through which the children of a snapshot share frames.
// Until Load has succeeded, the zone borrows no frames.
type FrameSharing struct {
	device atomic.Pointer[os.File]
	// attached is true from a successful Attach or Reattach until Detach.
	attached atomic.Bool
	// listed is true if the latest Attach has succeeded, so that the module knows what the keeper holds.
	listed bool
}

// Load puts the module in front of a disk, and returns the device to swap to.
func (f *FrameSharing) Load(disk string, workload cgroup.Group) (string, error) {
	if f.device.Load() != nil {
		return framesDevice, nil
	}
	if err := module.Load(framesModule, fmt.Sprintf("disk=%s cgroup=%s", disk, workload)); err != nil {
		return "", err
	}
	device, err := os.Open(framesDevice)
	if err != nil {
		return "", err
	}
	f.device.Store(device)
	return framesDevice, nil
}

// command sends an ioctl to the module. If the result is a number of pages, command returns it in
// bytes.
func (f *FrameSharing) command(number uintptr, arg uint64) (uint64, error) {
	device := f.device.Load()
	if device == nil {
		return 0, nil
	}
	pages, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), number, uintptr(arg))
	if errno != 0 {
		return 0, os.NewSyscallError(fmt.Sprintf("command %#x of edera-frames", number), errno)
	}
	return uint64(pages) * pageSize, nil
}

// Borrowed is how much of the workload's memory is in a keeper's frames.
func (f *FrameSharing) Borrowed() uint64 {
	size, _ := f.command(countBorrowed, 0) // It cannot fail.
	return size
}

// Attach starts borrowing frames from the keeper of the snapshot that this zone was just restored
// from. The workload must be frozen. If mapping is nil, Attach does nothing.
func (f *FrameSharing) Attach(mapping *agent.Loan) error {
	err := f.borrow(attach, mapping)
	f.listed = mapping != nil && err == nil
	return err
}

// Reattach continues borrowing after a snapshot of this zone. The keeper must hold the same
// contents as the previous one. If there was none, Reattach does nothing.
func (f *FrameSharing) Reattach(mapping *agent.Loan) error {
	if !f.listed {
		return nil
	}
	return f.borrow(reattach, mapping)
}

// Detach stops borrowing more frames. Frames that are already borrowed remain borrowed.
func (f *FrameSharing) Detach() error {
	f.attached.Store(false)
	_, err := f.command(detach, 0)
	return err
}

func (f *FrameSharing) borrow(command uintptr, mapping *agent.Loan) error {
	if mapping == nil {
		return nil
	}
	if f.device.Load() == nil {
		return errors.New("the kernel module for sharing frames is not loaded")
	}
	_, err := f.command(command, uint64(mapping.GetKeeper())<<32|uint64(mapping.GetFirstGrant()))
	f.attached.Store(err == nil)
	return err
}
