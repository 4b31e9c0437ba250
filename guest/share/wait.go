package share

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// The host never waits for a lock. The zone asks it again, after pauses between these two.
	firstPause, longestPause = 2 * time.Millisecond, 200 * time.Millisecond
	// closeTime is how long after a close the kernel may take to say that it was the file's last.
	closeTime = 250 * time.Millisecond
	// longestChain bounds the search for a deadlock, as Linux does.
	longestChain = 10
)

// wait takes a lock as soon as it is free. After an interruption it returns EINTR, and the kernel
// restarts the call if the program is not to see that. A frozen process thus has no request open.
func (v *volume) wait(ctx context.Context, c *claim) syscall.Errno {
	errno := v.try(c)
	for pause := firstPause; errno == syscall.EAGAIN; pause = min(2*pause, longestPause) {
		waited, failure := v.awaitRivals(ctx, c)
		switch {
		case failure != 0:
			return failure
		case waited:
			pause = firstPause
			errno = v.try(c)
		default:
			errno = v.poll(ctx, c, pause)
		}
	}
	return errno
}

// awaitRivals waits until no holder in the zone is in a claim's way, and reports whether one was.
func (v *volume) awaitRivals(ctx context.Context, c *claim) (waited bool, errno syscall.Errno) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.waits[c] = true
	defer delete(v.waits, c)
	var last *holder
	err := v.mu.Await(ctx, func() bool {
		rival, _ := v.rival(c)
		if rival == nil {
			return true
		}
		if rival != last && v.waitsFor(rival.owner, c.owner) && isPOSIX(ctx, c) {
			errno = syscall.EDEADLK
		}
		last = rival
		return errno != 0
	})
	if err != nil {
		errno = syscall.EINTR
	}
	return last != nil, errno
}

// waitsFor reports whether a chain of waits leads from one owner to another. The caller holds mu.
func (v *volume) waitsFor(from, to owner) bool {
	for range longestChain {
		var next *holder
		for c := range v.waits {
			if c.owner == from && next == nil {
				next, _ = v.rival(c)
			}
		}
		if next == nil || next.owner == to {
			return next != nil
		}
		from = next.owner
	}
	return false
}

// isPOSIX reports whether a waiting claim is for a POSIX lock, the only kind for which Linux reports
// deadlocks. FUSE does not tell those from OFD locks, so the caller's system call must.
func isPOSIX(ctx context.Context, c *claim) bool {
	caller, _ := fuse.FromContext(ctx)
	call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", caller.Pid)) // The caller may have been killed.
	const command = 2
	words := strings.Fields(string(call))
	isOFD := len(words) > command && words[command] == fmt.Sprintf("%#x", unix.F_OFD_SETLKW)
	return !c.flock && !isOFD
}

// poll pauses, and then asks the host for a lock again.
func (v *volume) poll(ctx context.Context, c *claim, pause time.Duration) syscall.Errno {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
		return syscall.EINTR
	}
	select {
	case v.polling <- struct{}{}:
	case <-ctx.Done():
		return syscall.EINTR
	}
	defer func() { <-v.polling }()
	return v.try(c)
}

// awaitClose waits a moment if a claim's rival may just have been closed. close(2) returns before
// the kernel reports the end of an open file, and its locks must not seem to outlast it.
func (v *volume) awaitClose(ctx context.Context, c *claim) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for limit := time.Now().Add(closeTime); ; {
		rival, _ := v.rival(c)
		if rival == nil || time.Since(rival.flushed) > closeTime {
			break
		}
		ctx, cancel := context.WithDeadline(ctx, limit)
		err := v.mu.Await(ctx, func() bool {
			now, _ := v.rival(c)
			return now != rival
		})
		cancel()
		if err != nil {
			break
		}
	}
}
