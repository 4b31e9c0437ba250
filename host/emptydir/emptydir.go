// Package emptydir shows a kubelet how much an emptyDir in a zone holds.
//
// The kubelet measures an emptyDir by adding up the blocks of the files in its own directory for
// it, which a zone never writes to. So a directory of the store is mounted over that one, with a
// file of the right size. All such files are reflinks of one filler, and take no space.
package emptydir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

const (
	// gaugesDir has a directory for each gauge, which the gauge's owner keeps locked.
	gaugesDir = "emptydirs"
	// In that directory, volumeName is what is mounted, and targetName a link to the mount point.
	volumeName, targetName = "volume", "target"
)

// A Gauge stands in for the contents of one emptyDir. It is not safe for concurrent use.
type Gauge struct {
	store *block.Store
	// lock is the gauge's directory.
	lock *os.File
	file *os.File
}

// Mount puts a gauge that shows nothing over the kubelet's directory for an emptyDir. The kubelet
// cannot remove the pod until the gauge has been closed or collected.
func Mount(store *block.Store, target string) (_ *Gauge, err error) {
	if err := os.MkdirAll(store.Path(gaugesDir), 0o700); err != nil {
		return nil, err
	}
	all, err := flock.Exclusive(store.Path(gaugesDir))
	if err != nil {
		return nil, err
	}
	defer all.Close()
	// The gauge of a shim that has died may still be on this target. Collect reports the failures of others.
	_ = collect(store)
	dir, err := os.MkdirTemp(all.Name(), "")
	if err != nil {
		return nil, err
	}
	g := &Gauge{store: store}
	if g.lock, err = flock.Try(dir); err != nil {
		return nil, err
	}
	if err := g.mount(target); err != nil {
		return nil, errors.Join(fmt.Errorf("show the kubelet the size of %s: %w", target, err), g.Close())
	}
	return g, nil
}

func (g *Gauge) mount(target string) error {
	volume := filepath.Join(g.lock.Name(), volumeName)
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	if err := os.Mkdir(volume, 0o700); err != nil {
		return err
	}
	// The kubelet gives the directory of each subPath the mode of its volume.
	owner := info.Sys().(*syscall.Stat_t)
	if err := os.Chown(volume, int(owner.Uid), int(owner.Gid)); err != nil {
		return err
	}
	if err := os.Chmod(volume, info.Mode()); err != nil {
		return err
	}
	// The name is random, so that no subPath has it.
	if g.file, err = os.CreateTemp(volume, "usage-"); err != nil {
		return err
	}
	if err := os.Symlink(target, filepath.Join(g.lock.Name(), targetName)); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(volume, target, "", unix.MS_BIND, ""))
}

// Show makes the emptyDir appear to hold size bytes.
func (g *Gauge) Show(size quantity.Bytes) error { return g.store.Inflate(g.file, size) }

// Close gives the kubelet its own directory back. After a failure, Collect finishes the work.
func (g *Gauge) Close() error {
	defer g.lock.Close()
	defer g.file.Close()
	return remove(g.lock.Name())
}

// Collect removes the gauges whose shims have died.
func Collect(store *block.Store) error {
	all, err := flock.Exclusive(store.Path(gaugesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer all.Close()
	return collect(store)
}

// collect is Collect for a caller that has locked gaugesDir.
func collect(store *block.Store) error {
	names, failures := block.Names(store.Path(gaugesDir))
	for _, name := range names {
		lock, err := flock.Try(store.Path(gaugesDir, name))
		if errors.Is(err, flock.ErrHeld) || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = remove(lock.Name())
			lock.Close()
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// remove unmounts the gauge in dir if it is mounted, and deletes it.
func remove(dir string) error {
	link := filepath.Join(dir, targetName)
	target, targetErr := os.Stat(link)
	volume, volumeErr := os.Stat(filepath.Join(dir, volumeName))
	if targetErr == nil && volumeErr == nil && os.SameFile(target, volume) {
		// The kubelet may be measuring it just now.
		if err := unix.Unmount(link, unix.MNT_DETACH); err != nil {
			return &os.PathError{Op: "unmount", Path: link, Err: err}
		}
	}
	return os.RemoveAll(dir)
}
