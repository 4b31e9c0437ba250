package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	eventsapi "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/timestamppb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/stdio"
	"github.com/edera-shim/edera/shim/zone"
)

// Status is the stage that a process has reached.
type Status int

// A process goes from Created to Running, between that and Paused, and from any
// of them to Stopped.
const (
	Created Status = iota
	Running
	Paused
	Stopped
)

func (s Status) String() string { return [...]string{"created", "running", "paused", "stopped"}[s] }

// State is what containerd can ask about a process.
type State struct {
	Status Status
	// Pid is 0 for an exec that has not started.
	Pid        uint32
	ExitStatus uint32
	ExitedAt   time.Time
}

// Process is the first process of a container, or an exec.
type Process struct {
	container *Container
	execID    string
	// at changes only for a first process, when it is restored or its pod loads a snapshot.
	at      atomic.Pointer[place]
	streams *stdio.Streams
	// finishedExit is set only for a container that had finished before the pod's
	// snapshot. Such a container has no process in the zone, and exits with the
	// status that is sent here.
	finishedExit chan uint32

	// pod.mu guards the fields below.

	state State
	// spec is set only for an exec.
	spec *specs.Process
	// inTransition is set during a change of status. The exit waits for the
	// change, so that it is never published before the start.
	inTransition bool
	// monitored is set from when the process exists in the zone until its exit
	// has been published.
	monitored bool
	// exited is set once the zone has reported the exit, or has ended. dead is set once the
	// process's last output has arrived too.
	exited, dead bool
	// stopWaiting ends the wait for the exit at the process's present place.
	stopWaiting func()
	// terminalSize is the latest size that a client has asked for, or nil.
	terminalSize *specs.Box
	// killed is set once SIGKILL has come for a container that a stop would suspend.
	killed bool
}

// A place is where a process is. A handle means nothing in another zone.
type place struct {
	zone   *zone.Zone
	handle uint32
}

func (at place) ref() *agent.Ref { return &agent.Ref{Handle: at.handle} }

// newProcess returns a process of a container in the pod's present zone.
func (c *Container) newProcess(execID string, handle uint32, streams *stdio.Streams) *Process {
	p := &Process{container: c, execID: execID, streams: streams, stopWaiting: func() {}}
	p.at.Store(&place{c.pod.Zone(), handle})
	return p
}

func (p *Process) first() bool  { return p.execID == "" }
func (p *Process) pod() *Pod    { return p.container.pod }
func (p *Process) place() place { return *p.at.Load() }

// The following three are for admitted calls, during which no load can move the process.

func (p *Process) handle() uint32          { return p.place().handle }
func (p *Process) agent() *channel.Channel { return p.place().zone.Agent }
func (p *Process) ref() *agent.Ref         { return p.place().ref() }

// moveTo makes a running first process the one at another place. The caller holds pod.mu.
func (p *Process) moveTo(to place) {
	p.at.Store(&to)
	p.streams.Switch(remote(to))
	p.stopWaiting()
	if size := p.terminalSize; size != nil {
		go func() { _ = to.resize(p.pod().ctx, size) }() // The client's next resize mends a failure.
	}
}

// State returns the present state.
func (p *Process) State() State {
	p.pod().mu.Lock()
	defer p.pod().mu.Unlock()
	state := p.state
	if state.Status == Running && p.container.First.state.Status == Paused {
		state.Status = Paused
	}
	return state
}

// Stdio returns containerd's names for the streams.
func (p *Process) Stdio() stdio.Config { return p.streams.Config() }

// CloseStdin lets the input end.
func (p *Process) CloseStdin() error { return p.streams.CloseStdin() }

// awaitTransition waits until no change of status is under way. The caller holds
// pod.mu, which is released during the wait.
func (p *Process) awaitTransition() {
	_ = p.pod().mu.Await(context.Background(), func() bool { return !p.inTransition }) // The context never ends.
}

// transition runs act, and changes the status if act succeeds. It fails unless the
// status is from. A process's transitions run one at a time, without pod.mu held.
func (p *Process) transition(from, to Status, act func() error) (err error) {
	p.pod().update(func() {
		p.awaitTransition()
		if p.state.Status != from {
			err = fmt.Errorf("the process is %v, not %v: %w", p.state.Status, from, errdefs.ErrFailedPrecondition)
			return
		}
		p.inTransition = true
	})
	if err != nil {
		return err
	}
	err = act()
	p.pod().update(func() {
		p.inTransition = false
		if err == nil {
			p.state.Status = to
		}
	})
	return err
}

