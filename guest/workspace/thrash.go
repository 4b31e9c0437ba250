package workspace

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/guest/cgroup"
)

// The kernel kills a process only when it can free nothing else. If many small jobs fill the sandbox
// slowly, it can always drop a page of their code, which they then read again. They may go on like
// that for minutes, during which no command makes progress. So the workspace ends such a state itself.

const (
	// stallTrigger asks the kernel for notice of 1 second of waits for memory within 2 seconds.
	stallTrigger = "some 1000000 2000000\x00"
	// thrashPatience is how long the sandbox must thrash before something is killed.
	thrashPatience = 10 * time.Second
)

// A memoryState is a reading of the container's cgroup.
type memoryState struct {
	used, limit, cache uint64
	// stalled is the total time for which some process has waited for memory.
	stalled time.Duration
	// reread counts the pages of files that were dropped and then read again.
	reread uint64
}

func readMemory(g cgroup.Group) memoryState {
	m := memoryState{
		used:   g.Number("memory.current"),
		limit:  g.Number("memory.max"),
		cache:  g.Counter("memory.stat", "active_file") + g.Counter("memory.stat", "inactive_file"),
		reread: g.Counter("memory.stat", "workingset_refault_file"),
	}
	text, _ := os.ReadFile(g.Path("memory.pressure")) // Without it, nothing seems to wait.
	// The first line is that of "some".
	line, _, _ := strings.Cut(string(text), "\n")
	_, total, _ := strings.Cut(line, "total=")
	micros, _ := strconv.ParseInt(total, 10, 64)
	m.stalled = time.Duration(micros) * time.Microsecond
	return m
}

// isFull reports whether the sandbox is at its limit, with little cache left to drop.
func (m memoryState) isFull() bool {
	return m.limit > 0 && m.used > m.limit-m.limit/20 && m.cache < m.limit/10
}

// hasThrashed reports whether a sandbox has spent nearly all the time between two readings on reading back its cache.
func hasThrashed(before, after memoryState, elapsed time.Duration) bool {
	reread := (after.reread - before.reread) * uint64(os.Getpagesize())
	return before.isFull() && after.isFull() && after.stalled-before.stalled > elapsed*9/10 && reread > after.cache
}

// preventThrashing runs for as long as the process, unless the kernel cannot report stalls.
func preventThrashing(own cgroup.Group) error {
	stalls, err := unix.Open("/proc/pressure/memory", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	defer unix.Close(stalls)
	if _, err := unix.Write(stalls, []byte(stallTrigger)); err != nil {
		return os.NewSyscallError("write", err)
	}
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(stalls), Events: unix.POLLPRI}}, -1)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		begun, before := time.Now(), readMemory(own)
		if !before.isFull() {
			continue
		}
		time.Sleep(thrashPatience)
		if hasThrashed(before, readMemory(own), time.Since(begun)) {
			squeeze(own, before.limit/5)
		}
	}
}

// squeeze takes some memory from the largest commands. It lowers their limits for a moment, so that
// the kernel chooses among their processes and counts the kills, as it does for any other OOM.
func squeeze(own cgroup.Group, wanted uint64) {
	dirs, _ := filepath.Glob(own.Path(treePrefix + "*")) // The pattern is valid.
	var groups []cgroup.Group
	sizes := map[cgroup.Group]uint64{}
	for _, dir := range dirs {
		g := cgroup.Group(filepath.Join(string(own), filepath.Base(dir)))
		groups = append(groups, g)
		sizes[g] = g.Counter("memory.stat", "anon")
	}
	slices.SortFunc(groups, func(a, b cgroup.Group) int { return cmp.Compare(sizes[b], sizes[a]) })
	for _, g := range groups {
		taken := min(sizes[g], wanted)
		if taken == 0 {
			return
		}
		// Both fail if the command has ended meanwhile.
		_ = g.Set("memory.max", strconv.FormatUint(sizes[g]-taken, 10))
		_ = repeatLimit(g.Path(""))
		wanted -= taken
	}
}
