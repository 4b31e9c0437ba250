package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/edera-shim/edera/guest/reaper"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// crun runs a command of the OCI runtime, which has no streams but the given.
func (m *Manager) crun(files []*os.File, args ...string) error {
	log := filepath.Join(runDir, fmt.Sprintf("crun-%d.log", m.commands.Add(1)))
	defer os.Remove(log)
	attr := &syscall.ProcAttr{Files: []uintptr{0, 1, 2}}
	for i, f := range files {
		attr.Files[i] = f.Fd()
	}
	child, err := m.reaper.Start(slices.Concat([]string{m.runtime.Name(), "--root", "/run/crun", "--log", log}, args), attr)
	if err != nil {
		return err
	}
	if status := child.Wait(); status != 0 {
		text, _ := os.ReadFile(log)
		return fmt.Errorf("crun %s: %s", args[0], explain(string(text), status))
	}
	return nil
}

// explain returns the last line of crun's log without its time.
func explain(log string, status uint32) string {
	if log = strings.TrimSpace(log); log == "" {
		return fmt.Sprintf("exit status %d", status)
	}
	line := log[strings.LastIndexByte(log, '\n')+1:]
	if _, message, ok := strings.Cut(line, "Z: "); ok {
		return message
	}
	return line
}

// launch runs a crun command that leaves a process behind, and makes that p's.
func (m *Manager) launch(p *process, want *agent.Stdio, command string, args ...string) (err error) {
	defer func() {
		if err != nil {
			p.stdio.close()
		}
	}()
	files, err := p.stdio.openPipes(want)
	defer func() {
		for _, f := range files {
			f.Close()
		}
	}()
	if err != nil {
		return err
	}
	pidFile := filepath.Join(p.dir(), "pid")
	flags := []string{command, "--pid-file", pidFile}
	var socket *os.File
	if want.GetTerminal() {
		if socket, err = listenForTerminal(filepath.Join(p.dir(), "terminal")); err != nil {
			return err
		}
		defer socket.Close()
		flags = append(flags, "--console-socket", socket.Name())
	}
	p.child, err = m.reaper.Adopt(func() (int, error) {
		if err := m.crun(files[:], append(flags, args...)...); err != nil {
			return 0, err
		}
		text, err := os.ReadFile(pidFile)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(string(text))
	})
	if err == nil && socket != nil {
		if err = p.stdio.receiveTerminal(socket); err != nil {
			err = errors.Join(err, kill(p.child))
		}
	}
	return err
}

func kill(child *reaper.Child) error {
	if err := child.Signal(syscall.SIGKILL); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}
