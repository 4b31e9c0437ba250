package local

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/log"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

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
		pod := event.GetPodSandboxStatus()
		name := pod.GetLabels()[api.SandboxLabel]
		if name != "" && event.GetContainerEventType() == cri.ContainerEventType_CONTAINER_STOPPED_EVENT {
			b.queue.AddSandbox(pod.GetMetadata().GetNamespace(), name)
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
		if err != nil && ctx.Err() == nil {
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
