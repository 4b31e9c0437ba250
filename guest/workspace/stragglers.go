package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// When a command's first process exits, others may still hold its streams. Some are about to write
// the command's own output, as tee is after "exec > >(tee log)". Others are servers, which will
// hold the streams for ever. So a command waits only for the processes that are evidently not done.

const (
	// filterPatience bounds the wait for processes that read a pipe.
	filterPatience = 5 * time.Second
	// newcomerPatience bounds the wait for processes that have only just started.
	newcomerPatience = 2 * time.Second
	// newcomerTicks is the processor time, in hundredths of a second, that it may take to start.
	newcomerTicks = 10
)

// awaitStragglers returns once closed is, or when the tree's processes have no more output under way.
func awaitStragglers(t *tree, user account, closed <-chan struct{}) {
	begun := time.Now()
	// One look may miss data that moves from one process to the next, so two must agree.
	quiet := 0
	for pause := time.Millisecond; quiet < 2 && time.Since(begun) < filterPatience; {
		select {
		case <-closed:
			return
		case <-time.After(pause):
		}
		early := time.Since(begun) < newcomerPatience
		quiet++
		// Only its own user may look at a process's descriptors.
		_ = user.act(func() error {
			if slices.ContainsFunc(t.members(), func(pid int) bool { return isStraggler(pid, early) }) {
				quiet = 0
				pause = min(2*pause, 50*time.Millisecond)
			}
			return nil
		})
	}
}

// isStraggler reports whether a process is a filter with work to do. If early is set, it also accepts
// one that is still starting, since that may yet become a filter.
func isStraggler(pid int, early bool) bool {
	// The pipe comes first. If the process has just emptied it, then the process is running.
	isFilter, hasWork := inspectInput(pid)
	stat, ok := readStat(pid)
	isNew := early && stat.ticks < newcomerTicks
	return ok && (hasWork || stat.busy && (isFilter || isNew))
}

// inspectInput reports whether a process's standard input is a pipe, and whether that has data or has ended.
func inspectInput(pid int) (isPipe, ready bool) {
	path := fmt.Sprintf("/proc/%d/fd/0", pid)
	if info, err := os.Stat(path); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return false, false
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true, false
	}
	defer unix.Close(fd)
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return true, n > 0
}

// processStat has some fields of /proc/PID/stat.
type processStat struct {
	// busy is true for a process that runs, or waits for a disk.
	busy         bool
	group, ticks int
}

// readStat fails for a process that has exited.
func readStat(pid int) (stat processStat, ok bool) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields follow the program's name, which may contain anything.
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	const state, group, userTime, systemTime = 0, 2, 11, 12
	if len(fields) <= systemTime || fields[state] == "Z" {
		return stat, false
	}
	field := func(i int) int {
		n, _ := strconv.Atoi(fields[i]) // The kernel writes a number there.
		return n
	}
	busy := fields[state] == "R" || fields[state] == "D"
	return processStat{busy: busy, group: field(group), ticks: field(userTime) + field(systemTime)}, true
}
