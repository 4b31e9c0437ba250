package container

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
)

func TestAMarkJoinsTheOtherLimits(t *testing.T) {
	const (
		files = `{"type":"RLIMIT_NOFILE","hard":18446744073709551615,"soft":1}`
		own   = `{"type":"RLIMIT_LOCKS","hard":2,"soft":1}`
		seven = `{"type":"RLIMIT_LOCKS","hard":18446744073709551615,"soft":7}`
	)
	for before, after := range map[string]string{
		`{"args":["a"]}`:              `{"args":["a"],"rlimits":[` + seven + `]}`,
		`{"rlimits":[` + files + `]}`: `{"rlimits":[` + files + `,` + seven + `]}`,
		`{"rlimits":[` + own + `]}`:   `{"rlimits":[` + own + `]}`,
	} {
		assert.Equal(t, before, string(assert.Must(mark(7).apply([]byte(before)))(t)), after)
	}
	_, err := mark(7).apply([]byte("null"))
	assert.Fails(t, err, "no description")
}

// Each child prints its id. They are a plain one, a daemon, and one that has lost the mark.
const family = `read go
	sleep 1000 & echo $!
	(setsid sleep 1000 & echo $!)
	(ulimit -x unlimited; echo $BASHPID; exec sleep 1000) &
	wait`

// startFamily returns the ids of a shell and its children, and the output that they all hold open.
func startFamily(t *testing.T, m mark) (pids []uint32, output io.Reader) {
	shell := exec.CommandContext(t.Context(), "bash", "-c", family)
	input := assert.Must(shell.StdinPipe())(t)
	lines := bufio.NewReader(assert.Must(shell.StdoutPipe())(t))
	assert.Check(t, shell.Start())
	t.Cleanup(func() { _ = shell.Wait() }) // It has been killed.
	limit := unix.Rlimit{Cur: uint64(m), Max: unix.RLIM_INFINITY}
	assert.Check(t, unix.Prlimit(shell.Process.Pid, unix.RLIMIT_LOCKS, &limit, nil))
	assert.Must(fmt.Fprintln(input))(t)
	pids = []uint32{uint32(shell.Process.Pid), 0, 0, 0}
	assert.Must(fmt.Fscan(lines, &pids[1], &pids[2], &pids[3]))(t)
	return pids, lines
}

func TestAnExecIsKilledWithItsOwnOffspring(t *testing.T) {
	for _, program := range []string{"bash", "setsid"} {
		_, err := exec.LookPath(program)
		hosttest.RequireNoError(t, err)
	}
	first, firstOutput := startFamily(t, firstMark+1)
	second, secondOutput := startFamily(t, firstMark+2)
	container := func() ([]uint32, error) { return append(first, second...), nil }

	assert.Check(t, (firstMark+1).killOffspring(int(first[0]), container))
	assert.Must(io.ReadAll(firstOutput))(t)
	for _, pid := range second {
		// A process that has exited has no program.
		assert.Must(os.Readlink("/proc/" + strconv.Itoa(int(pid)) + "/exe"))(t)
	}
	assert.Check(t, (firstMark+2).killOffspring(int(second[0]), func() ([]uint32, error) { return second, nil }))
	assert.Must(io.ReadAll(secondOutput))(t)
}
