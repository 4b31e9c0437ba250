// Package nsenter runs Go code inside Linux namespaces.
package nsenter

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Do must never run on the main thread, so the main goroutine keeps that thread.
// Go cannot discard the main thread, and /proc/self shows its namespaces as those of the process.
func init() { runtime.LockOSThread() }

// Do calls fn on a thread that has joined the given namespaces. The thread is
// then discarded, so fn may change it further. Sockets and processes that fn
// creates stay in the namespaces; goroutines that it starts are outside them.
func Do(fn func() error, namespaces ...*os.File) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		for _, ns := range namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				done <- &os.PathError{Op: "setns", Path: ns.Name(), Err: err}
				return
			}
		}
		done <- fn()
	}()
	return <-done
}

// NewNetwork makes a network namespace that lasts as long as the file is open.
func NewNetwork() (ns *os.File, err error) {
	err = Do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		ns, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return ns, err
}
