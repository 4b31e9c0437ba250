package zonetest

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// A process does nothing by itself. Any signal ends it, with 128 and the signal's number.
type process struct {
	Handle, Container       uint32
	Args                    []string
	Started, Paused, Exited bool
	Unkillable, Trusts      bool
	Status                  uint32
	OOMKills, UsedBytes     uint64
	MemoryLimit             int64
	Stdout                  string
	Terminal                [2]uint32
}

func (p *process) first() bool { return p.Handle == p.Container }

func (p *process) pid() uint32 { return 100 + p.Handle }

func (p *process) exit() *agent.Exit {
	return &agent.Exit{Status: p.Status, StdoutEnd: uint64(len(p.Stdout)), OomKills: p.OOMKills}
}

// exit ends a process. The kernel then kills the rest of its container. The caller holds mu.
func (g *Guest) exit(p *process, status uint32) {
	if p.Exited || p.Unkillable {
		return
	}
	p.Exited, p.Status = true, status
	for _, other := range g.memory.Processes {
		if other.Container == p.Handle {
			g.exit(other, 128+uint32(syscall.SIGKILL))
		}
	}
}

// await waits until a process is ready, or has been deleted, and then acts on it.
func (s agentService) await(ctx context.Context, handle uint32, ready func(*process) bool, act func(*process) error) error {
	var p *process
	return s.when(ctx, func() bool {
		p = s.memory.Processes[handle]
		return p == nil || ready(p)
	}, func() error {
		if p == nil {
			return status.Errorf(codes.NotFound, "no process %d", handle)
		}
		return act(p)
	})
}

// change is the shape of a call that changes a process at once, and returns nothing.
func (s agentService) change(ctx context.Context, handle uint32, act func(*process)) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, s.await(ctx, handle, func(*process) bool { return true }, func(p *process) error {
		act(p)
		return nil
	})
}

func (s agentService) add(ctx context.Context, p *process) (*agent.Started, error) {
	return &agent.Started{Pid: p.pid()}, s.do(ctx, func() error {
		if s.memory.Frozen || s.memory.Processes[p.Handle] != nil {
			return fmt.Errorf("the zone is frozen, or has process %d already", p.Handle)
		}
		s.memory.Processes[p.Handle] = p
		return nil
	})
}

func (s agentService) Create(ctx context.Context, r *agent.CreateRequest) (*agent.Started, error) {
	var spec specs.Spec
	if err := json.Unmarshal(r.GetSpec(), &spec); err != nil {
		return nil, err
	}
	if !peek(s.Guest, func(m *memory) bool { return m.Images[r.GetImage()] }) {
		return nil, fmt.Errorf("image %d is not mounted", r.GetImage())
	}
	return s.add(ctx, &process{Handle: r.GetHandle(), Container: r.GetHandle(), Args: spec.Process.Args})
}

func (s agentService) Exec(ctx context.Context, r *agent.ExecRequest) (*agent.Started, error) {
	var spec specs.Process
	if err := json.Unmarshal(r.GetProcess(), &spec); err != nil {
		return nil, err
	}
	p := &process{Handle: r.GetHandle(), Container: r.GetContainer(), Args: spec.Args, Started: true}
	if size := spec.ConsoleSize; size != nil {
		p.Terminal = [2]uint32{uint32(size.Width), uint32(size.Height)}
	}
	return s.add(ctx, p)
}

func (s agentService) Start(ctx context.Context, r *agent.Ref) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(p *process) { p.Started = true })
}

func (s agentService) Trust(ctx context.Context, r *agent.TrustRequest) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(p *process) { p.Trusts = len(r.GetCertificate()) > 0 })
}

func (s agentService) Signal(ctx context.Context, r *agent.SignalRequest) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(p *process) { s.exit(p, 128+r.GetSignal()) })
}

func (s agentService) Resize(ctx context.Context, r *agent.ResizeRequest) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(p *process) { p.Terminal = [2]uint32{r.GetWidth(), r.GetHeight()} })
}

