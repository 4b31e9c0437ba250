package snapshotter

import (
	"context"
	"path"

	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// Usage implements snapshots.Snapshotter. For a container's root filesystem, it is what the
// container's shim has last measured on the pod's disk.
func (s *Snapshotter) Usage(ctx context.Context, key string) (snapshots.Usage, error) {
	return transact(ctx, s, false, func(ctx context.Context) (snapshots.Usage, error) {
		id, info, usage, err := storage.GetInfo(ctx, key)
		if err == nil && info.Kind == snapshots.KindActive {
			usage = rootfs.Usage(s.dir(id))
		}
		return usage, err
	})
}

// ContainerUsage returns the Usage of each active containerd snapshot. It is keyed by the name
// that containerd's client has given the snapshot, which under CRI is the container's id.
func (s *Snapshotter) ContainerUsage(ctx context.Context) (map[string]snapshots.Usage, error) {
	all := map[string]snapshots.Usage{}
	err := s.meta.WithTransaction(ctx, false, func(ctx context.Context) error {
		return storage.WalkInfo(ctx, func(ctx context.Context, info snapshots.Info) error {
			if info.Kind != snapshots.KindActive {
				return nil
			}
			id, _, _, err := storage.GetInfo(ctx, info.Name)
			// containerd puts a namespace and a number before the name.
			all[path.Base(info.Name)] = rootfs.Usage(s.dir(id))
			return err
		})
	})
	if errdefs.IsNotFound(err) {
		return all, nil // There has never been a containerd snapshot.
	}
	return all, err
}
