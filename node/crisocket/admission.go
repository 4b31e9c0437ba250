package crisocket

import (
	"sync/atomic"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// admission tells whether a kubelet that has started has admitted the pods that were already running.
// It does that when it first reaches the API server, and under DiskPressure it would kill them all.
//
// CRI has no call for that moment. But from then on, and never before, a kubelet cleans up every two
// seconds. That is the only time at which it lists the ready pods alone without being asked to.
type admission struct {
	kubeletStart func() time.Time
	// doneFor is the start of the latest kubelet that was seen to clean up.
	doneFor atomic.Pointer[time.Time]
}

// observe is told of each list of pods that the kubelet asks for.
func (a *admission) observe(filter *cri.PodSandboxFilter) {
	if state := filter.GetState(); state != nil && state.GetState() == cri.PodSandboxState_SANDBOX_READY {
		a.doneFor.Store(new(a.kubeletStart()))
	}
}

func (a *admission) done() bool {
	start := a.doneFor.Load()
	return start != nil && start.Equal(a.kubeletStart())
}
