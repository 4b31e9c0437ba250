package container

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"strconv"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/history"
	"github.com/edera-shim/edera/guest/reaper"
	"github.com/edera-shim/edera/internal/undo"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// A process is the first of a container, or an exec.
type process struct {
	handle, container uint32
	child             *reaper.Child
	stdio             stdio
	cleanup           undo.Stack
	// history is nil unless the process is a workspace.
	history *history.History
	// mark is 0 unless the process is an exec.
	mark mark

	exited chan struct{}
	status uint32 // Set before exited is closed.
}

func newProcess(handle, container uint32) *process {
	return &process{handle: handle, container: container, exited: make(chan struct{})}
}

func (p *process) first() bool { return p.handle == p.container }

// name is what crun calls the container.
func (p *process) name() string { return "c" + strconv.Itoa(int(p.container)) }

func (p *process) dir() string { return filepath.Join(runDir, strconv.Itoa(int(p.handle))) }

func (p *process) cgroup() cgroup.Group { return cgroup.Group(agent.ContainerCgroup(p.container)) }

// makeDir makes the process's directory with one file in it, and returns that.
func (p *process) makeDir(name string, text []byte) (string, error) {
	if err := os.MkdirAll(p.dir(), 0o711); err != nil {
		return "", err
	}
	p.cleanup.Push(func() error { return os.RemoveAll(p.dir()) })
	path := filepath.Join(p.dir(), name)
	return path, os.WriteFile(path, text, 0o600)
}

func (p *process) monitor() {
	p.status = p.child.Wait()
	// In a shared PID namespace the kernel leaves the rest of a container running.
	if p.first() {
		if err := p.cgroup().Kill(); err != nil {
			log.Printf("kill the rest of container %d: %v", p.handle, err)
		}
	}
	close(p.exited)
}

// standing describes the process's exit or, before that, its output so far.
func (p *process) standing() (exit *agent.Exit, exited bool) {
	exit = &agent.Exit{}
	select {
	case <-p.exited:
		exit.Status, exited = p.status, true
		exit.Message = p.message()
	default:
	}
	ends := p.stdio.settle()
	exit.StdoutEnd, exit.StderrEnd, exit.OomKills = ends[0], ends[1], p.cgroup().OOMKills()
	return exit, exited
}

func (p *process) destroy() error {
	err := kill(p.child)
	<-p.exited
	p.stdio.close()
	return errors.Join(err, p.cleanup.Run())
}
