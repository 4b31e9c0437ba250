package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/edera-shim/edera/guest/reaper"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// A tree is all the processes that came from one command. A cgroup holds them
// even when they leave their session, as daemons do.
type tree struct {
	// dir is empty where there are no cgroups.
	dir     string
	leader  int
	removed atomic.Bool
}

func newTree(cgroups string, number int) *tree {
	if cgroups == "" {
		return &tree{}
	}
	return &tree{dir: filepath.Join(cgroups, fmt.Sprint("command-", number))}
}

func (t *tree) start(r *reaper.Reaper, argv []string, attr *syscall.ProcAttr) (child *reaper.Child, err error) {
	if t.dir != "" {
		if err := os.Mkdir(t.dir, 0o755); err != nil {
			return nil, err
		}
		if err := repeatLimit(t.dir); err != nil {
			return nil, err
		}
		dir, err := os.Open(t.dir)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(dir.Fd())
	}
	// The usual seccomp profile hides clone3. The processes are then moved a moment late.
	if child, err = r.Start(argv, attr); errors.Is(err, syscall.ENOSYS) {
		attr.Sys.UseCgroupFD = false
		if child, err = r.Start(argv, attr); err == nil {
			t.collectStrays()
		}
	}
	if err != nil {
		return nil, err
	}
	t.leader = child.Pid
	if t.dir != "" {
		makeMortal(t.dir)
	}
	return child, nil
}

// collectStrays moves the processes that have started in the server's own group into the tree.
// Commands start one at a time, so they all belong to this one.
func (t *tree) collectStrays() {
	own := filepath.Join(filepath.Dir(t.dir), api.ServerGroup)
	for found := true; found; {
		found = false
		for _, pid := range members(own) {
			if pid != os.Getpid() && isExempt(pid) {
				found = join(t.dir, pid) == nil || found
			}
		}
	}
}

// members lists the tree's processes.
func (t *tree) members() (pids []int) {
	if t.dir != "" {
		return members(t.dir)
	}
	entries, _ := os.ReadDir("/proc") // Without it, no process can be found.
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if stat, ok := readStat(pid); ok && stat.group == t.leader {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (t *tree) signal(signal syscall.Signal) error {
	if t.dir == "" {
		if t.removed.Load() || syscall.Kill(-t.leader, signal) != nil {
			return errEnded
		}
		return nil
	}
	pids := members(t.dir)
	if len(pids) == 0 {
		return errEnded
	} else if signal == syscall.SIGKILL {
		return os.WriteFile(filepath.Join(t.dir, "cgroup.kill"), []byte("1"), 0)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // It may be gone.
	}
	return nil
}

// remove frees a tree that has no processes left, and reports whether it is gone.
func (t *tree) remove() bool {
	if t.removed.Load() {
		return true
	} else if t.dir == "" {
		t.removed.Store(t.leader == 0 || syscall.Kill(-t.leader, 0) != nil)
	} else if err := os.Remove(t.dir); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.removed.Store(true)
	}
	return t.removed.Load()
}
