package history

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A watch learns which directories of a filesystem have changed. The kernel queues the events and merges
// those that repeat, and nothing reads them between snapshots. Writes to files cause none.
type watch struct {
	events *os.File
	// mount is any directory of the filesystem.
	mount *os.File
}

// A handle names a directory, wherever that is moved.
type handle struct {
	kind  int32
	bytes string
}

func newWatch(mount *os.File) (*watch, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_REPORT_DIR_FID|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	const mask = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_MOVE | unix.FAN_ATTRIB | unix.FAN_ONDIR
	if err := unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, mask, int(mount.Fd()), ""); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("fanotify_mark", err)
	}
	return &watch{events: os.NewFile(uintptr(fd), "fanotify"), mount: mount}, nil
}

// drain returns the directories that have changed since it was last called. all is false if the
// kernel's queue has overflowed.
func (w *watch) drain() (changed map[handle]bool, all bool) {
	changed = map[handle]bool{}
	raw, _ := w.events.SyscallConn() // Fails only for nil.
	_ = raw.Control(func(fd uintptr) {
		buffer := make([]byte, 32<<10)
		for whole := true; ; {
			n, err := unix.Read(int(fd), buffer)
			if err != nil {
				all = whole && errors.Is(err, unix.EAGAIN)
				return
			}
			whole = parseEvents(buffer[:n], changed) && whole
		}
	})
	return changed, all
}

// parseEvents adds the directories of events to a set. It reports whether each event has named one.
func parseEvents(events []byte, into map[handle]bool) (whole bool) {
	// An event is a struct fanotify_event_metadata, followed by a struct fanotify_event_info_fid,
	// which ends with a struct file_handle. That has a size, a type and the bytes.
	const sizeAt, kindAt, bytesAt = 36, 40, 44
	whole = true
	for len(events) > 0 {
		length := binary.NativeEndian.Uint32(events)
		event := events[:length]
		events = events[length:]
		if length <= bytesAt {
			whole = false // The event of an overflow has no handle.
			continue
		}
		size := binary.NativeEndian.Uint32(event[sizeAt:])
		kind := binary.NativeEndian.Uint32(event[kindAt:])
		into[handle{int32(kind), string(event[bytesAt:][:size])}] = true
	}
	return whole
}

// each opens those of the directories that still exist, and calls visit for each.
func (w *watch) each(dirs map[handle]bool, visit func(dir int) error) error {
	for h := range dirs {
		dir, err := unix.OpenByHandleAt(int(w.mount.Fd()), unix.NewFileHandle(h.kind, []byte(h.bytes)), dirFlags)
		if errors.Is(err, unix.ESTALE) || isGone(err) {
			continue
		}
		if err != nil {
			return os.NewSyscallError("open_by_handle_at", err)
		}
		err = visit(dir)
		unix.Close(dir)
		if err != nil {
			return err
		}
	}
	return nil
}
