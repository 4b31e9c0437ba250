// Package cgroup reads and steers the zone's cgroups.
package cgroup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/poll"
)

// Mountpoint is where the zone has cgroup v2.
const Mountpoint = "/sys/fs/cgroup"

// Group is a cgroup, by its path below Mountpoint.
type Group string

// Path returns the path of one of the group's files.
func (g Group) Path(file string) string { return filepath.Join(Mountpoint, string(g), file) }

// Child returns the group of that name directly below g.
func (g Group) Child(name string) Group { return Group(filepath.Join(string(g), name)) }

// Children lists the groups directly below g. A group that is gone has none.
func (g Group) Children() (children []Group) {
	entries, _ := os.ReadDir(g.Path(""))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, g.Child(entry.Name()))
		}
	}
	return children
}

// Set writes one of the group's files. Package os would take EAGAIN, which is
// how memory.reclaim reports a shortfall, as a cause to wait for ever.
func (g Group) Set(file, value string) error {
	fd, err := unix.Open(g.Path(file), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Write(fd, []byte(value))
		}
	}
	if err != nil {
		return &os.PathError{Op: "write", Path: g.Path(file), Err: err}
	}
	return nil
}

// Counter reads one line of a file such as memory.events. One that is absent is 0.
func (g Group) Counter(file, key string) uint64 { return Counter(g.Path(file), key) }

// Counter is Group.Counter for any file of that form, such as /proc/vmstat.
func Counter(path, key string) uint64 {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			n, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

// Number reads a file such as memory.current. One that is absent is 0.
func (g Group) Number(file string) uint64 {
	text, _ := os.ReadFile(g.Path(file))
	n, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return n
}

// Stalled reads from a file such as memory.pressure for how long some process has ever waited.
func (g Group) Stalled(file string) time.Duration {
	text, _ := os.ReadFile(g.Path(file))
	some, _, _ := strings.Cut(string(text), "\n")
	_, total, _ := strings.Cut(some, "total=")
	micros, _ := strconv.ParseInt(total, 10, 64)
	return time.Duration(micros) * time.Microsecond
}

// OOMKills counts the group's processes that were killed for want of memory.
func (g Group) OOMKills() uint64 { return g.Counter("memory.events", "oom_kill") }

// Freeze stops or continues all processes of the group, and waits for that.
func (g Group) Freeze(ctx context.Context, frozen bool) error {
	if !frozen {
		return g.Set("cgroup.freeze", "0")
	}
	if err := g.Set("cgroup.freeze", "1"); err != nil {
		return err
	}
	err := poll.Until(ctx, 30*time.Second, "the processes to freeze", func() (bool, error) {
		return g.Counter("cgroup.events", "frozen") == 1, nil
	})
	if err != nil {
		return errors.Join(err, g.Freeze(ctx, false))
	}
	return nil
}

// Kill kills all processes of the group, frozen or not.
func (g Group) Kill() error { return g.Set("cgroup.kill", "1") }

// Pids lists the processes of the group and of the groups below it.
func (g Group) Pids() (pids []uint32, err error) {
	err = filepath.WalkDir(g.Path(""), func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.IsDir() {
			return err
		}
		text, _ := os.ReadFile(filepath.Join(path, "cgroup.procs")) // Threaded groups have no list.
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.ParseUint(field, 10, 32); pid > 0 {
				pids = append(pids, uint32(pid))
			}
		}
		return nil
	})
	return pids, err
}

// Stats returns the text of the group's accounting files. The host parses them,
// so that a saved zone needs no newer code to report more.
func (g Group) Stats() map[string]string {
	files := map[string]string{}
	for _, name := range []string{
		"cpu.stat", "cpu.pressure", "io.stat", "io.pressure", "pids.current", "pids.max",
		"memory.stat", "memory.events", "memory.pressure", "memory.current", "memory.peak", "memory.max",
		"memory.swap.current",
	} {
		if text, err := os.ReadFile(g.Path(name)); err == nil {
			files[name] = string(text)
		}
	}
	return files
}