// Start runs the process.
func (p *Process) Start(ctx context.Context) error {
	return p.transition(Created, Running, func() error {
		if !p.first() {
			return p.startExec(ctx)
		}
		c := p.container
		p.noteStart()
		defer p.pod().Zone().Hurry()()
		if err := p.startFirst(ctx); err != nil {
			return err
		}
		p.pod().update(func() { p.pod().latest[c.record.Name] = c })
		p.pod().publish(runtime.TaskStartEventTopic, &eventsapi.TaskStart{ContainerID: c.ID, Pid: p.State().Pid})
		return nil
	})
}

// startFirst starts a container. A restored container is only unpaused, and one
// that had finished before the snapshot exits at once.
func (p *Process) startFirst(ctx context.Context) (err error) {
	switch {
	case p.finishedExit != nil:
		p.exitFinished(0)
	case p.container.restored:
		request := &agent.PauseRequest{Handle: p.handle(), Paused: false}
		_, err = channel.Call(ctx, p.agent(), agent.AgentService.Pause, request)
	default:
		_, err = channel.Call(ctx, p.agent(), agent.AgentService.Start, p.ref())
	}
	if err == nil && p.pod().Zone().Plan().Standby {
		return p.container.standBy(ctx)
	}
	return err
}

// exitFinished makes a container that had finished before the snapshot exit again.
func (p *Process) exitFinished(status uint32) {
	select {
	case p.finishedExit <- status:
	default: // It has its status already.
	}
}

func (p *Process) startExec(ctx context.Context) error {
	spec, err := json.Marshal(p.spec)
	if err != nil {
		return err
	}
	started, err := channel.Call(ctx, p.agent(), agent.AgentService.Exec, &agent.ExecRequest{
		Handle: p.handle(), Container: p.container.First.handle(), Process: spec, Stdio: p.streams.Wanted(),
	})
	if err != nil {
		return err
	}
	pid := hostPid(started.GetPid())
	p.pod().update(func() { p.state.Pid = pid })
	p.pod().publish(runtime.TaskExecStartedEventTopic, &eventsapi.TaskExecStarted{
		ContainerID: p.container.ID, ExecID: p.execID, Pid: pid,
	})
	p.monitor()
	return nil
}

// Resize sets the size of the process's terminal, if it has one.
func (p *Process) Resize(ctx context.Context, width, height uint32) error {
	size := &specs.Box{Width: uint(width), Height: uint(height)}
	var inZone bool
	p.pod().update(func() {
		p.awaitTransition()
		inZone = p.monitored
		if p.Stdio().Terminal {
			p.terminalSize = size
		}
		// Clients send the first size without waiting for the start, so it is kept for then.
		if !inZone && p.spec != nil {
			p.spec.ConsoleSize = size
		}
	})
	if !inZone || !p.Stdio().Terminal {
		return nil
	}
	return p.place().resize(ctx, size)
}

func (at place) resize(ctx context.Context, size *specs.Box) error {
	request := &agent.ResizeRequest{Handle: at.handle, Width: uint32(size.Width), Height: uint32(size.Height)}
	_, err := channel.Call(ctx, at.zone.Agent, agent.AgentService.Resize, request)
	return err
}

// Kill sends a signal to the process or, if all is set, to every process of its container.
// If the pod's plan names a snapshot for it, a stop signal begins a suspend instead.
// Any signal ends an unclaimed standby pod, whose frozen containers could not act on one.
// Unlike other changes, Kill must not be admitted by its caller.
func (p *Process) Kill(ctx context.Context, signal uint32, all bool) error {
	if signal != 0 && p.State().Status != Stopped && p.pod().Zone().Dismiss() {
		return nil
	}
	if p.first() && p.pod().divert(p, syscall.Signal(signal)) {
		return nil
	}
	admitted := func() bool { return true }
	if p.first() && syscall.Signal(signal) == syscall.SIGKILL {
		admitted = time.AfterFunc(killPatience, p.endZoneIfLast).Stop
	}
	release := p.pod().Admit()
	defer release()
	admitted()
	err := p.deliver(ctx, signal, all)
	if !p.first() && syscall.Signal(signal) == syscall.SIGKILL && (err == nil || errdefs.IsNotFound(err)) {
		go p.endStreams()
	}
	return err
}

