package snapshot

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
)

// Draft is a snapshot that is being written. Nobody sees it before Commit, and Collect
// removes it if its process dies.
type Draft struct {
	catalog Catalog
	// dir is locked, and has the snapshot's directory inside it. After a
	// Commit that replaces a snapshot, it has the old snapshot instead.
	dir  string
	lock *os.File
}

func (c Catalog) drafts() (string, error) {
	return c.Path("drafts"), os.MkdirAll(c.Path("drafts"), 0o700)
}

// NewDraft starts a snapshot. The caller must call Discard, after Commit too.
func (c Catalog) NewDraft() (*Draft, error) {
	drafts, err := c.drafts()
	if err != nil {
		return nil, err
	}
	// Collect waits for this, and so never sees the directory unlocked.
	busy, err := flock.Shared(drafts)
	if err != nil {
		return nil, err
	}
	defer busy.Close()
	d := &Draft{catalog: c}
	if d.dir, err = os.MkdirTemp(drafts, ""); err != nil {
		return nil, err
	}
	d.lock, err = flock.Try(d.dir)
	if err == nil {
		err = os.Mkdir(d.Path(""), 0o700)
	}
	if err != nil {
		return nil, errors.Join(err, d.Discard())
	}
	return d, nil
}

// Path is where the caller is to put one of the snapshot's files.
func (d *Draft) Path(name string) string { return filepath.Join(d.dir, "snapshot", name) }

// Seal writes the manifest, and opens the draft as a restore would.
func (d *Draft) Seal(m *Manifest) (*Snapshot, error) {
	m.Version = Version
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(d.Path(manifestFile), text, 0o600); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(d.Path(""))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return open(root)
}

// Commit makes a sealed draft durable, and gives it its name in one step.
func (d *Draft) Commit(s *Snapshot) error {
	target, err := d.catalog.dir(s.Namespace, s.Name)
	if err != nil {
		return err
	}
	for _, f := range s.files {
		if err := f.Sync(); err != nil {
			return err
		}
	}
	if err := syncAll(d.Path(manifestFile), d.Path("")); err != nil {
		return err
	}
	namespace := filepath.Dir(target)
	if err := os.MkdirAll(namespace, 0o700); err != nil {
		return err
	}
	if err := replace(d.Path(""), target); err != nil {
		return &os.LinkError{Op: "rename", Old: d.Path(""), New: target, Err: err}
	}
	return syncAll(namespace, filepath.Dir(namespace), d.catalog.Path())
}

// replace renames a directory to target. If target exists, the two change places.
func replace(dir, target string) error {
	// Another process may create or remove target between the two calls.
	for {
		err := unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, target, unix.RENAME_NOREPLACE)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		err = unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, target, unix.RENAME_EXCHANGE)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}

func syncAll(paths ...string) error {
	for _, path := range paths {
		if err := durable.Sync(path); err != nil {
			return err
		}
	}
	return nil
}

// Discard removes what is left of the draft.
func (d *Draft) Discard() error {
	defer d.lock.Close()
	return os.RemoveAll(d.dir)
}

// Collect removes the drafts of processes that have died.
func (c Catalog) Collect() error {
	drafts, err := c.drafts()
	if err != nil {
		return err
	}
	quiet, err := flock.Exclusive(drafts)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(drafts)
	quiet.Close()
	for _, entry := range entries {
		d := &Draft{dir: filepath.Join(drafts, entry.Name())}
		d.lock, _ = flock.Try(d.dir)
		if d.lock != nil {
			err = errors.Join(err, d.Discard())
		}
	}
	return err
}
