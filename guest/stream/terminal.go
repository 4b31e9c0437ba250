package stream

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Resize sets the size of a terminal that is in non-blocking mode.
func Resize(terminal *os.File, width, height uint32) (err error) {
	// Not Fd, which would make the file blocking.
	raw, _ := terminal.SyscallConn()
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(width), Row: uint16(height)})
	})
	return errors.Join(closed, err)
}
