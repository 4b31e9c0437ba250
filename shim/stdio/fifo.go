package stdio

import (
	"context"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// fifoPath is the path of a FIFO that the shim writes to. The empty path never has unread bytes.
type fifoPath string

// unread returns the number of bytes in the FIFO, or zero if the FIFO has no reader.
func (f fifoPath) unread() int {
	fd, err := unix.Open(string(f), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	n, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	return n
}

// awaitRead waits until the FIFO is empty, or until the reader has made no progress for the
// duration patience. It polls, because the kernel reports neither event.
func (f fifoPath) awaitRead(ctx context.Context, patience time.Duration) {
	least := math.MaxInt
	progress := time.Now()
	for time.Since(progress) < patience {
		n := f.unread()
		if n == 0 {
			return
		}
		if n < least {
			least = n
			progress = time.Now()
		}
		select {
		case <-time.After(min(2*time.Millisecond+time.Since(progress)/2, time.Second)):
		case <-ctx.Done():
			return
		}
	}
}
