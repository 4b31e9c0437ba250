package container

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A mark tells the processes that have come from one exec, even after they have left its session
// and lost their parents. It is their soft limit on file locks, which each process inherits and
// which Linux ignores. A cgroup for each exec would do too, but a JVM or a Go program in it would no
// longer find its container's limits.
type mark uint64

const (
	firstMark mark = 1 << 62
	markLimit      = "RLIMIT_LOCKS"
)

type rlimit struct {
	Type string `json:"type"`
	Hard uint64 `json:"hard"`
	Soft uint64 `json:"soft"`
}

// apply adds the mark to the OCI description of a process, unless that sets the limit itself.
func (m mark) apply(description []byte) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(description, &fields); err != nil {
		return nil, fmt.Errorf("the description of the process: %w", err)
	}
	if fields == nil {
		return nil, errors.New("the process has no description")
	}
	var limits []rlimit
	if text, ok := fields["rlimits"]; ok {
		if err := json.Unmarshal(text, &limits); err != nil {
			return nil, fmt.Errorf("the limits of the process: %w", err)
		}
	}
	if !slices.ContainsFunc(limits, func(l rlimit) bool { return l.Type == markLimit }) {
		limits = append(limits, rlimit{Type: markLimit, Hard: unix.RLIM_INFINITY, Soft: uint64(m)})
	}
	fields["rlimits"], _ = json.Marshal(limits) // It has only strings and numbers.
	return json.Marshal(fields)
}

func (m mark) isOn(pid int) bool {
	var limit unix.Rlimit
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == uint64(m)
}

// offspring returns the leader, those of the candidates that have the mark, and all descendants of
// these. A descendant can lack the mark, because su and sudo reset all limits.
func (m mark) offspring(leader int, candidates []uint32) []int {
	var found []int
	children := map[int][]int{}
	for _, candidate := range candidates {
		if pid := int(candidate); pid == leader || m.isOn(pid) {
			found = append(found, pid)
		} else {
			parent := parentOf(pid)
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}

// parentOf returns 0 for a process that has gone.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	line, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(line)
	return parent
}

// killOffspring kills an exec with all that has come from it. list returns its container's processes.
func (m mark) killOffspring(leader int, list func() ([]uint32, error)) error {
	// A killed process cannot fork, so this ends when a look finds none that was forked since the last.
	killed := map[int]bool{}
	for count := -1; count != len(killed); {
		count = len(killed)
		candidates, err := list()
		if err != nil {
			return err
		}
		for _, pid := range m.offspring(leader, candidates) {
			killed[pid] = true
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have gone.
		}
	}
	return nil
}

// killExec ends an exec as a probe's timeout must. The children of one that has ended by itself stay.
func (p *process) killExec() error {
	// While the exec is stopped, it keeps its children and its id.
	if err := p.child.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	// Both steps run, even if one fails.
	offspringErr := p.mark.killOffspring(p.child.Pid, p.cgroup().Pids)
	leaderErr := kill(p.child)
	return errors.Join(offspringErr, leaderErr)
}
