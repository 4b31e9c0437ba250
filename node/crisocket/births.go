package crisocket

import (
	"context"
	"fmt"
	"slices"
	"sync"

	sandboxes "github.com/containerd/containerd/api/services/sandbox/v1"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/node/criclient"
)

// births knows when containerd's pods were created.
//
// After a restart, containerd lists each pod that has no pause container with the zero time. A kubelet
// takes the newest of a Pod's attempts for the current one. If it picks one that has ended, it stops
// the one that runs and starts another.
type births struct {
	stored sandboxes.StoreClient

	mu sync.Mutex
	// known has the times in nanoseconds, by the pod's id. The map is replaced, and never changed.
	known map[string]int64
}

// fill gives each pod that lacks its time of creation the one in containerd's database.
func (b *births) fill(ctx context.Context, pods []*cri.PodSandbox) (err error) {
	b.mu.Lock()
	known := b.known
	b.mu.Unlock()
	// The zero time is out of range for nanoseconds, and arrives as a negative number.
	lacks := func(pod *cri.PodSandbox) bool { return pod.GetCreatedAt() <= 0 }
	if slices.ContainsFunc(pods, func(pod *cri.PodSandbox) bool { return lacks(pod) && known[pod.GetId()] == 0 }) {
		if known, err = b.read(ctx); err != nil {
			return err
		}
	}
	for _, pod := range pods {
		// A pod that is still unknown has just been removed.
		if at, ok := known[pod.GetId()]; ok && lacks(pod) {
			pod.CreatedAt = at
		}
	}
	return nil
}

func (b *births) read(ctx context.Context) (map[string]int64, error) {
	ctx = namespaces.WithNamespace(ctx, criclient.Namespace)
	stored, err := b.stored.List(ctx, &sandboxes.StoreListRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask containerd when its pods were created: %w", err)
	}
	known := map[string]int64{}
	for _, pod := range stored.GetList() {
		known[pod.GetSandboxID()] = pod.GetCreatedAt().AsTime().UnixNano()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.known = known
	return known, nil
}