// endStreams closes the streams of a killed exec once it has exited. containerd answers a probe that
// has timed out only when they end, and a process that has outlived the exec may still hold them.
func (p *Process) endStreams() {
	ctx := p.pod().ctx
	_, _ = p.Wait(ctx) // That context never ends.
	if err := p.streams.Close(); err != nil {
		log.G(ctx).WithError(err).Warnf("close the streams of an exec of container %s", p.container.ID)
	}
}

func (p *Process) deliver(ctx context.Context, signal uint32, all bool) error {
	finished := fmt.Errorf("process already finished: %w", errdefs.ErrNotFound)
	switch state := p.State(); {
	case state.Status == Stopped:
		return finished
	case state.Pid == 0:
		return fmt.Errorf("the exec has not started: %w", errdefs.ErrFailedPrecondition)
	case p.finishedExit != nil:
		p.exitFinished(128 + signal)
		return nil
	case signal == uint32(syscall.SIGKILL) && p.first():
		go p.enforceKill()
	}
	request := &agent.SignalRequest{Handle: p.handle(), Signal: signal, All: all}
	z := p.place().zone
	err := z.UnlessStuck(func() error {
		_, err := channel.Call(ctx, p.agent(), agent.AgentService.Signal, request)
		return err
	})
	if errors.Is(err, zone.ErrStuck) {
		// The signal arrives if the zone runs again in time. A container that must end cannot wait for that.
		if signal == uint32(syscall.SIGKILL) && p.first() {
			z.Kill(fmt.Errorf("%w while it waited for room in the store", zone.ErrStopped))
		}
		return nil
	}
	if err != nil && z.Err() != nil {
		return finished
	}
	return err
}

// Wait blocks until the process has exited and the host has its output.
func (p *Process) Wait(ctx context.Context) (State, error) {
	err := p.pod().await(ctx, func() bool { return p.state.Status == Stopped })
	return p.State(), err
}

// Delete forgets a process that is not running, and returns its last state.
// Deleting the first process deletes its container.
func (p *Process) Delete(ctx context.Context) (State, error) {
	if status := p.State().Status; status == Running || status == Paused {
		return State{}, fmt.Errorf("cannot delete a process that is %v: %w", status, errdefs.ErrFailedPrecondition)
	}
	if p.first() {
		if err := p.deliver(ctx, uint32(syscall.SIGKILL), true); err != nil && !errdefs.IsNotFound(err) {
			return State{}, err
		}
	}
	if err := p.release(ctx); err != nil {
		return State{}, err
	}
	if p.State().Pid != 0 {
		if err := p.deleteInZone(ctx); err != nil {
			return State{}, err
		}
	}
	c := p.container
	state := p.State()
	if !p.first() {
		p.pod().update(func() { delete(c.execs, p.execID) })
		return state, nil
	}
	c.volumes.Release()
	p.pod().forget(c.ID, p.place())
	p.pod().publish(runtime.TaskDeleteEventTopic, &eventsapi.TaskDelete{
		ContainerID: c.ID, ID: c.ID, Pid: state.Pid,
		ExitStatus: state.ExitStatus, ExitedAt: timestamppb.New(state.ExitedAt),
	})
	return state, nil
}

// deleteInZone makes the guest forget the process. It succeeds if the process or the zone is gone already.
func (p *Process) deleteInZone(ctx context.Context) error {
	_, err := channel.Call(ctx, p.agent(), agent.AgentService.Delete, p.ref())
	gone := errdefs.IsNotFound(err) || p.place().zone.Err() != nil
	if gone {
		return nil
	}
	return err
}

// release waits for the last of the process's events, and closes its streams.
func (p *Process) release(ctx context.Context) (err error) {
	if p.first() {
		for _, exec := range p.container.listExecs() {
			err = errors.Join(err, exec.release(ctx))
		}
	} else {
		// An exec that never started has no exit, so it is stopped here to end its Wait.
		_ = p.transition(Created, Stopped, func() error {
			p.pod().update(func() { p.state.ExitedAt = time.Now() })
			return nil
		})
	}
	awaitErr := p.pod().await(ctx, func() bool { return !p.monitored })
	if err := errors.Join(err, awaitErr); err != nil {
		return err
	}
	return p.streams.Close()
}
