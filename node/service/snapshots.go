package service

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/criclient"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/snapshotter/registry"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

const pullTimeout = time.Hour

// info reduces a list of CPU features to a short digest, by which nodes can be compared.
func info(cpuFeatures []string) nodeapi.Info {
	return nodeapi.Info{CPU: fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(cpuFeatures, " "))))}
}

func (s *Service) describe(namespace, name string) (nodeapi.Saved, error) {
	saved, err := s.Snapshots.Open(namespace, name)
	if err != nil {
		return nodeapi.Saved{}, err
	}
	defer saved.Close()
	size := saved.Zone.Remainder
	for _, disk := range []uint32{snapshot.DataDisk, snapshot.SwapDisk} {
		shared, private, err := s.Machine.Disks.Sharing(saved.File(snapshot.DiskFile(disk)))
		if err != nil {
			return nodeapi.Saved{}, err
		}
		size += shared + private
	}
	return nodeapi.Saved{Info: info(saved.Zone.CPUFeatures), Taken: saved.Created, Bytes: int64(size)}, nil
}

// Save implements nodeapi.Node.
func (s *Service) Save(ctx context.Context, r nodeapi.Save) (nodeapi.Saved, error) {
	if saved, err := s.describe(r.Pod.Namespace, r.Snapshot); !problem.NotFound.Is(err) {
		return saved, err
	}
	takeErr := s.take(ctx, r)
	// Look for the snapshot after a failure too. An earlier call, whose client has
	// disconnected, may have finished it in the meantime.
	saved, err := s.describe(r.Pod.Namespace, r.Snapshot)
	if err != nil && takeErr != nil {
		return saved, takeErr
	}
	return saved, err
}

// take asks the pod's shim for a snapshot or a suspend.
func (s *Service) take(ctx context.Context, r nodeapi.Save) error {
	shim, err := s.shim(r.Pod)
	if err != nil {
		return err
	}
	if r.Suspend {
		_, err = shim.Suspend(ctx, r.Snapshot)
	} else {
		_, err = shim.Snapshot(ctx, r.Snapshot)
	}
	return err
}

// Image implements nodeapi.Node.
func (s *Service) Image(ctx context.Context, q nodeapi.ImageQuery) (string, error) {
	saved, err := s.Snapshots.Open(q.Snapshot.Namespace, q.Snapshot.Name)
	if err != nil {
		return "", err
	}
	defer saved.Close()
	running := saved.Running()
	if len(running) != 1 {
		return "", problem.WrongState.Errorf("snapshot %v has %d running containers, not 1", q.Snapshot, len(running))
	}
	containerd, err := criclient.Connect(s.Machine, s.Config.ContainerdAddress)
	if err != nil {
		return "", err
	}
	defer containerd.Close()
	image, err := containerd.ImageFor(ctx, running[0], q.Preferred)
	if err != nil {
		return "", problem.Unavailable.Errorf("containerd: %w", err)
	}
	return image, nil
}

// SetAliases implements nodeapi.Node.
func (s *Service) SetAliases(_ context.Context, a nodeapi.Aliases) error {
	return s.Snapshots.SetAliases(a.Snapshot.Namespace, a.Snapshot.Name, a.Names)
}

// Remove implements nodeapi.Node.
func (s *Service) Remove(_ context.Context, name nodeapi.Name) error {
	if err := problem.NotFound.Ignore(s.Snapshots.Remove(name.Namespace, name.Name)); err != nil {
		return err
	}
	return transfer.Abandon(s.Snapshots, name.Namespace, name.Name)
}

// Transfer implements nodeapi.Node.
func (s *Service) Transfer(ctx context.Context, r nodeapi.Transfer) error {
	remote, err := registry.OpenAs(r.Reference, r.Login)
	if err != nil {
		return err
	}
	if r.Pull {
		// The children of a fork share one pull, so no single caller may cancel it.
		_, err, _ = s.pulls.Do(r.Snapshot.String(), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pullTimeout)
			defer cancel()
			return nil, s.pull(ctx, remote, r.Snapshot)
		})
		return err
	}
	saved, err := s.Snapshots.Open(r.Snapshot.Namespace, r.Snapshot.Name)
	if err != nil {
		return err
	}
	defer saved.Close()
	_, _, err = remote.Push(ctx, s.Snapshots, saved, ignoreProgress)
	return err
}

func ignoreProgress(_, _ quantity.Bytes) {}

func (s *Service) pull(ctx context.Context, remote *registry.Remote, name nodeapi.Name) error {
	if _, err := s.describe(name.Namespace, name.Name); err == nil {
		return nil
	}
	artifact, err := remote.Artifact(ctx)
	if err != nil {
		return err
	}
	return artifact.Unpack(ctx, s.Snapshots, name.Namespace, name.Name, ignoreProgress)
}
