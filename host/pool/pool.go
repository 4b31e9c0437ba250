// Package pool keeps spares, which are domains that have booted but have never belonged to
// a pod. edera-node fills the pool, and a shim takes a spare without calling edera-node.
//
// Each spare is recorded in a directory, which outlives both processes. The directory that
// holds the spare's record.DomainFile owns the domain. That file moves to a pod's record
// and never moves back, so a domain serves only one pod.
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
	formatVersion = 2
	// deviceFile names the device of the spare's disk.
	deviceFile = "device"
	// shapeFile is written once the spare is ready.
	shapeFile = "shape.json"
)

// ErrEmpty means that the pool has no spare of the requested kind.
var ErrEmpty = errors.New("the pool has no spare that fits")

// Pool manages the spares of one node.
type Pool struct {
	Hypervisor hypervisor.Hypervisor
	Config     config.Config
	// Disks and Describe are needed only to fill the pool.
	Disks    host.Disks
	Describe Describer
}

// A Describer returns the domain spec of a pod with default settings.
type Describer func(config.ZoneSettings, hypervisor.Host) hypervisor.Spec

func (p Pool) root() string                { return filepath.Join(p.Config.StateDir, "pool") }
func (p Pool) dir(id uuid.UUID) string     { return filepath.Join(p.root(), id.String()) }
func (p Pool) diskRoot() string            { return filepath.Join(p.Config.StoreDir(), "pool") }
func (p Pool) diskDir(id uuid.UUID) string { return filepath.Join(p.diskRoot(), id.String()) }

func (p Pool) diskFile(id uuid.UUID) string {
	return filepath.Join(p.diskDir(id), snapshot.DiskFile(snapshot.DataDisk))
}

// shape encodes everything that affects the boot of a domain. A pod takes only a spare of
// the same shape, so it never gets a kernel from before an upgrade.
func (p Pool) shape(spec hypervisor.Spec) (string, error) {
	shape := []any{formatVersion, spec, p.Config.Zone.Disk, p.Config.Zone.DiskRate}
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

// shapeOf returns a spare's shape. It is empty if the spare is not ready or has been taken.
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

// live returns a spare's domain, or errdefs.ErrNotFound if the domain is not running.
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

// first takes the pool's lock and calls visit for each spare. It returns the first result
// that is not ErrEmpty, or ErrEmpty if there is none.
func (p Pool) first(visit func(uuid.UUID) error) error {
	held, err := flock.Exclusive(p.root())
	if errors.Is(err, fs.ErrNotExist) {
		return ErrEmpty
	}
	if err != nil {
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

// Spare is a spare that a zone has taken.
type Spare struct {
	hypervisor.Spare
	// Device is the block device of its data disk.
	Device string
}

// Take gives a recorded zone a spare that matches spec, and moves the spare's data disk to
// the path disk. After any failure other than ErrEmpty, the zone may already own the domain.
func (p Pool) Take(spec hypervisor.Spec, zone uuid.UUID, disk string) (spare Spare, err error) {
	want, err := p.shape(spec)
	if err != nil {
		return spare, err
	}
	err = p.first(func(id uuid.UUID) error {
		if p.shapeOf(id) != want {
			return ErrEmpty
		}
		spare.Spare, err = p.live(id)
		if errdefs.IsNotFound(err) {
			return ErrEmpty
		}
		if err != nil {
			return err
		}
		device, err := os.ReadFile(filepath.Join(p.dir(id), deviceFile))
		if err != nil {
			return err
		}
		spare.Device = string(device)
		from, to := p.dir(id), record.Dir(p.Config, zone)
		if err := os.Rename(filepath.Join(from, record.DomainFile), filepath.Join(to, record.DomainFile)); err != nil {
			return err
		}
		// The zone now owns the domain. Discard the rest of the spare even if a move fails.
		diskErr := os.Rename(p.diskFile(id), disk)
		logErr := console.Move(from, to)
		return errors.Join(diskErr, logErr, p.discard(id))
	})
	return spare, err
}

// Yield destroys one spare to free its memory. It returns ErrEmpty if no spare is ready.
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

// discard removes a spare's files, and its domain if the pool still owns that. The caller
// must hold the pool's lock.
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
