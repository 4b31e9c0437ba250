package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// The server is exempt from the OOM killer, and its commands are not. So when the sandbox
// runs out of memory, only a command can be killed.

func scoreFile(pid int) string { return filepath.Join("/proc", strconv.Itoa(pid), "oom_score_adj") }

// isExempt reports whether a process has the server's OOM score, which each child inherits.
func isExempt(pid int) bool {
	score, _ := os.ReadFile(scoreFile(pid)) // The process may be gone.
	return strings.TrimSpace(string(score)) == strconv.Itoa(api.OOMScore)
}

// divideCgroup gives each group below dir a memory controller of its own. The calling process
// moves to such a group, because dir itself may then have none.
func divideCgroup(dir string) error {
	own := filepath.Join(dir, api.ServerGroup)
	if err := os.Mkdir(own, 0o755); err != nil {
		return err
	}
	// A probe or an exec may have joined the container already.
	for _, pid := range members(dir) {
		_ = join(own, pid) // It may be gone.
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+memory"), 0)
}

// repeatLimit gives a group its parent's memory limit. Many runtimes look only at their own group.
func repeatLimit(dir string) error {
	limit, err := os.ReadFile(filepath.Join(filepath.Dir(dir), "memory.max"))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "memory.max"), limit, 0)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil // The group has no controller of its own.
	}
	return err
}

// makeMortal takes the server's exemption from the processes of a new command. Those that it has
// started meanwhile have inherited the exemption, so this goes on until it finds none that has it.
func makeMortal(dir string) {
	for found := true; found; {
		found = false
		for _, pid := range members(dir) {
			if isExempt(pid) {
				found = os.WriteFile(scoreFile(pid), []byte("0"), 0) == nil || found
			}
		}
	}
}

// members lists the processes of a group. A group that is gone has none.
func members(dir string) (pids []int) {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(text)) {
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func join(dir string, pid int) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}
