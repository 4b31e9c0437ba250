package memory

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const (
	framesModule = "/edera-frames.ko"
	framesDevice = "/dev/frames"
)

// The commands of guest/frames/main.c.
const (
	mark = 'E'<<8 | 0x70 + iota
	attach
	reattach
	detach
	giveBack
	countBorrowed
)

// FrameSharing drives the kernel module by which copies of a zone share memory. Until
// Load has succeeded its methods do nothing.
type FrameSharing struct {
	device atomic.Pointer[os.File]
	// lent is set from a loan until Detach.
	lent atomic.Bool
}

// Load puts the module in front of a disk, and returns the device to swap to.
func (f *FrameSharing) Load(disk string, workload cgroup.Group) (string, error) {
	if f.device.Load() != nil {
		return framesDevice, nil
	}
	image, err := os.ReadFile(framesModule)
	if err != nil {
		return "", err
	}
	if err := unix.InitModule(image, fmt.Sprintf("disk=%s cgroup=%s", disk, workload)); err != nil {
		return "", &os.PathError{Op: "load", Path: framesModule, Err: err}
	}
	device, err := os.Open(framesDevice)
	if err != nil {
		return "", err
	}
	f.device.Store(device)
	return framesDevice, nil
}

// command returns the result in bytes, for those that count pages.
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

// Attach starts borrowing from the keeper of the snapshot that this zone has
// just come from. The workload must be frozen. loan may be nil.
func (f *FrameSharing) Attach(loan *agent.Loan) error { return f.borrow(attach, loan) }

// Reattach goes on after a snapshot of this zone, with a keeper like the last.
func (f *FrameSharing) Reattach(loan *agent.Loan) error { return f.borrow(reattach, loan) }

// Detach stops borrowing. What has been borrowed stays so.
func (f *FrameSharing) Detach() error {
	f.lent.Store(false)
	_, err := f.command(detach, 0)
	return err
}

func (f *FrameSharing) borrow(command uintptr, loan *agent.Loan) error {
	if loan == nil {
		return nil
	} else if f.device.Load() == nil {
		return errors.New("the zone has no module to borrow frames with")
	}
	_, err := f.command(command, uint64(loan.GetKeeper())<<32|uint64(loan.GetFirstGrant()))
	f.lent.Store(err == nil)
	return err
}
