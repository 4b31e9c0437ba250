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

// DestroyDomain destroys a zone's domain, even a partly built one. It also destroys the
// zone's keeper if the keeper has no other child.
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

// Reap waits for a pod's shim to exit, and then removes everything that is left of the
// pod's zones. It succeeds if they are already gone. After a failure the record stays, so that
// a later call can try again.
func Reap(m host.Machine, c config.Config, id uuid.UUID) error {
	return reap(m, c, id, flock.Exclusive)
}

func reap(m host.Machine, c config.Config, id uuid.UUID, lock func(string) (*os.File, error)) error {
	claim, err := lock(Dir(c, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer claim.Close()
	// The zone may have been removed, or removed and created again, while we waited for the lock.
	locked, err := claim.Stat()
	if err != nil {
		return err
	}
	if now, _ := os.Stat(Dir(c, id)); now == nil || !os.SameFile(locked, now) {
		return nil
	}
	if err := noteKilledShim(c, id); err != nil {
		log.L.WithError(err).Warnf("note the ending of zone %s", id)
	}
	later, err := generations(c, id)
	for _, generation := range later {
		err = errors.Join(err, reap(m, c, generation, lock))
	}
	if err != nil {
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

// Collect reaps the zones that have no shim. It also deletes the disks that have no record,
// which a reboot leaves behind, and old endings.
func Collect(ctx context.Context, m host.Machine, c config.Config) error {
	recorded, err := sweepDisks(c)
	for _, id := range recorded {
		if failure := reap(m, c, id, flock.Try); failure == nil {
			log.G(ctx).Infof("collected zone %s, whose shim has gone", id)
		} else if !errors.Is(failure, flock.ErrHeld) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, collectEndings(c))
}

// sweepDisks deletes the disks that have no record, and lists the records.
func sweepDisks(c config.Config) ([]uuid.UUID, error) {
	store, err := block.Open(c.StoreOptions())
	if err != nil {
		return nil, err
	}
	held, err := lockAll(c)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	disks, err := store.Zones()
	for _, id := range disks {
		if _, statErr := os.Stat(Dir(c, id)); errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, os.RemoveAll(store.ZoneDir(id)))
		}
	}
	recorded, failure := block.UUIDs(root(c))
	return recorded, errors.Join(err, failure)
}
