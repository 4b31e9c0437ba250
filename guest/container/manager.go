// Package container runs a zone's containers and their processes with crun.
package container

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/guest/cgroup"
	"github.com/edera-shim/edera/guest/pod"
	"github.com/edera-shim/edera/guest/reaper"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

const runDir = "/run/processes"

// Manager serves the calls of the agent that concern containers and processes.
type Manager struct {
	runtime   *os.File
	reaper    *reaper.Reaper
	memory    *cgroup.Watcher
	sharePIDs func() error
	commands  atomic.Uint64

	mu        sync.Mutex
	processes map[uint32]*process
}

// NewManager needs pod.Prepare to have run.
func NewManager(r *reaper.Reaper, memory *cgroup.Watcher) (*Manager, error) {
	runtime, err := seal("/usr/bin/crun")
	if err != nil {
		return nil, err
	}
	return &Manager{
		runtime:   runtime,
		reaper:    r,
		memory:    memory,
		sharePIDs: sync.OnceValue(func() error { return pod.SharePIDs(r) }),
		processes: map[uint32]*process{},
	}, nil
}

func (m *Manager) lookup(handle uint32) (*process, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p, ok := m.processes[handle]; ok {
		return p, nil
	}
	return nil, status.Errorf(codes.NotFound, "the zone has no process with the handle %d", handle)
}

func (m *Manager) all() []*process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.processes))
}

// with is the shape of a call that acts on a process and returns nothing.
func (m *Manager) with(handle uint32, act func(*process) error) (*emptypb.Empty, error) {
	p, err := m.lookup(handle)
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, act(p)
}

func (m *Manager) add(p *process) *agent.Started {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.processes[p.handle] = p
	go p.monitor()
	return &agent.Started{Pid: uint32(p.child.Pid)}
}

// Create implements agent.AgentService.
func (m *Manager) Create(ctx context.Context, r *agent.CreateRequest) (_ *agent.Started, err error) {
	if r.GetSharedPids() {
		if err := m.sharePIDs(); err != nil {
			return nil, err
		}
	}
	m.offerLegacyIptables(r.GetSpec())
	p := newProcess(r.GetHandle(), r.GetHandle())
	defer p.cleanup.RunIf(&err)
	config, err := p.makeDir("config.json", r.GetSpec())
	if err != nil {
		return nil, err
	}
	root := filepath.Join(p.dir(), agent.RootFS)
	p.cleanup.Push(func() error { return discard(agent.ContainerDir(p.handle)) })
	if err := pod.MountRoot(p.handle, r.GetImage(), root); err != nil {
		return nil, err
	}
	p.cleanup.Push(func() error { return os.NewSyscallError("umount", unix.Unmount(root, unix.MNT_DETACH)) })
	if err := p.prepareMounts(r); err != nil {
		return nil, err
	}
	if r.GetWorkspace() {
		// A sandbox can do everything else without its history.
		if err := p.keepHistory(ctx, r.GetImage()); err != nil {
			log.Printf("the changes to the files of container %d will not be known: %v", p.handle, err)
		}
		p.preventThrashing(ctx, m.memory)
	}
	p.cleanup.Push(func() error {
		err := m.crun(nil, "delete", "--force", p.name())
		_ = os.Remove(p.cgroup().Path("")) // crun leaves it behind when it fails early.
		return err
	})
	if err := m.launch(p, r.GetStdio(), "create", "--bundle", filepath.Dir(config), p.name()); err != nil {
		return nil, err
	}
	return m.add(p), nil
}

// discard removes a tree. That of a large one goes on after discard returns.
func discard(dir string) error {
	done := make(chan error, 1)
	go func() { done <- os.RemoveAll(dir) }()
	select {
	case err := <-done:
		return err
	case <-time.After(3 * time.Second):
		return nil
	}
}

// Start implements agent.AgentService.
func (m *Manager) Start(_ context.Context, r *agent.Ref) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error { return m.crun(nil, "start", p.name()) })
}

// Exec implements agent.AgentService.
func (m *Manager) Exec(_ context.Context, r *agent.ExecRequest) (_ *agent.Started, err error) {
	p := newProcess(r.GetHandle(), r.GetContainer())
	defer p.cleanup.RunIf(&err)
	p.mark = firstMark + mark(m.commands.Add(1))
	description, err := p.mark.apply(r.GetProcess())
	if err != nil {
		return nil, err
	}
	config, err := p.makeDir("process.json", description)
	if err != nil {
		return nil, err
	}
	if err := m.launch(p, r.GetStdio(), "exec", "--detach", "--process", config, p.name()); err != nil {
		return nil, err
	}
	return m.add(p), nil
}

// Update implements agent.AgentService.
func (m *Manager) Update(_ context.Context, r *agent.UpdateRequest) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error {
		path := filepath.Join(p.dir(), "resources-"+strconv.FormatUint(m.commands.Add(1), 10))
		defer os.Remove(path)
		if err := os.WriteFile(path, r.GetResources(), 0o600); err != nil {
			return err
		}
		return m.crun(nil, "update", "--resources", path, p.name())
	})
}

// Delete implements agent.AgentService. A container takes its execs with it.
func (m *Manager) Delete(_ context.Context, r *agent.Ref) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error {
		return errors.Join(
			m.remove(func(q *process) bool { return q.container == p.handle && !q.first() }),
			m.remove(func(q *process) bool { return q == p }))
	})
}

func (m *Manager) remove(match func(*process) bool) (err error) {
	var doomed []*process
	m.mu.Lock()
	for handle, p := range m.processes {
		if match(p) {
			doomed = append(doomed, p)
			delete(m.processes, handle)
		}
	}
	m.mu.Unlock()
	for _, p := range doomed {
		err = errors.Join(err, p.destroy())
	}
	return err
}

// Describe says where each container stands. They are frozen.
func (m *Manager) Describe() map[uint32]*agent.FrozenContainer {
	containers := map[uint32]*agent.FrozenContainer{}
	for _, p := range m.all() {
		if p.first() {
			exit, exited := p.standing()
			containers[p.handle] = &agent.FrozenContainer{Exited: exited, Exit: exit}
		}
	}
	return containers
}

// Keep pauses the given containers, and deletes the others.
func (m *Manager) Keep(ctx context.Context, handles []uint32) error {
	err := m.remove(func(p *process) bool { return !slices.Contains(handles, p.handle) })
	for _, p := range m.all() {
		err = errors.Join(err, p.cgroup().Freeze(ctx, true))
	}
	return err
}

// Reset drops what belonged to the last epoch: its execs and its output.
func (m *Manager) Reset() {
	if err := m.remove(func(p *process) bool { return !p.first() }); err != nil {
		log.Printf("drop the execs of the last epoch: %v", err)
	}
	for _, p := range m.all() {
		p.stdio.reset()
	}
}
