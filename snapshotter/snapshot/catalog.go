package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// Catalog keeps each snapshot as a directory of reflinks. None refers to another,
// and the filesystem counts the users of each block, so they can be removed in
// any order. Many processes may use the catalog at once.
type Catalog struct {
	*block.Store
	// Reserve is needed only to import snapshots.
	Reserve block.Reserver
}

func (c Catalog) dir(namespace, name string) (string, error) {
	return c.Path("snapshots", namespace, name), errors.Join(CheckName(namespace), CheckName(name))
}

// Snapshot is an open snapshot. It stays whole even if it is removed or replaced.
type Snapshot struct {
	*Manifest
	files map[string]*os.File
}

// File returns one of Manifest.Files. Read it by offset: it has other readers.
func (s *Snapshot) File(name string) *os.File { return s.files[name] }

// Close closes the files.
func (s *Snapshot) Close() {
	for _, f := range s.files {
		f.Close()
	}
}

// Open opens a snapshot, and checks its manifest and the sizes of its files.
func (c Catalog) Open(namespace, name string) (*Snapshot, error) {
	dir, err := c.dir(namespace, name)
	if err != nil {
		return nil, err
	}
	for {
		root, err := os.OpenRoot(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, notFound(namespace, name)
		} else if err != nil {
			return nil, err
		}
		snapshot, err := open(root)
		opened, _ := root.Stat(".")
		root.Close()
		if err == nil {
			return snapshot, nil
		}
		// If the name now leads elsewhere, the snapshot was replaced or removed meanwhile, so try again.
		if now, _ := os.Stat(dir); now != nil && os.SameFile(opened, now) {
			return nil, fmt.Errorf("snapshot %s/%s: %w", namespace, name, err)
		}
	}
}

func notFound(namespace, name string) error {
	return fmt.Errorf("there is no snapshot %q in namespace %q: %w", name, namespace, errdefs.ErrNotFound)
}

func open(root *os.Root) (_ *Snapshot, err error) {
	text, err := root.ReadFile(manifestFile)
	if err != nil {
		return nil, damaged("%v", err)
	}
	s := &Snapshot{files: map[string]*os.File{}}
	if s.Manifest, err = ParseManifest(text); err != nil {
		return nil, err
	}
	for name, want := range s.Files() {
		var info fs.FileInfo
		s.files[name], err = root.Open(name)
		if err == nil {
			info, err = s.files[name].Stat()
		}
		if err == nil && quantity.Bytes(info.Size()) != want {
			err = fmt.Errorf("%s has %d bytes, not %d", name, info.Size(), want)
		}
		if err != nil {
			s.Close()
			return nil, damaged("%v", err)
		}
	}
	return s, nil
}

// Namespaces lists the namespaces that have, or have had, a snapshot.
func (c Catalog) Namespaces() ([]string, error) { return block.Names(c.Path("snapshots")) }

// Names lists the snapshots of a namespace.
func (c Catalog) Names(namespace string) ([]string, error) {
	if err := CheckName(namespace); err != nil {
		return nil, err
	}
	return block.Names(c.Path("snapshots", namespace))
}

// Remove removes a snapshot, damaged or not. Pods that were restored from it keep running.
func (c Catalog) Remove(namespace, name string) error {
	dir, err := c.dir(namespace, name)
	if err != nil {
		return err
	}
	err = c.removeWhole(dir)
	if errors.Is(err, unix.ENOSPC) {
		// A full store has no room even for a directory, but files can still be deleted.
		err = removeInPlace(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return notFound(namespace, name)
	}
	return err
}

// removeWhole first moves a directory into a draft, so that nobody sees a partly removed snapshot.
func (c Catalog) removeWhole(dir string) error {
	trash, err := c.NewDraft()
	if err != nil {
		return err
	}
	err = os.Rename(dir, trash.Path("removed"))
	if err == nil {
		err = durable.Sync(filepath.Dir(dir))
	}
	return errors.Join(err, trash.Discard())
}

func removeInPlace(dir string) error {
	if _, err := os.Lstat(dir); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}
