package crisocket

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/log"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/node/criclient"
)

// longestCreate bounds a CreateContainer that its caller has given up.
const longestCreate = 2 * time.Hour

// pullImage has a zone's image converted during its pull, which has no time limit. containerd does that
// if the request names the pod's handler, but a kubelet names it only behind an alpha feature gate.
func (k *kubelet) pullImage(ctx context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	uid := r.GetSandboxConfig().GetMetadata().GetUid()
	if uid != "" && r.GetImage() != nil && r.GetImage().GetRuntimeHandler() == "" {
		// The kubelet starts a pod before it pulls the pod's images.
		pods, err := k.runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
		if err != nil {
			return nil, err
		}
		for _, pod := range pods.GetItems() {
			if pod.GetMetadata().GetUid() == uid && pod.GetRuntimeHandler() == criclient.Handler {
				r.Image.RuntimeHandler = criclient.Handler
			}
		}
	}
	return k.images.PullImage(ctx, r)
}

// createContainer goes on when its caller gives up. containerd converts an image here if the node had
// it already, and would throw that work away at each timeout. The caller's next attempt waits
// for this one, and then finds the image converted.
func (k *kubelet) createContainer(
	ctx context.Context, r *cri.CreateContainerRequest,
) (*cri.CreateContainerResponse, error) {
	endTurn, err := k.creating.take(ctx, r.GetPodSandboxId()+"/"+r.GetConfig().GetMetadata().GetName())
	if err != nil {
		return nil, status.FromContextError(err).Err()
	}
	type result struct {
		response *cri.CreateContainerResponse
		err      error
	}
	results := make(chan result)
	go func() {
		defer endTurn()
		lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestCreate)
		defer cancel()
		response, err := k.runtime.CreateContainer(lasting, r)
		select {
		case results <- result{response, err}:
		case <-ctx.Done():
			if err == nil {
				k.discard(lasting, response.GetContainerId())
			}
		}
	}()
	select {
	case done := <-results:
		return done.response, done.err
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// discard removes a container whose id nobody has been told, so that the next attempt can have its name.
func (k *kubelet) discard(ctx context.Context, id string) {
	if _, err := k.runtime.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: id}); err != nil {
		log.G(ctx).WithError(err).Warnf("remove the container %s, whose creation had timed out", id)
	}
}

// turns lets one caller at a time have each key. The zero value is ready for use.
type turns struct {
	// taken has a channel for each key, which is closed at the end of the turn.
	taken sync.Map
}

func (t *turns) take(ctx context.Context, key string) (end func(), _ error) {
	ended := make(chan struct{})
	for {
		other, taken := t.taken.LoadOrStore(key, ended)
		if !taken {
			return func() {
				t.taken.Delete(key)
				close(ended)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
