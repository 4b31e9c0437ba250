package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	api "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/edera-shim/edera/internal/version"
	snapshotapi "github.com/edera-shim/edera/proto/snapshot/v1"
	"github.com/edera-shim/edera/shim/ocispec"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/shim/pod"
	"github.com/edera-shim/edera/shim/stdio"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

// taskService is containerd's Task API, version 3.
type taskService struct{ *Service }

func (s taskService) container(id string) (*pod.Container, error) {
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	return p.Container(id)
}

// processRequest is any request that names a process.
type processRequest interface {
	GetID() string
	GetExecID() string
}

// stdioRequest is any request that names the streams of a new process.
type stdioRequest interface {
	GetStdin() string
	GetStdout() string
	GetStderr() string
	GetTerminal() bool
}

func stdioOf(r stdioRequest) stdio.Config {
	return stdio.Config{Stdin: r.GetStdin(), Stdout: r.GetStdout(), Stderr: r.GetStderr(), Terminal: r.GetTerminal()}
}

func (s taskService) process(r processRequest) (*pod.Process, error) {
	c, err := s.container(r.GetID())
	if err != nil {
		return nil, err
	}
	return c.Process(r.GetExecID())
}

func (s taskService) onContainer(id string, act func(*pod.Container) error) (*emptypb.Empty, error) {
	c, err := s.container(id)
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, act(c)
}

func (s taskService) onProcess(r processRequest, act func(*pod.Process) error) (*emptypb.Empty, error) {
	p, err := s.process(r)
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, act(p)
}

func (s taskService) Create(ctx context.Context, r *api.CreateTaskRequest) (*api.CreateTaskResponse, error) {
	if r.GetCheckpoint() != "" {
		return nil, plan.Unsupported(
			`restoring a task from a checkpoint, rather than by "edera snapshot import" and "edera restore",`)
	}
	spec, err := ocispec.Load(r.GetBundle())
	if err != nil {
		return nil, err
	}
	if s.criPod.Load() == nil {
		if err := s.bootAlone(ctx, r.GetID(), spec); err != nil {
			return nil, err
		}
	}
	p, err := s.livePod()
	if err != nil {
		return nil, err
	}
	c, err := p.Create(ctx, pod.Request{
		ID: r.GetID(), Bundle: r.GetBundle(), Spec: spec, Rootfs: mount.FromProto(r.GetRootfs()),
		Stdio: stdioOf(r),
	})
	if err != nil {
		return nil, errors.Join(err, s.removeIfUnused())
	}
	return &api.CreateTaskResponse{Pid: c.First.State().Pid}, nil
}

