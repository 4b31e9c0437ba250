package shim

import (
	"time"

	"github.com/containerd/log"
)

// startPatience is how long a shim waits for containerd to start the pod that it has created.
const startPatience = 2 * time.Minute

// exitIfAbandoned ends a shim whose pod has been created and never started. containerd 2.3 pulls its pause
// image between the two steps, and forgets the shim if that fails. After a pull that was only slow, the
// kubelet's next attempt finds the image.
func (s *Service) exitIfAbandoned() {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.criPod.Load() != nil && s.pod.Load() == nil {
		log.G(s.ctx).Warnf("exiting, because containerd has not started the pod within %v", startPatience)
		s.options.Shutdown()
	}
}
