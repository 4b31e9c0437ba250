package service

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
)

// Ending implements nodeapi.Node.
func (s *Service) Ending(ctx context.Context, q nodeapi.EndingQuery) (nodeapi.Ending, error) {
	// A suspend stores its snapshot before the containers exit. So the snapshot is looked
	// for second, when it can no longer be on its way.
	running, runningErr := s.running(ctx, q.Pod)
	if q.Snapshot != "" {
		saved, err := s.describe(q.Pod.Namespace, q.Snapshot)
		if err == nil {
			return nodeapi.Ending{Saved: &saved}, nil
		}
		if !problem.NotFound.Is(err) {
			return nodeapi.Ending{}, err
		}
	}
	if runningErr != nil {
		return nodeapi.Ending{}, runningErr
	}
	if running {
		return nodeapi.Ending{}, problem.Unavailable.Errorf("pod %v still runs, or is being suspended", q.Pod)
	}
	cause, err := s.cause(q)
	return nodeapi.Ending{Cause: cause}, err
}

// running reports whether a pod has a zone, and a container that has not exited.
func (s *Service) running(ctx context.Context, pod nodeapi.Name) (bool, error) {
	shim, err := s.shim(pod)
	if err != nil {
		return false, problem.NotFound.Ignore(err)
	}
	containerd, err := criclient.Connect(s.Machine, s.Config.ContainerdAddress)
	if err != nil {
		return false, err
	}
	defer containerd.Close()
	resp, err := containerd.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{
		PodSandboxId: shim.Pod.ID,
		State:        &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return false, problem.Unavailable.Errorf("containerd: %w", err)
	}
	return len(resp.GetContainers()) > 0, nil
}

// cause says why a pod has ended without its snapshot.
func (s *Service) cause(q nodeapi.EndingQuery) (string, error) {
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return "", err
	}
	if !q.Started.IsZero() && time.Since(q.Started) > time.Duration(system.Uptime)*time.Second {
		return "its node restarted without an orderly shutdown", nil
	}
	return "", nil
}
