package service

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/snapshotter/registry"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const pullTimeout = time.Hour

func info(cpuFeatures []string) nodeapi.Info {
	return nodeapi.Info{CPU: fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(cpuFeatures, " "))))}
}

func (a *Service) describe(namespace, name string) (nodeapi.Saved, error) {
	s, err := a.Snapshots.Open(namespace, name)
	if err != nil {
		return nodeapi.Saved{}, err
	}
	defer s.Close()
	size := s.Zone.Remainder
	for _, disk := range []uint32{snapshot.DataDisk, snapshot.SwapDisk} {
		shared, private, err := a.Machine.Disks.Sharing(s.File(snapshot.DiskFile(disk)))
		if size += shared + private; err != nil {
			return nodeapi.Saved{}, err
		}
	}
	return nodeapi.Saved{Info: info(s.Zone.CPUFeatures), Taken: s.Created, Bytes: int64(size)}, nil
}

// Save implements nodeapi.Node.
func (a *Service) Save(ctx context.Context, r nodeapi.Save) (nodeapi.Saved, error) {
	if saved, err := a.describe(r.Pod.Namespace, r.Snapshot); !problem.NotFound.Is(err) {
		return saved, err
	}
	shim, failure := a.shim(r.Pod)
	if failure == nil && r.Suspend {
		_, failure = shim.Suspend(ctx, r.Snapshot)
	} else if failure == nil {
		_, failure = shim.Snapshot(ctx, r.Snapshot)
	}
	// Also after a failure: an earlier call, whose client has gone, may have been finishing.
	saved, err := a.describe(r.Pod.Namespace, r.Snapshot)
	if err != nil && failure != nil {
		return saved, failure
	}
	return saved, err
}

// Remove implements nodeapi.Node.
func (a *Service) Remove(_ context.Context, name nodeapi.Name) error {
	return problem.NotFound.Ignore(a.Snapshots.Remove(name.Namespace, name.Name))
}

// Transfer implements nodeapi.Node.
func (a *Service) Transfer(ctx context.Context, r nodeapi.Transfer) error {
	remote, err := registry.Open(r.Reference, false)
	if err != nil {
		return err
	}
	if r.Pull {
		// The children of a fork share one pull, which none of them may cancel.
		_, err, _ = a.pulls.Do(r.Snapshot.String(), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pullTimeout)
			defer cancel()
			return nil, a.pull(ctx, remote, r.Snapshot)
		})
		return err
	}
	s, err := a.Snapshots.Open(r.Snapshot.Namespace, r.Snapshot.Name)
	if err != nil {
		return err
	}
	defer s.Close()
	_, _, err = remote.Push(ctx, s, quiet)
	return err
}

func quiet(_, _ quantity.Bytes) {}

func (a *Service) pull(ctx context.Context, remote *registry.Remote, name nodeapi.Name) error {
	if _, err := a.describe(name.Namespace, name.Name); err == nil {
		return nil
	}
	artifact, err := remote.Artifact(ctx)
	if err != nil {
		return err
	}
	return artifact.Unpack(ctx, a.Snapshots, name.Namespace, name.Name, quiet)
}
