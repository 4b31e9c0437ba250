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

// Draft is a snapshot in the making. Nobody sees it before Commit, and Collect
// removes it if its process dies.
type Draft struct {
	store Catalog
	// dir is locked, and has the snapshot's directory inside it. After a
	// Commit over an old snapshot, it has that.
	dir  string
	lock *os.File
}

func (s Catalog) drafts() (string, error) {
	return s.Path("drafts"), os.MkdirAll(s.Path("drafts"), 0o700)
}

// NewDraft starts a snapshot. The caller must call Discard, after Commit too.
func (s Catalog) NewDraft() (*Draft, error) {
	drafts, err := s.drafts()
	if err != nil {
		return nil, err
	}
	// Collect waits for this, and so never sees the directory unlocked.
	busy, err := flock.Shared(drafts)
	if err != nil {
		return nil, err
	}
	defer busy.Close()
	d := &Draft{store: s}
	if d.dir, err = os.MkdirTemp(drafts, ""); err != nil {
		return nil, err
	}
	if d.lock, err = flock.Try(d.dir); err == nil {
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
	target, err := d.store.dir(s.Namespace, s.Name)
	if err != nil {
		return err
	}
	for _, f := range s.files {
		err = errors.Join(err, f.Sync())
	}
	namespace := filepath.Dir(target)
	if err := errors.Join(err, durable.Sync(d.Path(manifestFile)), durable.Sync(d.Path("")), os.MkdirAll(namespace, 0o700)); err != nil {
		return err
	}
	// The name may come and go between the two.
	for {
		if err = unix.Renameat2(unix.AT_FDCWD, d.Path(""), unix.AT_FDCWD, target, unix.RENAME_NOREPLACE); !errors.Is(err, fs.ErrExist) {
			break
		}
		if err = unix.Renameat2(unix.AT_FDCWD, d.Path(""), unix.AT_FDCWD, target, unix.RENAME_EXCHANGE); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: d.Path(""), New: target, Err: err}
	}
	return errors.Join(durable.Sync(namespace), durable.Sync(filepath.Dir(namespace)), durable.Sync(d.store.Path()))
}

// Discard removes what is left of the draft.
func (d *Draft) Discard() error {
	defer d.lock.Close()
	return os.RemoveAll(d.dir)
}

// Collect removes the drafts of processes that have died.
func (s Catalog) Collect() error {
	drafts, err := s.drafts()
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
		if d.lock, _ = flock.Try(d.dir); d.lock != nil {
			err = errors.Join(err, d.Discard())
		}
	}
	return err
}