func (s agentService) Pause(ctx context.Context, r *agent.PauseRequest) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(p *process) { p.Paused = r.GetPaused() })
}

func (s agentService) Update(ctx context.Context, r *agent.UpdateRequest) (*emptypb.Empty, error) {
	var resources specs.LinuxResources
	if err := json.Unmarshal(r.GetResources(), &resources); err != nil {
		return nil, err
	}
	return s.change(ctx, r.GetHandle(), func(p *process) {
		if memory := resources.Memory; memory != nil && memory.Limit != nil {
			p.MemoryLimit = *memory.Limit
		}
	})
}

func (s agentService) Delete(ctx context.Context, r *agent.Ref) (*emptypb.Empty, error) {
	return s.change(ctx, r.GetHandle(), func(deleted *process) {
		maps.DeleteFunc(s.memory.Processes, func(_ uint32, p *process) bool {
			return p == deleted || p.Container == deleted.Handle
		})
	})
}

func (s agentService) Pids(ctx context.Context, r *agent.Ref) (*agent.PidsResponse, error) {
	response := &agent.PidsResponse{}
	_, err := s.change(ctx, r.GetHandle(), func(first *process) {
		for _, p := range s.memory.Processes {
			if p.Container == first.Handle && !p.Exited {
				response.Pids = append(response.Pids, p.pid())
			}
		}
		slices.Sort(response.Pids)
	})
	return response, err
}

// Stats reports only the number of processes.
func (s agentService) Stats(ctx context.Context, r *agent.Ref) (*agent.StatsResponse, error) {
	var count int
	files := map[string]string{}
	err := s.do(ctx, func() error {
		files["memory.stat"] = fmt.Sprintln("active_anon", s.memory.HeapBytes)
		files["memory.swap.current"] = fmt.Sprintln(s.memory.PagedBytes)
		for _, p := range s.memory.Processes {
			if !p.Exited && (r.GetHandle() == 0 || p.Container == r.GetHandle()) {
				count++
			}
		}
		return nil
	})
	files["pids.current"] = fmt.Sprintln(count)
	return &agent.StatsResponse{Files: files}, err
}

func (s agentService) Wait(ctx context.Context, r *agent.Ref) (exit *agent.Exit, err error) {
	err = s.await(ctx, r.GetHandle(), func(p *process) bool { return p.Exited }, func(p *process) error {
		exit = p.exit()
		return nil
	})
	return exit, err
}

func (s agentService) WaitOOM(ctx context.Context, r *agent.OOMKills) (*agent.OOMKills, error) {
	kills := &agent.OOMKills{Handle: r.GetHandle()}
	ready := func(p *process) bool { return p.Exited || p.OOMKills > r.GetCount() }
	return kills, s.await(ctx, r.GetHandle(), ready, func(p *process) error {
		if p.Exited {
			return status.Error(codes.NotFound, "the container has exited")
		}
		kills.Count = p.OOMKills
		return nil
	})
}

// Read has nothing on standard error.
func (s agentService) Read(ctx context.Context, r *agent.ReadRequest) (*agent.ReadResponse, error) {
	if r.GetStream() != agent.Stream_STREAM_STDOUT {
		return &agent.ReadResponse{Eof: true}, nil
	}
	response := &agent.ReadResponse{}
	ready := func(p *process) bool { return p.Exited || uint64(len(p.Stdout)) > r.GetOffset() }
	return response, s.await(ctx, r.GetHandle(), ready, func(p *process) error {
		rest := p.Stdout[r.GetOffset():]
		response.Data = []byte(rest[:min(len(rest), agent.MaxChunk)])
		response.Eof = p.Exited && len(rest) <= agent.MaxChunk
		return nil
	})
}

// Write finds the input closed, since no process reads any.
func (agentService) Write(context.Context, *agent.WriteRequest) (*agent.WriteResponse, error) {
	return &agent.WriteResponse{Closed: true}, nil
}
