package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/shim/zone"
)

// The pause after a suspend has failed doubles from firstRetry to lastRetry.
const (
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
)

var (
	errKilled      = fmt.Errorf("%w: SIGKILL has cancelled its suspend", zone.ErrStopped)
	errNothingRuns = fmt.Errorf("its container has exited or is being killed: %w", errdefs.ErrFailedPrecondition)
)

// stop is the state of a pod's suspend to the snapshot that its plan names. Pod.mu guards it.
type stop struct {
	// signalled is set from the first stop signal until there is nothing left to suspend.
	signalled bool
	// failure is why the latest attempt since that signal has failed.
	failure error
	// cancel is set during each attempt, whether a signal or a client has asked for it.
	cancel context.CancelCauseFunc
	// usedUp removes the state that the pod has resumed. It needs no lock.
	usedUp sync.Once
}

// divert acts on a signal for a container whose pod is suspended when it is stopped. It returns
// at once, and reports whether it has acted. If not, the caller must deliver the signal.
//
// An image chooses its own stop signal, so every signal but SIGKILL counts as one.
func (p *Pod) divert(first *Process, signal syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	planned := p.Zone().Plan()
	if signal == syscall.SIGKILL && p.suspended != nil && first.dead && first.state.Status != Stopped {
		first.killed = true
		first.stopWaiting() // See awaitSafety.
		return true
	}
	if planned.SuspendTo == "" || signal == 0 || !first.started() {
		return false
	}
	if signal == syscall.SIGKILL {
		first.killed = true
		if p.stop.cancel != nil {
			p.stop.cancel(errKilled)
		} else if !p.stop.signalled {
			return false
		}
		// The guest may be frozen or busy, and only the end of the zone interrupts it.
		p.Zone().Kill(errKilled)
		return true
	}
	if planned.OnStop && planned.Kubelet() && !p.stop.signalled {
		go first.explainSignal(signal)
	} else {
		p.beginStop(first)
	}
	return true
}

// beginStop begins the suspend for a container's stop signal, unless it has begun. The caller holds mu.
func (p *Pod) beginStop(first *Process) {
	if !p.stop.signalled && !first.killed {
		p.stop.signalled = true
		go p.suspendAtStop()
	}
}

// started reports whether the process has started and has not exited. The caller holds pod.mu.
func (p *Process) started() bool {
	return !p.dead && (p.state.Status == Running || p.state.Status == Paused)
}

// suspendAtStop tries to suspend the pod until its zone has ended or no container runs.
func (p *Pod) suspendAtStop() {
	for pause := firstRetry; p.goOnStopping(); pause = min(2*pause, lastRetry) {
		err := p.options.Suspend(p.ctx, p.Zone().Plan().SuspendTo)
		if err == nil || p.Zone().Err() != nil {
			return
		}
		log.G(p.ctx).WithError(err).Warnf("suspend the pod, which was told to stop; the next attempt is in %v", pause)
		p.update(func() { p.stop.failure = err })
		select {
		case <-time.After(pause):
		case <-p.Zone().Done():
			return
		}
	}
}

// goOnStopping reports whether a container is left to suspend. If so, it notes the ending
// that is true should the shim or the node go down during the next attempt.
func (p *Pod) goOnStopping() bool {
	return p.note(func() (record.Ending, bool) {
		if !slices.ContainsFunc(p.firsts(), (*Process).started) {
			p.stop.signalled = false
			p.stop.failure = nil
		}
		return record.Ending{Cause: p.stop.unsaved("its shim or its node went down first")}, p.stop.signalled
	})
}

// unsaved is the cause for a pod that has ended between its stop signal and its suspend.
// otherwise is the reason if no attempt has failed.
func (s *stop) unsaved(otherwise string) string {
	if s.failure != nil {
		otherwise = clause(s.failure)
	}
	return "it could not be suspended when it was stopped: " + otherwise
}

// firsts lists the first process of each container. The caller holds mu.
func (p *Pod) firsts() (processes []*Process) {
	for _, c := range p.latest {
		processes = append(processes, c.First)
	}
	return processes
}

// cancellableByKill lets SIGKILL cancel a suspend until end is called. It fails if
// SIGKILL has come first, because the container would die as soon as it was resumed.
// The caller holds snapshotting.
func (p *Pod) cancellableByKill(ctx context.Context) (_ context.Context, end func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.ContainsFunc(p.firsts(), func(first *Process) bool { return first.killed && !first.dead }) {
		return nil, nil, errors.Join(errNothingRuns, p.Zone().Err())
	}
	ctx, cancel := context.WithCancelCause(ctx)
	p.stop.cancel = cancel
	return ctx, func() {
		p.update(func() { p.stop.cancel = nil })
		cancel(nil)
	}, nil
}

// killPatience is how long SIGKILL waits for a snapshot, if the pod has nothing else to lose.
const killPatience = 30 * time.Second

// endZoneIfLast ends the zone unless another container runs. A hostile guest can draw a snapshot
// out, and must not keep its pod from being removed by that.
func (p *Process) endZoneIfLast() {
	pod := p.pod()
	pod.mu.Lock()
	defer pod.mu.Unlock()
	if !slices.ContainsFunc(pod.firsts(), func(other *Process) bool { return other != p && other.started() }) {
		pod.Zone().Kill(fmt.Errorf("%w: SIGKILL has cancelled its snapshot", zone.ErrStopped))
	}
}