// bootAlone boots a zone for a container that is not in a CRI pod.
func (s taskService) bootAlone(ctx context.Context, id string, spec *specs.Spec) error {
	c, err := s.options.Machine.LoadConfig()
	if err != nil {
		return err
	}
	p, err := plan.FromOCI(c.Zone, s.podRef(id), spec)
	if err != nil {
		return err
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	return s.boot(ctx, c, p)
}

// unused reports whether the shim has neither a CRI pod nor a container.
func (s taskService) unused() bool {
	p := s.pod.Load()
	return s.criPod.Load() == nil && (p == nil || p.Empty())
}

// removeIfUnused removes the zone of an unused shim. This cannot be left to Shutdown,
// which containerd gives only a few seconds.
func (s taskService) removeIfUnused() error {
	if !s.unused() {
		return nil
	}
	return s.remove()
}

func (s taskService) Start(ctx context.Context, r *api.StartRequest) (*api.StartResponse, error) {
	p, err := s.process(r)
	if err != nil {
		return nil, err
	}
	err = p.Start(ctx)
	return &api.StartResponse{Pid: p.State().Pid}, err
}

var statuses = map[pod.Status]task.Status{
	pod.Created: task.Status_CREATED,
	pod.Running: task.Status_RUNNING,
	pod.Paused:  task.Status_PAUSED,
	pod.Stopped: task.Status_STOPPED,
}

func (s taskService) State(_ context.Context, r *api.StateRequest) (*api.StateResponse, error) {
	c, err := s.container(r.GetID())
	if err != nil {
		return nil, err
	}
	p, err := c.Process(r.GetExecID())
	if err != nil {
		return nil, err
	}
	state := p.State()
	streams := p.Stdio()
	return &api.StateResponse{
		ID: c.ID, ExecID: r.GetExecID(), Bundle: c.Bundle, Pid: state.Pid, Status: statuses[state.Status],
		Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, Terminal: streams.Terminal,
		ExitStatus: state.ExitStatus, ExitedAt: timestamppb.New(state.ExitedAt),
	}, nil
}

func (s taskService) Wait(ctx context.Context, r *api.WaitRequest) (*api.WaitResponse, error) {
	p, err := s.process(r)
	if err != nil {
		return nil, err
	}
	state, err := p.Wait(ctx)
	return &api.WaitResponse{ExitStatus: state.ExitStatus, ExitedAt: timestamppb.New(state.ExitedAt)}, err
}

func (s taskService) Delete(ctx context.Context, r *api.DeleteRequest) (*api.DeleteResponse, error) {
	p, err := s.process(r)
	if err != nil {
		return nil, err
	}
	state, err := p.Delete(ctx)
	if err != nil {
		return nil, err
	}
	resp := &api.DeleteResponse{Pid: state.Pid, ExitStatus: state.ExitStatus, ExitedAt: timestamppb.New(state.ExitedAt)}
	return resp, s.removeIfUnused()
}

// decode reads one of the OCI types, which containerd sends as JSON.
func decode[T any](value *anypb.Any) (*T, error) {
	var v T
	if err := json.Unmarshal(value.GetValue(), &v); err != nil {
		return nil, fmt.Errorf("decode %s: %w: %w", value.GetTypeUrl(), err, errdefs.ErrInvalidArgument)
	}
	return &v, nil
}

func (s taskService) Exec(ctx context.Context, r *api.ExecProcessRequest) (*emptypb.Empty, error) {
	spec, err := decode[specs.Process](r.GetSpec())
	if err != nil {
		return nil, err
	}
	return s.onContainer(r.GetID(), func(c *pod.Container) error {
		return c.Exec(ctx, r.GetExecID(), spec, stdioOf(r))
	})
}

func (s taskService) Update(ctx context.Context, r *api.UpdateTaskRequest) (*emptypb.Empty, error) {
	resources, err := decode[specs.LinuxResources](r.GetResources())
	if err != nil {
		return nil, err
	}
	return s.onContainer(r.GetID(), func(c *pod.Container) error { return c.Update(ctx, resources) })
}

func (s taskService) Pause(ctx context.Context, r *api.PauseRequest) (*emptypb.Empty, error) {
	return s.onContainer(r.GetID(), func(c *pod.Container) error { return c.Pause(ctx) })
}

func (s taskService) Resume(ctx context.Context, r *api.ResumeRequest) (*emptypb.Empty, error) {
	return s.onContainer(r.GetID(), func(c *pod.Container) error { return c.Resume(ctx) })
}

func (s taskService) Kill(ctx context.Context, r *api.KillRequest) (*emptypb.Empty, error) {
	return s.onProcess(r, func(p *pod.Process) error { return p.Kill(ctx, r.GetSignal(), r.GetAll()) })
}

func (s taskService) ResizePty(ctx context.Context, r *api.ResizePtyRequest) (*emptypb.Empty, error) {
	return s.onProcess(r, func(p *pod.Process) error { return p.Resize(ctx, r.GetWidth(), r.GetHeight()) })
}

func (s taskService) CloseIO(_ context.Context, r *api.CloseIORequest) (*emptypb.Empty, error) {
	return s.onProcess(r, (*pod.Process).CloseStdin)
}

// Checkpoint saves the container's whole pod, because all of its containers share one kernel.
func (s taskService) Checkpoint(ctx context.Context, r *api.CheckpointTaskRequest) (*emptypb.Empty, error) {
	return s.onContainer(r.GetID(), func(*pod.Container) error {
		archive := &snapshotapi.TakeRequest_Archive{Archive: filepath.Join(r.GetPath(), transfer.CheckpointFile)}
		_, err := s.takeSnapshot(ctx, &snapshotapi.TakeRequest{Destination: archive}, func(string) {})
		return err
	})
}

func (s taskService) Pids(ctx context.Context, r *api.PidsRequest) (*api.PidsResponse, error) {
	c, err := s.container(r.GetID())
	if err != nil {
		return nil, err
	}
	resp := &api.PidsResponse{}
	for _, pid := range c.Pids(ctx) {
		resp.Processes = append(resp.Processes, &task.ProcessInfo{Pid: pid})
	}
	return resp, nil
}

func (s taskService) Stats(ctx context.Context, r *api.StatsRequest) (*api.StatsResponse, error) {
	c, err := s.container(r.GetID())
	if err != nil {
		return nil, err
	}
	stats, err := c.Stats(ctx)
	if err != nil {
		return nil, err
	}
	data, err := typeurl.MarshalAnyToProto(stats)
	return &api.StatsResponse{Stats: data}, err
}

// Connect succeeds for any id. A restarting containerd also asks about the pod's
// own id, and takes an error to mean that the shim is dead.
func (s taskService) Connect(_ context.Context, r *api.ConnectRequest) (*api.ConnectResponse, error) {
	resp := &api.ConnectResponse{ShimPid: uint32(os.Getpid()), Version: version.Version}
	if c, err := s.container(r.GetID()); err == nil {
		resp.TaskPid = c.First.State().Pid
	}
	return resp, nil
}

// Shutdown ends the process only if the shim is unused. containerd calls it after
// it deletes any container, including one in a CRI pod.
func (s taskService) Shutdown(context.Context, *api.ShutdownRequest) (*emptypb.Empty, error) {
	if s.unused() {
		s.exit()
	}
	return &emptypb.Empty{}, nil
}
