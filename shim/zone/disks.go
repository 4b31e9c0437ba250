package zone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/containerd/log"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/shim/channel"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/layer"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// DiskDir is the zone's directory in the store. It goes away with the zone.
func (z *Zone) DiskDir() string { return z.store.ZoneDir(z.id) }

func (z *Zone) diskFile(number uint32) string {
	return filepath.Join(z.DiskDir(), snapshot.DiskFile(number))
}

func (z *Zone) makeDiskDir() error {
	// An earlier boot of the node may have left a zone of the same name.
	remove := func() error { return os.RemoveAll(z.DiskDir()) }
	z.resources.Push(remove)
	if err := remove(); err != nil {
		return err
	}
	return os.MkdirAll(z.DiskDir(), 0o700)
}

// createDisks adds to spec the disks that the zone starts with. from is nil unless the zone is restored.
func (z *Zone) createDisks(ctx context.Context, spec *hypervisor.Spec, from *snapshot.Snapshot) error {
	if from != nil {
		return z.cloneDisks(spec, from)
	}
	if err := z.node.Disks.Format(ctx, z.store, z.diskFile(snapshot.DataDisk), z.node.Config.Zone.Disk); err != nil {
		return err
	}
	return z.addDisk(spec, snapshot.Disk{Number: snapshot.DataDisk})
}

// openDisk attaches a disk's file as a block device and passes it to connect. On success the zone
// owns the device. After a failure only the file is left. A disk without a Sector gets the store's.
func (z *Zone) openDisk(disk snapshot.Disk, connect func(hypervisor.Disk) error) error {
	path := z.diskFile(disk.Number)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	disk.Size = quantity.Bytes(info.Size())
	sector, err := z.node.Disks.SectorSize(path)
	if err != nil {
		return err
	}
	disk.Sector = cmp.Or(disk.Sector, sector)
	if disk.Sector < sector {
		log.G(z.ctx).Warnf("disk %d has sectors of %d bytes, and the store of %d, so it uses dom0's page cache",
			disk.Number, disk.Sector, sector)
	}
	if err := z.reserveMappings(1, 0); err != nil {
		return err
	}
	readOnly := disk.Number >= snapshot.FirstImageDisk
	device, err := z.node.Disks.Attach(path, readOnly, disk.Sector)
	if err != nil {
		return err
	}
	if !readOnly {
		err = z.meterDisk(disk, device.Name())
	}
	if err == nil {
		rate := z.node.Config.Zone.DiskRate
		err = connect(hypervisor.Disk{Number: disk.Number, Device: device.Name(), ReadOnly: readOnly, Rate: rate})
	}
	if err != nil {
		return errors.Join(err, device.Close())
	}
	z.resources.Push(device.Close)
	z.devices.add(device.Name())
	z.disks = append(z.disks, disk)
	return nil
}

// addDisk opens a disk for a domain that is yet to be created.
func (z *Zone) addDisk(spec *hypervisor.Spec, disk snapshot.Disk) error {
	return z.openDisk(disk, func(opened hypervisor.Disk) error {
		spec.Disks = append(spec.Disks, opened)
		return nil
	})
}

// attach gives the running zone a disk whose file exists. The caller holds mu.
func (z *Zone) attach(number uint32) error {
	return z.openDisk(snapshot.Disk{Number: number}, z.domain.AttachDisk)
}

// Lend attaches a block device that the caller owns. Snapshots do not contain its data.
func (z *Zone) Lend(disk hypervisor.Disk) error {
	return z.change(func() error {
		// A restored zone has had a place for the disks of its snapshot's volumes from the start.
		if z.Origin == nil || disk.Number > snapshot.VolumeDisk(uint32(len(z.Origin.Volumes))) {
			if err := z.reserveMappings(1, 0); err != nil {
				return err
			}
		}
		z.devices.add(disk.Device)
		return z.domain.AttachDisk(disk)
	})
}

// throttle holds the zone to the rates of its disks until ctx ends, or else destroys it.
func (z *Zone) throttle(ctx context.Context) {
	if err := z.domain.Throttle(ctx); err != nil {
		z.Kill(err)
	}
}

