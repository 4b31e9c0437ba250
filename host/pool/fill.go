package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/console"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// headroom is how many zones must fit into Xen's free memory for one to be a
// spare. A pool that has just yielded would otherwise fill again.
const headroom = 3

// spec describes a spare, which is the zone of a pod that asks for nothing.
func (p Pool) spec() (hypervisor.Spec, hypervisor.Host, error) {
	xen, err := p.Hypervisor.Host()
	return p.Describe(p.Config.Zone, xen), xen, err
}

// tidy discards all but at most size spares that are fit for a pod, and reports
// whether there is call and room for another. No spare may be booting.
func (p Pool) tidy(size int) (add bool, err error) {
	if err := os.MkdirAll(p.root(), 0o700); err != nil {
		return false, err
	}
	held, err := flock.Exclusive(p.root())
	if err != nil {
		return false, err
	}
	defer held.Close()
	spec, xen, err := p.spec()
	if err != nil {
		return false, err
	}
	// Without the kernel's files no spare is fit.
	want, unfit := p.shape(spec)
	spares, err := block.UUIDs(p.root())
	disks, failure := block.UUIDs(p.diskRoot()) // They outlive a reboot.
	err = errors.Join(err, failure)
	var kept []uuid.UUID
	for _, id := range append(spares, disks...) {
		if slices.Contains(kept, id) {
			continue
		}
		if _, ended := p.live(id); len(kept) < size && unfit == nil && p.shapeOf(id) == want && !errdefs.IsNotFound(ended) {
			kept = append(kept, id)
		} else {
			err = errors.Join(err, p.discard(id))
		}
	}
	return err == nil && len(kept) < size && xen.Available >= headroom*spec.Memory, err
}

// add boots a spare. What a failure leaves is for tidy.
func (p Pool) add(ctx context.Context) error {
	spec, _, err := p.spec()
	if err != nil {
		return err
	}
	shape, err := p.shape(spec)
	if err != nil {
		return err
	}
	id := uuid.New()
	if err := errors.Join(os.Mkdir(p.dir(id), 0o700), record.OwnDomain(p.dir(id), id)); err != nil {
		return err
	}
	loop, err := p.newDisk(ctx, id)
	if err != nil {
		return err
	}
	defer loop.Close()
	spec.UUID, spec.Name = id, fmt.Sprintf("edera-spare-%.13s", id)
	spec.Disks = []hypervisor.Disk{{Number: snapshot.DataDisk, Device: loop.Name()}}
	domain, err := p.create(spec)
	if err != nil {
		return err
	}
	if err := errors.Join(p.boot(ctx, domain, p.dir(id)), domain.AwaitDisk(snapshot.DataDisk)); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(p.dir(id), shapeFile), []byte(shape))
}

func (p Pool) newDisk(ctx context.Context, id uuid.UUID) (host.Device, error) {
	store, err := block.Open(p.Config.StoreOptions())
	if err != nil {
		return nil, err
	}
	if err := errors.Join(store.CheckRoom(0), os.MkdirAll(p.diskDir(id), 0o700)); err != nil {
		return nil, err
	}
	if err := p.Disks.Format(ctx, store, p.diskFile(id), p.Config.Zone.Disk); err != nil {
		return nil, err
	}
	return p.Disks.Attach(p.diskFile(id), false)
}

func (p Pool) create(spec hypervisor.Spec) (hypervisor.Spare, error) {
	// As for any zone: none may be growing into the same memory.
	held, err := flock.Shared(p.Config.StateDir)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if _, err := p.Hypervisor.Create(spec); err != nil {
		return nil, err
	}
	return p.Hypervisor.Spare(spec.UUID)
}

// boot runs a domain until edera-init says that it is ready. Its links stay
// down, so the console is all that there is to go by.
func (p Pool) boot(ctx context.Context, domain hypervisor.Spare, dir string) error {
	tty, err := domain.Console(ctx)
	if err != nil {
		return err
	}
	var recorder sync.WaitGroup
	recorder.Go(func() { _ = console.Record(dir, tty) }) // A failure shows as a boot that does not end.
	defer recorder.Wait()
	defer tty.Close()
	if err := domain.Run(); err != nil {
		return err
	}
	err = poll.Until(ctx, p.Config.Zone.BootTimeout, "the guest", func() (bool, error) {
		info, err := domain.Info()
		if info.State != hypervisor.Running && err == nil {
			err = fmt.Errorf("it has %s", info.State)
		}
		return console.Booted(dir), err
	})
	if err != nil {
		return fmt.Errorf("%w (console: %s)", err, console.Cause(dir))
	}
	return nil
}
