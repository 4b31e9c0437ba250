package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	eventsapi "github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/timestamppb"

	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/stdio"
	"github.com/edera-shim/edera/shim/zone"
)

const (
	// LostStatus is the exit status of a process that went down with its zone or shim.
	LostStatus = 255
	// exitTimeout bounds how long a zone may hold back an exit, or the output
	// that goes with it, once the process must be dead.
	exitTimeout = time.Minute
)

// monitor starts to copy the streams of a process that now exists in the zone, and
// publishes the process's exit when it comes.
func (p *Process) monitor() {
	p.pod().update(func() { p.monitored = true })
	p.streams.Start(remote(p.place()))
	go func() {
		status := p.awaitExit()
		p.pod().update(func() { p.dead = true })
		p.finish(status)
		p.pod().update(func() { p.monitored = false })
	}()
}

// awaitExit waits for the process to exit and returns its status. By then its OOM
// kills, termination message and output have reached the host.
func (p *Process) awaitExit() uint32 {
	if p.finishedExit != nil {
		defer p.pod().update(func() { p.exited = true })
		select {
		case status := <-p.finishedExit:
			return status
		case <-p.place().zone.Done():
			return LostStatus
		}
	}
	exit, err := p.followToExit()
	if err != nil {
		// The process may still be running, and only the end of the zone is sure to stop it.
		z := p.place().zone
		z.Kill(fmt.Errorf("the zone has lost track of a process: %w", err))
		<-z.Done()
		if errors.Is(z.Err(), zone.ErrReplaced) {
			return killedStatus
		}
		return LostStatus
	}
	ctx := p.pod().ctx
	p.container.reportOOM(exit.GetOomKills())
	if p.first() {
		p.container.reportFatalOOM(exit.GetStatus())
		if err := p.container.volumes.LeaveMessage(exit.GetMessage()); err != nil {
			log.G(ctx).WithError(err).Warnf("write the termination message of container %s", p.container.ID)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	if err := p.streams.Drain(ctx, exit); err != nil {
		log.G(ctx).WithError(err).Warnf("the last output of container %s has not arrived", p.container.ID)
	}
	return min(exit.GetStatus(), 255)
}

// followToExit waits for the process's exit, in whichever zone it is by then, and marks it as exited.
func (p *Process) followToExit() (exit *agent.Exit, err error) {
	for moved := true; moved; {
		ctx, cancel := context.WithCancel(p.pod().ctx)
		var at place
		p.pod().update(func() {
			at = p.place()
			p.stopWaiting = cancel
		})
		var watcher sync.WaitGroup
		if p.first() {
			watcher.Go(func() { p.container.watchOOM(ctx, at) })
		}
		exit, err = channel.Poll(ctx, at.zone.Agent, agent.AgentService.Wait, at.ref())
		p.pod().update(func() {
			moved = p.place() != at
			p.exited = !moved
		})
		cancel()
		watcher.Wait()
	}
	return exit, err
}

// finish marks the process as stopped and publishes its exit.
func (p *Process) finish(status uint32) {
	if p.first() {
		// containerd's client closes a container's FIFOs as soon as it hears of the
		// exit, and loses whatever is still in them.
		ctx, cancel := context.WithTimeout(p.pod().ctx, exitTimeout)
		p.streams.Flush(ctx)
		cancel()
		// containerd also expects this exit to come after those of the execs, which
		// have been killed by now.
		for _, exec := range p.container.listExecs() {
			exec.enforce(func() bool { return !exec.monitored && !exec.inTransition })
		}
		// Whoever sees the exit must be able to tell whether the pod was saved, and why not.
		_ = p.pod().await(p.pod().ctx, func() bool { return !p.pod().suspending }) // That context never ends.
		p.noteEnding(status)
		p.awaitSafety()
	}
	var state State
	p.pod().update(func() {
		p.awaitTransition()
		p.state.Status = Stopped
		p.state.ExitStatus = status
		p.state.ExitedAt = time.Now()
		state = p.state
	})
	p.pod().publish(runtime.TaskExitEventTopic, &eventsapi.TaskExit{
		ContainerID: p.container.ID, ID: cmp.Or(p.execID, p.container.ID),
		Pid: state.Pid, ExitStatus: status, ExitedAt: timestamppb.New(state.ExitedAt),
	})
}

// enforceKill makes sure that a container ends after SIGKILL. CRI stops a pod only
// after its containers, so a zone could otherwise refuse to be deleted.
func (p *Process) enforceKill() { p.enforce(func() bool { return p.dead }) }

// enforce waits until ended, which runs with pod.mu held, reports the end of a
// killed process. If that takes longer than exitTimeout, it kills the zone.
func (p *Process) enforce(ended func() bool) {
	ctx, cancel := context.WithTimeout(p.pod().ctx, exitTimeout)
	defer cancel()
	if p.pod().await(ctx, ended) != nil {
		p.place().zone.Kill(fmt.Errorf("a process of container %s outlived SIGKILL by %v", p.container.ID, exitTimeout))
	}
}

// remote gives a process's streams access to their other ends in the zone.
type remote place

var _ stdio.Remote = remote{}

func (r remote) Read(ctx context.Context, stream agent.Stream, offset uint64) (*agent.ReadResponse, error) {
	request := &agent.ReadRequest{Handle: r.handle, Stream: stream, Offset: offset}
	return channel.Poll(ctx, r.zone.Agent, agent.AgentService.Read, request)
}

func (r remote) Write(ctx context.Context, offset uint64, data []byte, eof bool) (*agent.WriteResponse, error) {
	request := &agent.WriteRequest{Handle: r.handle, Offset: offset, Data: data, Eof: eof}
	return channel.Poll(ctx, r.zone.Agent, agent.AgentService.Write, request)
}
