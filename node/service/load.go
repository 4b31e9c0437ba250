package service

import (
	"cmp"
	"context"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/proto/snapshot/v1"
)

// Load implements nodeapi.Node.
func (s *Service) Load(ctx context.Context, r nodeapi.Load) error {
	shim, err := s.shim(r.Pod)
	if err != nil {
		return err
	}
	_, err = shim.Load(ctx, r.Snapshot, r.Token)
	return err
}

// Claim implements nodeapi.Node.
func (s *Service) Claim(ctx context.Context, r nodeapi.Claim) error {
	shim, err := s.findShim(r.Standby, func(r record.Record) string { return cmp.Or(r.StandbyName, r.Name) })
	if err != nil {
		return err
	}
	if r.Image != "" && shim.Pod.Standby {
		if err := s.checkImage(ctx, shim.Pod.ID, r.Image); err != nil {
			return err
		}
	}
	_, err = shim.Claim(ctx, &api.ClaimRequest{
		Name: r.Name, Hostname: r.Hostname, Labels: r.Labels, Grants: r.Grants,
		SuspendTo: r.SuspendTo, Snapshot: r.Snapshot, Resume: r.Resume,
	})
	return err
}

// checkImage fails unless a pod runs the image that a name refers to now.
func (s *Service) checkImage(ctx context.Context, pod, image string) error {
	containerd, err := criclient.Connect(s.Machine, s.Config.ContainerdAddress)
	if err != nil {
		return err
	}
	defer containerd.Close()
	runs, err := containerd.Runs(ctx, pod, image)
	if err != nil {
		return problem.Unavailable.Errorf("containerd: %w", err)
	}
	if !runs {
		return problem.WrongState.Errorf("standby pod %.13s does not run the image that is now %.300q", pod, image)
	}
	return nil
}
