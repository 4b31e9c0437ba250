package container

import (
	"context"
	"errors"
	"os"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/guest/pod"
	"github.com/edera-shim/edera/guest/volume"
	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// Signal implements agent.AgentService.
func (m *Manager) Signal(_ context.Context, r *agent.SignalRequest) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error {
		signal := syscall.Signal(r.GetSignal())
		switch {
		case !p.first() && signal == syscall.SIGKILL:
			return unlessFinished(p.killExec())
		case !p.first() || !r.GetAll():
			return unlessFinished(p.child.Signal(signal))
		case signal == syscall.SIGKILL:
			return p.cgroup().Kill()
		}
		pids, err := p.cgroup().Pids()
		for _, pid := range pids {
			if failure := syscall.Kill(int(pid), signal); !errors.Is(failure, syscall.ESRCH) {
				err = errors.Join(err, failure)
			}
		}
		return err
	})
}

// unlessFinished returns the result of a signal, in containerd's terms if the process had exited.
func unlessFinished(err error) error {
	if errors.Is(err, os.ErrProcessDone) {
		return status.Error(codes.NotFound, "process already finished")
	}
	return err
}

// Resize implements agent.AgentService.
func (m *Manager) Resize(_ context.Context, r *agent.ResizeRequest) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error { return p.stdio.resize(r.GetWidth(), r.GetHeight()) })
}

// Pause implements agent.AgentService.
func (m *Manager) Pause(ctx context.Context, r *agent.PauseRequest) (*emptypb.Empty, error) {
	return m.with(r.GetHandle(), func(p *process) error {
		if !r.GetPaused() {
			if err := volume.RetakeLocks(); err != nil {
				return err
			}
		}
		return p.cgroup().Freeze(ctx, r.GetPaused())
	})
}

// Pids implements agent.AgentService.
func (m *Manager) Pids(_ context.Context, r *agent.Ref) (*agent.PidsResponse, error) {
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	pids, err := p.cgroup().Pids()
	return &agent.PidsResponse{Pids: pids}, err
}

// Stats implements agent.AgentService.
func (m *Manager) Stats(_ context.Context, r *agent.Ref) (*agent.StatsResponse, error) {
	if r.GetHandle() == 0 {
		return &agent.StatsResponse{Files: pod.Cgroup.Stats()}, nil
	}
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	return &agent.StatsResponse{Files: p.cgroup().Stats()}, nil
}

// Wait implements agent.AgentService.
func (m *Manager) Wait(ctx context.Context, r *agent.Ref) (*agent.Exit, error) {
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	select {
	case <-p.exited:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	exit, _ := p.standing()
	return exit, nil
}

// WaitOOM implements agent.AgentService. It fails once the container exits.
func (m *Manager) WaitOOM(ctx context.Context, r *agent.OOMKills) (*agent.OOMKills, error) {
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-p.exited:
			cancel(status.Error(codes.NotFound, "the container has exited"))
		case <-ctx.Done():
		}
	}()
	kills := &agent.OOMKills{Handle: p.handle}
	return kills, m.memory.Await(ctx, func() bool {
		kills.Count = p.cgroup().OOMKills()
		return kills.GetCount() > r.GetCount()
	})
}

// Read implements agent.AgentService.
func (m *Manager) Read(ctx context.Context, r *agent.ReadRequest) (*agent.ReadResponse, error) {
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	stream := uint(r.GetStream())
	if stream >= uint(len(p.stdio.outputs)) || p.stdio.outputs[stream] == nil {
		return &agent.ReadResponse{Eof: true}, nil
	}
	data, eof, err := p.stdio.outputs[stream].Read(ctx, r.GetOffset())
	return &agent.ReadResponse{Data: data, Eof: eof}, err
}

// Write implements agent.AgentService.
func (m *Manager) Write(ctx context.Context, r *agent.WriteRequest) (*agent.WriteResponse, error) {
	p, err := m.lookup(r.GetHandle())
	if err != nil {
		return nil, err
	}
	if p.stdio.input == nil {
		return &agent.WriteResponse{Closed: true}, nil
	}
	closed, err := p.stdio.input.Write(ctx, r.GetOffset(), r.GetData(), r.GetEof())
	return &agent.WriteResponse{Closed: closed}, err
}