// addSwapDisk gives the zone a swap disk, unless it has one.
func (z *Zone) addSwapDisk() error {
	ceiling := z.boundsOf(z.Budget()).ceiling
	host, err := z.node.Hypervisor.Host()
	if err != nil {
		return err
	}
	// The disk must stay less than half full. Above that, Linux frees a page's swap
	// slot when it reads the page, so each snapshot would write all memory again. The
	// disk must not be huge either, because the guest keeps three bytes for each slot.
	size := (min(ceiling, host.Memory) * 5 / 2).RoundUp(quantity.MiB)
	return z.change(func() error {
		if slices.ContainsFunc(z.disks, func(d snapshot.Disk) bool { return d.Number == snapshot.SwapDisk }) {
			return nil
		}
		path := z.diskFile(snapshot.SwapDisk)
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
		if err := os.Truncate(path, int64(size)); err != nil {
			return err
		}
		return z.attach(snapshot.SwapDisk)
	})
}

// FindImage returns the disk that holds an image. In a restored zone, id may also
// be the id of that image's stand-in.
func (z *Zone) FindImage(id string) (snapshot.Disk, bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, disk := range z.disks {
		if disk.Image != "" && (disk.Image == id || z.Origin != nil && rootfs.StandInID(disk.Image) == id) {
			return disk, true
		}
	}
	return snapshot.Disk{}, false
}

// Image mounts an image in the zone, unless it is there already, and returns its
// disk. layers are EROFS files, topmost first. The zone makes reflinks of them, so
// the caller may delete them afterwards. The image stays until the zone ends,
// because a container that exits is likely to be started again.
func (z *Zone) Image(ctx context.Context, id string, layers []string) (snapshot.Disk, error) {
	z.imageMu.Lock()
	defer z.imageMu.Unlock()
	if disk, ok := z.FindImage(id); ok {
		return disk, nil
	}
	if len(layers) == 0 {
		return snapshot.Disk{}, fmt.Errorf("the image has no layers: %w", errdefs.ErrInvalidArgument)
	}
	if len(layers) > agent.MaxLayers {
		return snapshot.Disk{}, plan.Unsupported("an image of %d layers, above %d,", len(layers), agent.MaxLayers)
	}
	index, err := z.mountImage(ctx, layers)
	if err != nil {
		return snapshot.Disk{}, fmt.Errorf("give the zone its image: %w", err)
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	z.disks[index].Image = id
	return z.disks[index], nil
}

// mountImage joins layers into a new disk, has the guest mount it, and returns its
// index in z.disks. The caller holds imageMu.
func (z *Zone) mountImage(ctx context.Context, layers []string) (index int, err error) {
	request := &agent.MountImageRequest{}
	err = z.change(func() error {
		number := uint32(snapshot.FirstImageDisk)
		for _, disk := range z.disks {
			number = max(number, disk.Number+1)
		}
		if number == snapshot.FirstImageDisk+snapshot.MaxImages {
			return plan.Unsupported("using more than %d images in one pod", snapshot.MaxImages)
		}
		_ = os.Remove(z.diskFile(number)) // A failed attempt may have left the file.
		extents, err := z.concat(z.diskFile(number), layers)
		if err != nil {
			return err
		}
		request.Disk = number
		for _, e := range extents {
			request.Layers = append(request.Layers, &agent.Extent{Offset: uint64(e.Offset), Length: uint64(e.Length)})
		}
		index = len(z.disks)
		return z.attach(number)
	})
	if err != nil {
		return 0, err
	}
	_, err = channel.Call(ctx, z.Agent, agent.AgentService.MountImage, request)
	return index, err
}

// concat is block.Concat with a reservation for the layers that must be copied.
func (z *Zone) concat(path string, layers []string) ([]block.Extent, error) {
	cost, err := block.ConcatCost(z.DiskDir(), layers)
	if err != nil {
		return nil, err
	}
	if cost > 0 {
		room, err := z.ledger().Reserve(cost)
		if err != nil {
			return nil, err
		}
		defer room.Close()
	}
	return block.Concat(path, layers)
}

// Pack copies a directory into a new layer in the store, if that has room.
func (z *Zone) Pack(ctx context.Context, path, dir string) error {
	return layer.FromDir(ctx, path, dir, z.ledger().Reserve)
}
