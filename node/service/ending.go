package service

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/host/record"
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
	cause, err := s.cause(ctx, q)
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
	running, err := containerd.Running(ctx, shim.Pod.ID)
	if err != nil {
		return false, problem.Unavailable.Errorf("%w", err)
	}
	return running, nil
}

// cause says why a pod has ended without its snapshot.
func (s *Service) cause(ctx context.Context, q nodeapi.EndingQuery) (string, error) {
	// The record is looked at first, because it is removed only after the ending has been noted.
	shim, err := s.shim(q.Pod)
	if problem.NotFound.Ignore(err) != nil {
		return "", err
	}
	recorded := err == nil
	abandoned := recorded && shim.Gone(ctx)
	ending, noted := record.FindEnding(s.Config, record.PodRef{Namespace: q.Pod.Namespace, Name: q.Pod.Name})
	switch {
	case ending.Cause != "":
		return ending.Cause, nil
	case ending.Snapshot != "" && ending.Snapshot == q.Snapshot:
		return fmt.Sprintf("it was suspended to the snapshot %q, which has been removed", ending.Snapshot), nil
	case ending.Snapshot != "":
		return fmt.Sprintf("its pod was suspended on its node to the snapshot %q", ending.Snapshot), nil
	case abandoned:
		return record.ShimKilled, nil
	case !recorded && (noted || bootedSince(q.Started)):
		// A power cut may also have taken the note of the pod's start, if that was recent.
		return "its node restarted without an orderly shutdown", nil
	}
	return "", nil
}

// bootedSince reports whether this machine has booted after an instant that is not zero.
func bootedSince(instant time.Time) bool {
	var system unix.Sysinfo_t
	err := unix.Sysinfo(&system)
	return err == nil && !instant.IsZero() && time.Since(instant) > time.Duration(system.Uptime)*time.Second
}
