// Package flock takes locks that the kernel releases when their holder dies.
package flock

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrHeld is the error that Try wraps when the lock is already held.
var ErrHeld = unix.EWOULDBLOCK

// Exclusive waits for an exclusive lock on an existing file or directory. Closing the
// returned file releases the lock.
func Exclusive(path string) (*os.File, error) { return lock(path, unix.LOCK_EX) }

// Shared is like Exclusive, but other callers of Shared can hold the lock at the same time.
func Shared(path string) (*os.File, error) { return lock(path, unix.LOCK_SH) }

// Try is like Exclusive, but fails with ErrHeld instead of waiting.
func Try(path string) (*os.File, error) { return lock(path, unix.LOCK_EX|unix.LOCK_NB) }

func lock(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for {
		if err = unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	if err != nil {
		f.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}
