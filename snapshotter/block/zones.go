package block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
)

// ZoneDir is the directory for the disks of one zone.
func (s *Store) ZoneDir(id uuid.UUID) string { return s.Path("zones", id.String()) }

// Zones lists the zones that have a directory.
func (s *Store) Zones() ([]uuid.UUID, error) { return UUIDs(s.Path("zones")) }

// Names lists a directory. A missing directory counts as empty.
func Names(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// UUIDs lists the entries of a directory whose names are UUIDs.
func UUIDs(dir string) (ids []uuid.UUID, err error) {
	names, err := Names(dir)
	for _, name := range names {
		if id, err := uuid.Parse(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// MaxDisk is the size of the largest data disk. With an inode for each 8 KiB, ext4 could not be much larger.
const MaxDisk = 16 * quantity.TiB

// Overhead returns more than the filesystem on a data disk of that size keeps for itself. Nearly all
// of that is its inodes.
func Overhead(size quantity.Bytes) quantity.Bytes { return size/30 + 32*quantity.MiB }

// NewDataDisk makes a disk with an empty ext4 filesystem. It is a clone of a
// template, so it takes neither time nor space until it is written.
func (s *Store) NewDataDisk(ctx context.Context, path string, size quantity.Bytes) error {
	template := s.Path("templates", fmt.Sprintf("ext4-%d", size))
	if !exists(template) {
		if err := s.makeTemplate(ctx, template, size); err != nil {
			return fmt.Errorf("format a disk of %v: %w", size, err)
		}
	}
	return Clone(path, template)
}

func (s *Store) makeTemplate(ctx context.Context, path string, size quantity.Bytes) error {
	if err := os.MkdirAll(s.Path("templates"), 0o700); err != nil {
		return err
	}
	lock, err := flock.Exclusive(s.Path("templates"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(path) {
		return nil
	}
	draft := s.Path("templates", "new")
	defer os.Remove(draft)
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(draft, int64(size)); err != nil {
		return err
	}
	// A disk is only ever used together with the memory of the kernel that
	// mounted it, so a journal and spare superblocks would have nothing to repair.
	err = run(ctx, "mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-i", "8192",
		"-O", "^has_journal,^resize_inode,sparse_super2",
		"-E", "num_backup_sb=0,packed_meta_blocks=1,lazy_itable_init=1", draft)
	if err != nil {
		return err
	}
	return durable.Rename(draft, path)
}
