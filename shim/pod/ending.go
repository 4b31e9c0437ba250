package pod

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/shim/zone"
)

const (
	// killedStatus is the exit status of a process that SIGKILL has ended.
	killedStatus = 128 + uint32(syscall.SIGKILL)
	// oomWindow is how long after an OOM kill the death of a container is put down to it.
	oomWindow = 10 * time.Second
)

// noteStart tells the node that a container is about to run, so that it can tell later
// if a crash of its own has ended the pod. The state that the pod has resumed is void from then on.
func (p *Process) noteStart() {
	if p.finishedExit == nil {
		p.pod().useUpState()
	}
	if p.pod().Zone().Plan().SuspendTo != "" {
		p.pod().note(func() (record.Ending, bool) { return record.Ending{}, !p.dead })
	}
}

// noteEnding tells the node why a container has exited, if its pod is one that is
// suspended when it is stopped. CRI cannot tell: it has one status for all ends of a zone, and
// it reports OOMKilled for good once any process of the container has run out of memory.
func (p *Process) noteEnding(status uint32) {
	if p.pod().Zone().Plan().SuspendTo != "" {
		p.pod().note(func() (record.Ending, bool) { return p.ending(status), true })
	}
}

// note runs describe with mu held, and notes the ending that it returns unless it returns
// false. Notes reach the node in the order of those calls.
func (p *Pod) note(describe func() (record.Ending, bool)) bool {
	p.noting.Lock()
	defer p.noting.Unlock()
	p.mu.Lock()
	ending, ok := describe()
	p.mu.Unlock()
	if ok {
		p.options.NoteEnding(ending)
	}
	return ok
}

// ending explains the exit of a container. The caller holds pod.mu.
func (p *Process) ending(status uint32) record.Ending {
	pod := p.pod()
	switch {
	case pod.suspended != nil:
		return record.Ending{Snapshot: pod.suspended.Name}
	case !pod.stop.signalled:
		return record.Ending{Cause: p.cause(status)}
	case p.killed:
		return record.Ending{Cause: pod.stop.unsaved("its grace period ended first")}
	}
	return record.Ending{Cause: pod.stop.unsaved(p.cause(status))}
}

// cause says why a container has exited without a suspend. The caller holds pod.mu.
func (p *Process) cause(status uint32) string {
	zoneErr := p.place().zone.Err()
	lost := status == LostStatus && zoneErr != nil
	switch {
	case lost && !errors.Is(zoneErr, zone.ErrStopped):
		return clause(zoneErr)
	case lost || p.killed:
		return "its pod was killed without a suspend"
	case p.container.diedOfOOM(status):
		return "it ran out of memory, and the kernel killed its first process"
	}
	return fmt.Sprintf("its first process exited with the status %d", status)
}

// diedOfOOM reports whether an OOM kill explains the container's exit. The caller holds pod.mu.
func (c *Container) diedOfOOM(status uint32) bool {
	return status == killedStatus && !c.First.killed && time.Since(c.lastOOM) < oomWindow
}

// errorClasses are the texts that errdefs puts at the end of an error. They tell a user nothing.
var errorClasses = strings.NewReplacer(": failed precondition", "", ": resource exhausted", "")

// clause turns an error into a clause about the pod.
func clause(err error) string {
	text := errorClasses.Replace(err.Error())
	if rest, ok := strings.CutPrefix(text, "the zone"); ok {
		return "its zone" + rest
	}
	return text
}
