package local

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/containerd/log"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
)

// CatchUp waits until the engine, which Run must be running, has noticed the pods that ended while
// it was away. Before that, as after a reboot, their sandboxes would be reported as running.
func (b *Backend) CatchUp(ctx context.Context) {
	err := poll.Until(ctx, 15*time.Second, "the engine to notice the pods that have ended", func() (bool, error) {
		var list api.SandboxList
		err := b.List(ctx, "", &list)
		return !slices.ContainsFunc(list.Items, func(s api.Sandbox) bool {
			if state, _ := s.State(); state != api.StateRunning || api.EndOf(&s) != "" {
				return false
			}
			pod, _ := b.pods.Get(ctx, &s) // containerd may still be starting.
			return pod.State != engine.Started
		}), err
	})
	if err != nil && ctx.Err() == nil {
		log.G(ctx).WithError(err).Warn("serve with states that may be out of date")
	}
}

// watchExits has the engine look at a sandbox as soon as its container stops. While containerd
// is away, an exit is noticed only by the engine's periodic pass over all sandboxes.
func (b *Backend) watchExits(ctx context.Context) {
	for pause := time.Second; ; pause = min(2*pause, 30*time.Second) {
		began := time.Now()
		err := b.followEvents(ctx)
		log.G(ctx).WithError(err).Debug("follow the events of containers")
		if time.Since(began) > time.Minute {
			pause = time.Second
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (b *Backend) followEvents(ctx context.Context) error {
	events, err := b.pods.cri.GetContainerEvents(ctx, &cri.GetEventsRequest{})
	if err != nil {
		return err
	}
	for {
		event, err := events.Recv()
		if err != nil {
			return err
		}
		if event.GetContainerEventType() != cri.ContainerEventType_CONTAINER_STOPPED_EVENT {
			continue
		}
		pod := event.GetPodSandboxStatus()
		name := cmp.Or(pod.GetLabels()[api.SandboxLabel], b.pods.reserved.holderOf(pod.GetId()).sandbox)
		if name != "" {
			b.queue.Add(&api.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: pod.GetMetadata().GetNamespace(), Name: name}})
		}
	}
}

// sweep periodically removes orphaned pods. A pod is orphaned when containerd finishes
// creating it after its sandbox has been deleted or has moved on to another pod.
func (b *Backend) sweep(ctx context.Context) {
	tick := time.Tick(time.Minute)
	for {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		pods, err := b.pods.list(ctx, map[string]string{ownLabel: "true"})
		for _, pod := range pods {
			if b.orphaned(ctx, pod) {
				err = errors.Join(err, b.pods.remove(ctx, pod))
			}
		}
		if err := errors.Join(err, b.sweepClaimed(ctx)); err != nil && ctx.Err() == nil {
			log.G(ctx).WithError(err).Warn("look for pods without a sandbox")
		}
	}
}

// orphaned reports whether this backend created a pod that no sandbox uses any more.
func (b *Backend) orphaned(ctx context.Context, pod *cri.PodSandbox) bool {
	uid := pod.GetMetadata().GetUid()
	// A child of "edera fork" inherits our labels, but it has its own UID and is not ours.
	if pod.GetLabels()[podLabel] != uid {
		return false
	}
	s, err := resource.Get[api.Sandbox](ctx, b, pod.GetMetadata().GetNamespace(), pod.GetLabels()[api.SandboxLabel])
	if err != nil {
		return problem.NotFound.Is(err)
	}
	return podUID(s) != uid
}

// sweepClaimed removes the standby pods whose sandboxes have gone, or have moved on to other pods.
func (b *Backend) sweepClaimed(ctx context.Context) error {
	pods, err := b.pods.list(ctx, map[string]string{standbyLabel: "true"})
	for _, pod := range pods {
		r, readErr := record.Read(b.pods.config, criRef(pod.GetId()))
		if readErr != nil || r.StandbyName == "" {
			continue
		}
		s, getErr := resource.Get[api.Sandbox](ctx, b, r.Namespace, holderIn(r).sandbox)
		if problem.NotFound.Is(getErr) || getErr == nil && holderFor(s) != holderIn(r) {
			err = errors.Join(err, b.pods.remove(ctx, pod))
		}
	}
	return err
}
