package record

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/snapshotter/block"
)

// DestroyDomain destroys whatever exists of a zone's domain, and its keeper if
// that has no other child.
func DestroyDomain(h hypervisor.Hypervisor, c config.Config, id uuid.UUID) error {
	domain, err := h.Lookup(DomainID(c, id))
	if err == nil {
		err = domain.Destroy()
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	return keeper.Keepers{Hypervisor: h, Config: c}.Leave(id)
}

// Reap removes all that is left of a zone, once its shim has gone. Already gone
// is success. After a failure the record stays, for the next attempt.
func Reap(m host.Machine, c config.Config, id uuid.UUID) error {
	return reap(m, c, id, flock.Exclusive)
}

func reap(m host.Machine, c config.Config, id uuid.UUID, lock func(string) (*os.File, error)) error {
	claim, err := lock(Dir(c, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer claim.Close()
	// While we waited, the zone may have been removed and made again.
	locked, err := claim.Stat()
	if now, _ := os.Stat(Dir(c, id)); err != nil || now == nil || !os.SameFile(locked, now) {
		return err
	}
	h, err := m.OpenHypervisor()
	if err != nil {
		return err
	}
	defer h.Close()
	if err := DestroyDomain(h, c, id); err != nil {
		return err
	}
	return Remove(c, id)
}

// Remove deletes the disks and then the record of a zone that has no domain.
func Remove(c config.Config, id uuid.UUID) error {
	store, err := block.Open(c.StoreOptions())
	if err != nil {
		return err
	}
	if err := os.RemoveAll(store.ZoneDir(id)); err != nil {
		return err
	}
	return os.RemoveAll(Dir(c, id))
}

// Collect reaps the zones that have no shim, and the disks that have no zone,
// as after a reboot.
func Collect(ctx context.Context, m host.Machine, c config.Config) error {
	recorded, err := sweepDisks(c)
	for _, id := range recorded {
		if failure := reap(m, c, id, flock.Try); failure == nil {
			log.G(ctx).Infof("collected zone %s, whose shim has gone", id)
		} else if !errors.Is(failure, flock.ErrHeld) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// sweepDisks deletes the disks that have no record, and lists the records.
func sweepDisks(c config.Config) ([]uuid.UUID, error) {
	store, err := block.Open(c.StoreOptions())
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root(c), 0o700); err != nil {
		return nil, err
	}
	quiet, err := flock.Exclusive(root(c))
	if err != nil {
		return nil, err
	}
	defer quiet.Close()
	disks, err := store.Zones()
	for _, id := range disks {
		if _, missing := os.Stat(Dir(c, id)); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, os.RemoveAll(store.ZoneDir(id)))
		}
	}
	recorded, failure := block.UUIDs(root(c))
	return recorded, errors.Join(err, failure)
}
