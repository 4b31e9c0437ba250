// Package pool keeps spares: zones that have booted and have never been a
// pod's. edera-node fills the pool, and a shim takes from it without its help.
//
// A spare is a directory, which outlives both. Whoever has its record.DomainFile
// owns the domain. That file is moved to a pod's record and never back, so a
// zone serves one pod, ever.
package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	formatVersion = 1
	// shapeFile is written once the spare is ready.
	shapeFile = "shape.json"
)

// ErrEmpty says that the pool has no such spare as was asked for.
var ErrEmpty = errors.New("the pool has no spare that fits")

// Pool is a node's spares.
type Pool struct {
	Hypervisor hypervisor.Hypervisor
	Config     config.Config
	// Disks and Describe are needed only to fill the pool.
	Disks    host.Disks
	Describe Describer
}

// A Describer returns the domain of a pod that asks for nothing.
type Describer func(config.ZoneSettings, hypervisor.Host) hypervisor.Spec

func (p Pool) root() string                { return filepath.Join(p.Config.StateDir, "pool") }
func (p Pool) dir(id uuid.UUID) string     { return filepath.Join(p.root(), id.String()) }
func (p Pool) diskRoot() string            { return filepath.Join(p.Config.StoreDir(), "pool") }
func (p Pool) diskDir(id uuid.UUID) string { return filepath.Join(p.diskRoot(), id.String()) }

func (p Pool) diskFile(id uuid.UUID) string {
	return filepath.Join(p.diskDir(id), snapshot.DiskFile(snapshot.DataDisk))
}

// shape is all that goes into the boot of a domain. A spare stands in only for
// one of the same shape, so a pod never gets the kernel from before an upgrade.
func (p Pool) shape(spec hypervisor.Spec) (string, error) {
	shape := []any{formatVersion, spec, p.Config.Zone.Disk}
	for _, path := range []string{spec.Kernel, spec.Initramfs} {
		var file unix.Stat_t
		if err := unix.Stat(path, &file); err != nil {
			return "", &os.PathError{Op: "stat", Path: path, Err: err}
		}
		shape = append(shape, file.Ino, file.Ctim.Nano())
	}
	text, err := json.Marshal(shape)
	return string(text), err
}

// shapeOf is empty unless the spare is ready, and still the pool's.
func (p Pool) shapeOf(id uuid.UUID) string {
	if !p.owns(id) {
		return ""
	}
	text, _ := os.ReadFile(filepath.Join(p.dir(id), shapeFile))
	return string(text)
}

func (p Pool) owns(id uuid.UUID) bool {
	_, err := os.Stat(filepath.Join(p.dir(id), record.DomainFile))
	return err == nil
}

// live returns the domain of a spare, or errdefs.ErrNotFound if that has ended.
func (p Pool) live(id uuid.UUID) (hypervisor.Spare, error) {
	domain, err := p.Hypervisor.Spare(id)
	if err != nil {
		return nil, err
	}
	info, err := domain.Info()
	if err == nil && info.State != hypervisor.Running {
		err = fmt.Errorf("the spare is %s: %w", info.State, errdefs.ErrNotFound)
	}
	return domain, err
}

// first holds the pool's lock, and visits its spares until a visit does not give ErrEmpty.
func (p Pool) first(visit func(uuid.UUID) error) error {
	held, err := flock.Exclusive(p.root())
	if errors.Is(err, fs.ErrNotExist) {
		return ErrEmpty
	} else if err != nil {
		return err
	}
	defer held.Close()
	ids, err := block.UUIDs(p.root())
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := visit(id); !errors.Is(err, ErrEmpty) {
			return err
		}
	}
	return ErrEmpty
}

// Take makes a spare the domain of a recorded zone, in place of one that would
// boot from spec. Its data disk moves to the path disk. After any failure but
// ErrEmpty, the zone may own the domain.
func (p Pool) Take(spec hypervisor.Spec, zone uuid.UUID, disk string) (domain hypervisor.Spare, err error) {
	want, err := p.shape(spec)
	if err != nil {
		return nil, err
	}
	err = p.first(func(id uuid.UUID) error {
		if p.shapeOf(id) != want {
			return ErrEmpty
		}
		if domain, err = p.live(id); errdefs.IsNotFound(err) {
			return ErrEmpty
		} else if err != nil {
			return err
		}
		from, to := p.dir(id), record.Dir(p.Config, zone)
		if err := os.Rename(filepath.Join(from, record.DomainFile), filepath.Join(to, record.DomainFile)); err != nil {
			return err
		}
		return errors.Join(os.Rename(p.diskFile(id), disk), console.Move(from, to), p.discard(id))
	})
	return domain, err
}

// Yield destroys a spare, for the sake of its memory, or fails with ErrEmpty.
func (p Pool) Yield() error {
	return p.first(func(id uuid.UUID) error {
		if p.shapeOf(id) == "" {
			return ErrEmpty
		}
		return p.discard(id)
	})
}

// Ready counts the spares that a pod could take.
func (p Pool) Ready() (count int, err error) {
	ids, err := block.UUIDs(p.root())
	for _, id := range ids {
		if p.shapeOf(id) != "" {
			count++
		}
	}
	return count, err
}

// discard removes what the pool has of a spare. The caller holds the lock.
func (p Pool) discard(id uuid.UUID) error {
	if p.owns(id) {
		domain, err := p.Hypervisor.Lookup(id)
		if err == nil {
			err = domain.Destroy()
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
	}
	return errors.Join(os.RemoveAll(p.diskDir(id)), os.RemoveAll(p.dir(id)))
}
