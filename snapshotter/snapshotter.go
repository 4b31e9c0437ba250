// Package snapshotter is the "edera" snapshotter and differ of containerd. A
// committed containerd snapshot is one layer, kept as an EROFS file. An active one
// is only metadata, because a container's writes go to the disk of its pod.
package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// Snapshotter implements snapshots.Snapshotter and snapshots.Cleaner.
type Snapshotter struct {
	// Ballasts are shed if a removal finds no room for its change of the metadata.
	Ballasts []block.Ballast

	root string
	meta *storage.MetaStore
}

// New returns a Snapshotter that keeps its layers under root.
func New(root string) (*Snapshotter, error) {
	s := &Snapshotter{root: root}
	if err := os.MkdirAll(s.dir(""), 0o700); err != nil {
		return nil, err
	}
	var err error
	s.meta, err = storage.NewMetaStore(filepath.Join(root, "metadata.db"))
	return s, err
}

func (s *Snapshotter) dir(id string) string { return filepath.Join(s.root, "snapshots", id) }

// transact calls fn in a transaction, and returns its result.
func transact[T any](
	ctx context.Context, s *Snapshotter, writable bool, fn func(context.Context) (T, error),
) (result T, err error) {
	err = s.meta.WithTransaction(ctx, writable, func(ctx context.Context) error {
		result, err = fn(ctx)
		return err
	})
	return result, err
}

// Stat implements snapshots.Snapshotter.
func (s *Snapshotter) Stat(ctx context.Context, key string) (snapshots.Info, error) {
	return transact(ctx, s, false, func(ctx context.Context) (snapshots.Info, error) {
		_, info, _, err := storage.GetInfo(ctx, key)
		return info, err
	})
}

// Update implements snapshots.Snapshotter.
func (s *Snapshotter) Update(ctx context.Context, info snapshots.Info, fields ...string) (snapshots.Info, error) {
	return transact(ctx, s, true, func(ctx context.Context) (snapshots.Info, error) {
		return storage.UpdateInfo(ctx, info, fields...)
	})
}

// Walk implements snapshots.Snapshotter.
func (s *Snapshotter) Walk(ctx context.Context, fn snapshots.WalkFunc, filters ...string) error {
	return s.meta.WithTransaction(ctx, false, func(ctx context.Context) error {
		return storage.WalkInfo(ctx, fn, filters...)
	})
}

// Mounts implements snapshots.Snapshotter.
func (s *Snapshotter) Mounts(ctx context.Context, key string) ([]mount.Mount, error) {
	return transact(ctx, s, false, func(ctx context.Context) ([]mount.Mount, error) {
		snapshot, err := storage.GetSnapshot(ctx, key)
		if err != nil {
			return nil, err
		}
		return s.mounts(key, snapshot)
	})
}

// Prepare implements snapshots.Snapshotter.
func (s *Snapshotter) Prepare(ctx context.Context, key, parent string, opts ...snapshots.Opt) ([]mount.Mount, error) {
	return s.create(ctx, snapshots.KindActive, key, parent, opts)
}

// View implements snapshots.Snapshotter.
func (s *Snapshotter) View(ctx context.Context, key, parent string, opts ...snapshots.Opt) ([]mount.Mount, error) {
	return s.create(ctx, snapshots.KindView, key, parent, opts)
}

func (s *Snapshotter) create(
	ctx context.Context, kind snapshots.Kind, key, parent string, opts []snapshots.Opt,
) ([]mount.Mount, error) {
	return transact(ctx, s, true, func(ctx context.Context) ([]mount.Mount, error) {
		snapshot, err := storage.CreateSnapshot(ctx, kind, key, parent, opts...)
		if err != nil {
			return nil, err
		}
		// A transaction that never ended may have used this id before.
		dir := s.dir(snapshot.ID)
		if err := os.RemoveAll(dir); err != nil {
			return nil, err
		}
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
		if err := durable.Sync(s.dir("")); err != nil {
			return nil, err
		}
		return s.mounts(key, snapshot)
	})
}

func (s *Snapshotter) mounts(key string, snapshot storage.Snapshot) ([]mount.Mount, error) {
	var layers []string
	for _, id := range snapshot.ParentIDs {
		// A parent that was committed without a layer has an empty directory, and
		// adds nothing. A missing directory means damage, and is an error.
		entries, err := os.ReadDir(s.dir(id))
		if err != nil {
			return nil, err
		}
		if len(entries) > 0 {
			layers = append(layers, rootfs.LayerFile(s.dir(id)))
		}
	}
	if snapshot.Kind == snapshots.KindView {
		return rootfs.View(layers, s.dir(snapshot.ID)), nil
	}
	// CRI makes an active containerd snapshot for an image volume, but mounts it in dom0 and never writes to it.
	if strings.Contains(key, "/image-volumes/") {
		return rootfs.Volume(layers, s.dir(snapshot.ID)), nil
	}
	return rootfs.Active{Dir: s.dir(snapshot.ID), Layers: layers}.Mounts(), nil
}

// Commit implements snapshots.Snapshotter.
func (s *Snapshotter) Commit(ctx context.Context, name, key string, opts ...snapshots.Opt) error {
	return s.meta.WithTransaction(ctx, true, func(ctx context.Context) error {
		id, _, usage, err := storage.GetInfo(ctx, key)
		if err != nil {
			return err
		}
		if rootfs.InZone(s.dir(id)) {
			return fmt.Errorf(
				"committing a container's root filesystem is not supported: its changes are on the disk of its pod: %w",
				errdefs.ErrFailedPrecondition)
		}
		if info, err := os.Stat(rootfs.LayerFile(s.dir(id))); err == nil {
			usage = snapshots.Usage{Inodes: 1, Size: info.Size()}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		_, err = storage.CommitActive(ctx, key, name, usage, opts...)
		return err
	})
}

// Remove implements snapshots.Snapshotter. Running pods have their own
// reflinks of the layers, and do not notice.
func (s *Snapshotter) Remove(ctx context.Context, key string) error {
	var id string
	err := s.urgently(ctx, func(ctx context.Context) (err error) {
		id, _, err = storage.Remove(ctx, key)
		return err
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(s.dir(id))
}

// urgently calls fn in a writable transaction that succeeds even on a full store.
func (s *Snapshotter) urgently(ctx context.Context, fn storage.TransactionCallback) error {
	return block.Urgently(func() error { return s.meta.WithTransaction(ctx, true, fn) }, s.Ballasts...)
}

// Cleanup removes the directories that a crash has left without a containerd snapshot.
func (s *Snapshotter) Cleanup(ctx context.Context) error {
	// A writable transaction waits for any create that has made its directory but has not committed yet.
	return s.urgently(ctx, func(ctx context.Context) error {
		live, err := storage.IDMap(ctx)
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		entries, err := os.ReadDir(s.dir(""))
		for _, entry := range entries {
			if _, ok := live[entry.Name()]; !ok {
				err = errors.Join(err, os.RemoveAll(s.dir(entry.Name())))
			}
		}
		return err
	})
}

// Close implements snapshots.Snapshotter.
func (s *Snapshotter) Close() error { return s.meta.Close() }
