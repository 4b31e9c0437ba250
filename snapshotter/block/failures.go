package block

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A device has no counter of failed requests, and the kernel's log drops most messages
// about them. So they are counted at this tracepoint, which costs nothing until one fails.
const failureEvent = "events/block/block_rq_error"

// Guard starts to count the failed writes to a device, for Lost.
func (m *Meter) Guard(device string) error {
	var st unix.Stat_t
	if err := unix.Stat(device, &st); err != nil {
		return &os.PathError{Op: "stat", Path: device, Err: err}
	}
	event, err := failureEventID()
	if err != nil {
		return err
	}
	// Inside the kernel, a minor number has 20 bits. W is a write and F a flush.
	filter := fmt.Sprintf(`dev == %d && (rwbs ~ "*W*" || rwbs ~ "F*")`, unix.Major(st.Rdev)<<20|unix.Minor(st.Rdev))
	cpus, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*") // The pattern is valid.
	m.mu.Lock()
	defer m.mu.Unlock()
	for cpu := range cpus {
		counter, err := countEvent(event, cpu, filter)
		if errors.Is(err, unix.ENODEV) {
			continue // The CPU is offline.
		}
		if err != nil {
			return fmt.Errorf("count the failed writes to %s: %w", device, err)
		}
		m.failures = append(m.failures, counter)
	}
	return nil
}

// Lost reports whether a write to a guarded device has failed.
func (m *Meter) Lost() (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, counter := range m.failures {
		var count uint64
		if err := binary.Read(counter, binary.NativeEndian, &count); err != nil || count > 0 {
			return count > 0, err
		}
	}
	return false, nil
}

// CheckGuard fails if this kernel cannot count failed writes.
func CheckGuard() error {
	event, err := failureEventID()
	if err != nil {
		return err
	}
	counter, err := countEvent(event, 0, "dev == 0")
	if err != nil {
		return fmt.Errorf("count the event %s: %w", failureEvent, err)
	}
	return counter.Close()
}

func failureEventID() (uint64, error) {
	text, err := os.ReadFile(filepath.Join("/sys/kernel/tracing", failureEvent, "id"))
	if errors.Is(err, fs.ErrNotExist) {
		text, err = readUnmounted("tracefs", filepath.Join(failureEvent, "id"))
	}
	if err != nil {
		return 0, fmt.Errorf("find the tracepoint %s, which needs Linux 5.18 or later: %w", failureEvent, err)
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// readUnmounted reads a file of a virtual filesystem, through a mount that is attached nowhere.
func readUnmounted(filesystem, name string) ([]byte, error) {
	config, err := unix.Fsopen(filesystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, os.NewSyscallError("fsconfig", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return nil, os.NewSyscallError("fsmount", err)
	}
	defer unix.Close(mount)
	return os.ReadFile(fmt.Sprintf("/proc/self/fd/%d/%s", mount, name))
}

// countEvent opens a counter of the hits of a tracepoint on one CPU that match a filter.
func countEvent(event uint64, cpu int, filter string) (*os.File, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: event, Bits: unix.PerfBitDisabled}
	attr.Size = uint32(unsafe.Sizeof(attr))
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("perf_event_open", err)
	}
	counter := os.NewFile(uintptr(fd), failureEvent)
	err = unix.IoctlSetString(fd, unix.PERF_EVENT_IOC_SET_FILTER, filter)
	if err == nil {
		err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0)
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("ioctl", err), counter.Close())
	}
	return counter, nil
}
