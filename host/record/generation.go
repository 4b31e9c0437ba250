package record

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/snapshotter/block"
)

// A pod gets a new zone each time that it loads a snapshot. Each of its zones is a generation. The
// first has the pod's UUID and directory. A later one has a UUID and a locked directory of its own,
// but no Record, so it is collected like any other zone that has lost its shim.

// generationsDir has an empty file for each later generation of a pod that may still exist.
func generationsDir(c config.Config, pod uuid.UUID) string {
	return filepath.Join(Dir(c, pod), "generations")
}

// Generation is the directory of a zone that is not its pod's first.
type Generation struct {
	ID uuid.UUID

	config config.Config
	entry  string
	lock   *os.File
}

// NewGeneration records a further zone of a pod that the caller has claimed.
func NewGeneration(c config.Config, pod uuid.UUID) (*Generation, error) {
	g := &Generation{ID: uuid.New(), config: c}
	g.entry = filepath.Join(generationsDir(c, pod), g.ID.String())
	if err := os.MkdirAll(generationsDir(c, pod), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(g.entry, nil, 0o600); err != nil {
		return nil, err
	}
	busy, err := lockAll(c)
	if err == nil {
		defer busy.Close()
		g.lock, err = makeLocked(c, g.ID)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(g.entry))
	}
	return g, nil
}

// Remove deletes what is left of a generation that has no domain. It may be called more than once.
func (g *Generation) Remove() error {
	if err := Remove(g.config, g.ID); err != nil {
		return err
	}
	g.Close() // It is closed already if this is not the first call.
	return ignoreAbsent(os.Remove(g.entry))
}

// Close gives up the lock, after which the generation counts as abandoned.
func (g *Generation) Close() error { return g.lock.Close() }

// generations lists the later generations of a pod.
func generations(c config.Config, pod uuid.UUID) ([]uuid.UUID, error) {
	return block.UUIDs(generationsDir(c, pod))
}
