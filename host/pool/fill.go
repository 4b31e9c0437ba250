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
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// headroom is how many spares must fit into Xen's free memory before the pool adds one.
// Without this margin, a pool that has just given up memory to a pod would refill at once.
const headroom = 3

// spec describes the domain of a spare, which is that of a pod with default settings.
func (p Pool) spec() (hypervisor.Spec, error) {
	xen, err := p.Hypervisor.Host()
	return p.Describe(p.Config.Zone, xen), err
}

func (p Pool) memory() ledger.Memory {
	return ledger.Memory{Config: p.Config, Hypervisor: p.Hypervisor}
}

// tidy keeps at most size usable spares, and discards the rest. It reports whether the pool
// is below size and Xen has memory for one more. No spare may be booting during the call.
func (p Pool) tidy(size int) (add bool, err error) {
	if err := os.MkdirAll(p.root(), 0o700); err != nil {
		return false, err
	}
	held, err := flock.Exclusive(p.root())
	if err != nil {
		return false, err
	}
	defer held.Close()
	spec, err := p.spec()
	if err != nil {
		return false, err
	}
	// If the kernel's files are missing, this fails and no spare is usable.
	want, shapeErr := p.shape(spec)
	spares, err := block.UUIDs(p.root())
	// Disks survive a reboot, so there may be disks that have no spare.
	disks, failure := block.UUIDs(p.diskRoot())
	err = errors.Join(err, failure)
	var kept []uuid.UUID
	for _, id := range append(spares, disks...) {
		if slices.Contains(kept, id) {
			continue
		}
		_, liveErr := p.live(id)
		usable := shapeErr == nil && p.shapeOf(id) == want && !errdefs.IsNotFound(liveErr)
		if usable && len(kept) < size {
			kept = append(kept, id)
		} else {
			err = errors.Join(err, p.discard(id))
		}
	}
	if err != nil || len(kept) == size {
		return false, err
	}
	node, err := p.memory().Node()
	return node.Free.Minus(node.Promised) >= headroom*spec.Memory, err
}

// add boots a spare. After a failure, the caller must call tidy to remove what is left.
func (p Pool) add(ctx context.Context) error {
	spec, err := p.spec()
	if err != nil {
		return err
	}
	shape, err := p.shape(spec)
	if err != nil {
		return err
	}
	id := uuid.New()
	if err := os.Mkdir(p.dir(id), 0o700); err != nil {
		return err
	}
	if err := record.OwnDomain(p.dir(id), id); err != nil {
		return err
	}
	loop, err := p.newDisk(ctx, id)
	if err != nil {
		return err
	}
	defer loop.Close()
	if err := os.WriteFile(filepath.Join(p.dir(id), deviceFile), []byte(loop.Name()), 0o600); err != nil {
		return err
	}
	spec.UUID = id
	spec.Name = fmt.Sprintf("edera-spare-%.13s", id)
	spec.Disks = []hypervisor.Disk{{Number: snapshot.DataDisk, Device: loop.Name(), Rate: p.Config.Zone.DiskRate}}
	domain, err := p.create(spec)
	if err != nil {
		return err
	}
	if err := p.boot(ctx, domain, p.dir(id)); err != nil {
		return err
	}
	if err := domain.AwaitDisk(snapshot.DataDisk); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(p.dir(id), shapeFile), []byte(shape))
}

func (p Pool) newDisk(ctx context.Context, id uuid.UUID) (host.Device, error) {
	store, err := block.Open(p.Config.StoreOptions())
	if err != nil {
		return nil, err
	}
	// A spare writes nothing to its disk, which is a clone. Its zone gets the allowance.
	if err := (ledger.Space{Config: p.Config, Disks: p.Disks}).Check(0); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(p.diskDir(id), 0o700); err != nil {
		return nil, err
	}
	if err := p.Disks.Format(ctx, store, p.diskFile(id), p.Config.Zone.Disk); err != nil {
		return nil, err
	}
	sector, err := p.Disks.SectorSize(p.diskFile(id))
	if err != nil {
		return nil, err
	}
	return p.Disks.Attach(p.diskFile(id), false, sector)
}

func (p Pool) create(spec hypervisor.Spec) (hypervisor.Spare, error) {
	if err := p.memory().Create(spec); err != nil {
		return nil, err
	}
	return p.Hypervisor.Spare(spec.UUID)
}

// boot runs a domain until edera-init reports that it is ready. A spare's network links
// stay down, so that report has to be read from the console.
func (p Pool) boot(ctx context.Context, domain hypervisor.Spare, dir string) error {
	tty, err := domain.Console(ctx)
	if err != nil {
		return err
	}
	var recorder sync.WaitGroup
	// If recording fails, the boot times out below.
	recorder.Go(func() { _ = console.Record(dir, tty) })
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
