package pod

// This file has what a pod with plan.OnStop does beyond being suspended at its stop.

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/host/consult"
)

// signalPatience is how much of the grace period may pass before the controller has explained a signal.
const signalPatience = 10 * time.Second

// useUpState removes the state that the pod has resumed, before the first of its processes runs.
// Those may change a volume, which the state's memory must then never meet. If the state cannot be
// removed, the zone ends without having run.
func (p *Pod) useUpState() {
	p.stop.usedUp.Do(func() {
		z := p.Zone()
		if z.Plan().State == "" {
			return
		}
		err := z.Snapshots().Remove(z.Plan().Pod.Namespace, z.Plan().State)
		if err != nil && !errdefs.IsNotFound(err) {
			z.Kill(fmt.Errorf("remove the state that the pod goes on from: %w", err))
		}
	})
}

// explainSignal begins the suspend if a stop signal ends the pod, and delivers the signal if the
// kubelet only restarts the container. CRI has the same call for both. Without an answer the pod is
// suspended, since that loses nothing: the kubelet then starts it again, and it resumes.
func (p *Process) explainSignal(signal syscall.Signal) {
	pod := p.pod()
	ctx, cancel := context.WithTimeout(pod.ctx, signalPatience)
	answer, err := pod.Zone().Ask(ctx, consult.Signal, p.container.record.Name)
	cancel()
	if err != nil {
		log.G(pod.ctx).WithError(err).Warn("the signal is taken for the stop of the whole pod")
	}
	if answer.Verdict != consult.No {
		pod.update(func() { pod.beginStop(p) })
		return
	}
	defer pod.Admit()()
	if err := p.deliver(pod.ctx, uint32(signal), false); err != nil && !errdefs.IsNotFound(err) {
		log.G(pod.ctx).WithError(err).Warnf("signal container %s", p.container.ID)
	}
}

// awaitSafety holds a container's exit back while the controller copies the snapshot of the pod's stop
// off the node. An autoscaler may remove a node as soon as its pods have exited. SIGKILL ends the wait.
func (p *Process) awaitSafety() {
	pod := p.pod()
	ctx, cancel := context.WithCancel(pod.ctx)
	defer cancel()
	var held bool
	pod.update(func() {
		planned := pod.Zone().Plan()
		held = pod.suspended != nil && pod.suspended.Name == planned.SuspendTo && planned.Kubelet() && !p.killed
		p.stopWaiting = cancel
	})
	if held {
		_, _ = pod.Zone().Ask(ctx, consult.Saved, "") // Without a controller there is nothing to wait for.
	}
}
