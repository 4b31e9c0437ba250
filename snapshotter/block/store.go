// Package block keeps disks as files that share their unchanged blocks, on a
// filesystem with reflinks. It never looks inside a disk.
package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/quantity"
)

const (
	formatFile    = "format"
	formatVersion = "1"
)

// Store is a directory that Prepare has set up. Many processes may use it at once.
type Store struct{ dir string }

// Options says where a store is.
type Options struct {
	Dir string
	// ImageSize is the size of the XFS image that Prepare makes if Dir cannot reflink.
	ImageSize quantity.Bytes
}

// Open opens a store that Prepare has set up.
func Open(o Options) (*Store, error) {
	version, err := os.ReadFile(filepath.Join(o.Dir, formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no store in %s: edera-node sets it up when it starts: %w",
			o.Dir, errdefs.ErrFailedPrecondition)
	} else if err != nil {
		return nil, err
	}
	if v := strings.TrimSpace(string(version)); v != formatVersion {
		return nil, fmt.Errorf("the store in %s has format %.20q, and this release reads format %s: %w",
			o.Dir, v, formatVersion, errdefs.ErrFailedPrecondition)
	}
	return &Store{dir: o.Dir}, nil
}

// Path returns a path inside the store.
func (s *Store) Path(elem ...string) string {
	return filepath.Join(append([]string{s.dir}, elem...)...)
}

// CheckReflink fails unless a file can be written to the store, and cloned.
func (s *Store) CheckReflink() error {
	dir, err := os.MkdirTemp(s.dir, "probe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if ok, err := canReflink(dir); ok || err != nil {
		return err
	}
	return fmt.Errorf("the filesystem of %s has no reflinks: %w", s.dir, errdefs.ErrFailedPrecondition)
}

func run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(output)))
	}
	return nil
}
