package snapshot

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
)

const (
	markVersion = 1
	// markPatience is how long a mark waits for its snapshot. A shim can finish a
	// snapshot after the process that asked for it has died.
	markPatience = time.Hour
)

// mark is the content of the file temporary/NAMESPACE/NAME. Each user of the snapshot holds a shared lock on the file.
type mark struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`
	Pod     string    `json:"pod,omitempty"`
}

// A Temporary is a snapshot that only one operation needs. The operation ends with Remove,
// Keep or Close. If it does not get that far, the snapshot is among the Abandoned.
type Temporary struct {
	Namespace, Name string
	// Pod is the id of the pod that the snapshot is taken of. It is empty for the copy of an archive.
	Pod string

	catalog Catalog
	lock    *os.File
}

func (c Catalog) markPath(namespace, name string) string { return c.Path("temporary", namespace, name) }

// NewTemporary marks a name as temporary. Call it before the snapshot is made, with a name that is never used again.
func (c Catalog) NewTemporary(namespace, name, pod string) (*Temporary, error) {
	if _, err := c.dir(namespace, name); err != nil {
		return nil, err
	}
	text, err := json.Marshal(mark{Version: markVersion, Created: time.Now(), Pod: pod})
	if err != nil {
		return nil, err
	}
	path := c.markPath(namespace, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := durable.WriteFile(path, text); err != nil {
		return nil, err
	}
	lock, err := flock.Shared(path)
	if err != nil {
		return nil, err
	}
	return &Temporary{Namespace: namespace, Name: name, Pod: pod, catalog: c, lock: lock}, nil
}

// Hold keeps a snapshot from counting as abandoned until release is called. It does
// nothing to a snapshot that is not temporary.
func (c Catalog) Hold(namespace, name string) (release func()) {
	if _, err := c.dir(namespace, name); err == nil {
		if lock, err := flock.Shared(c.markPath(namespace, name)); err == nil {
			return func() { lock.Close() }
		}
	}
	return func() {}
}

// Has reports whether there is a snapshot of this name, damaged or not.
func (c Catalog) Has(namespace, name string) bool {
	dir, err := c.dir(namespace, name)
	if err != nil {
		return false
	}
	_, err = os.Stat(dir)
	return !errors.Is(err, fs.ErrNotExist)
}

// Remove removes the snapshot, if it has been made, and then its mark.
func (t *Temporary) Remove() error {
	if err := t.catalog.Remove(t.Namespace, t.Name); err != nil && !errdefs.IsNotFound(err) {
		t.Close()
		return err
	}
	return t.Keep()
}

// Keep removes only the mark, which makes the snapshot an ordinary one.
func (t *Temporary) Keep() error {
	defer t.Close()
	path := t.catalog.markPath(t.Namespace, t.Name)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

// Close abandons the snapshot. It may be called after Remove or Keep.
func (t *Temporary) Close() { t.lock.Close() }

// Abandoned calls settle with each temporary snapshot that no process uses any more.
func (c Catalog) Abandoned(settle func(*Temporary) error) error {
	paths, err := fs.Glob(os.DirFS(c.Path()), "temporary/*/[^.]*")
	for _, path := range paths {
		err = errors.Join(err, c.settleIfAbandoned(c.Path(path), settle))
	}
	return err
}

func (c Catalog) settleIfAbandoned(path string, settle func(*Temporary) error) error {
	lock, err := flock.Try(path)
	if errors.Is(err, flock.ErrHeld) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	t := &Temporary{Namespace: filepath.Base(filepath.Dir(path)), Name: filepath.Base(path), catalog: c, lock: lock}
	defer t.Close()
	// The file is read by its name, because its owner may have removed it before we got the lock.
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var m mark
	if json.Unmarshal(text, &m) != nil || m.Version != markVersion {
		// A mark that cannot be understood is no reason to remove a snapshot.
		return t.Keep()
	}
	t.Pod = m.Pod
	switch {
	case c.Has(t.Namespace, t.Name):
		return settle(t)
	case time.Since(m.Created) > markPatience:
		return t.Keep()
	}
	return nil
}
