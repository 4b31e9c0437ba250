package transfer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// partialDir has a directory for each snapshot whose pull has not finished, which the pull locks. The files
// are one level further down, in a directory that is named after the artifact and this layout's version.
const partialDir, partialVersion = "partial", "1"

func partialPath(catalog snapshot.Catalog, namespace, name string) string {
	return catalog.Path(partialDir, fileName(namespace, name))
}

// fillResumably is fill, but keeps the files in another place until they are complete.
func (a *Artifact) fillResumably(ctx context.Context, catalog snapshot.Catalog, dir string, progress Progress) error {
	path := partialPath(catalog, a.Manifest.Namespace, a.Manifest.Name)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	lock, err := lockPartial(path)
	if err != nil {
		return err
	}
	if lock == nil {
		return a.fill(ctx, catalog, dir, progress)
	}
	defer lock.Close()
	own, err := keepOnly(path, fileName(partialVersion, a.source.Manifest.Digest.String()))
	if err == nil {
		err = a.fill(ctx, catalog, own, progress)
	}
	if err == nil {
		err = a.moveFiles(own, dir)
	} else if worthResuming(err) {
		return err
	}
	return errors.Join(err, os.RemoveAll(path))
}

// lockPartial returns nil if another process has the directory, or has just removed it.
func lockPartial(path string) (*os.File, error) {
	lock, err := flock.Try(path)
	if errors.Is(err, flock.ErrHeld) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	locked, _ := lock.Stat()
	if now, _ := os.Stat(path); !os.SameFile(locked, now) {
		return nil, lock.Close()
	}
	return lock, nil
}

// keepOnly leaves a directory with just one subdirectory, and returns the path of that.
func keepOnly(dir, name string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if entry.Name() == name {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return "", err
		}
	}
	path := filepath.Join(dir, name)
	return path, os.MkdirAll(path, 0o700)
}

// worthResuming is false if the artifact is bad, or if the store needs the space.
func worthResuming(err error) bool {
	full := errdefs.IsResourceExhausted(err) || errors.Is(err, unix.ENOSPC)
	return !full && !errdefs.IsDataLoss(err) && !errdefs.IsInvalidArgument(err)
}

func (a *Artifact) moveFiles(from, to string) error {
	for name := range a.Manifest.Files() {
		if err := os.Rename(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

// Abandon removes what a failed pull of a snapshot has left.
func Abandon(catalog snapshot.Catalog, namespace, name string) error {
	return removePartial(partialPath(catalog, namespace, name))
}

// removePartial spares a pull that is at work.
func removePartial(path string) error {
	lock, err := lockPartial(path)
	if lock == nil {
		return err
	}
	defer lock.Close()
	return os.RemoveAll(path)
}
