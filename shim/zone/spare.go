package zone

import (
	"context"

	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/pool"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

func (z *Zone) pool() pool.Pool {
	return pool.Pool{Hypervisor: z.node.Hypervisor, Config: z.node.Config}
}

// adopt takes a spare that has booted from spec, or fails with pool.ErrEmpty.
func (z *Zone) adopt(ctx context.Context, spec hypervisor.Spec) error {
	if z.Origin != nil || z.node.Config.Pool.Size == 0 {
		return pool.ErrEmpty
	}
	spare, err := z.pool().Take(spec, z.id, z.diskFile(snapshot.DataDisk))
	if err != nil {
		return err
	}
	z.domain = spare.Spare
	z.Adopted = true
	z.memory.size = spec.Memory
	z.memory.peak = spec.Memory
	if err := z.claimDomain(0); err != nil {
		return err
	}
	if err := z.memory.claim.Edit(func(own *ledger.Holding) { own.Size = spec.Memory }); err != nil {
		return err
	}
	if err := z.secure(ctx, z.memory.budget, 0); err != nil {
		return err
	}
	if err := z.reserveMappings(1, 0); err != nil {
		return err
	}
	sector, err := z.node.Disks.SectorSize(z.diskFile(snapshot.DataDisk))
	if err != nil {
		return err
	}
	// There is no device to close: blkback holds the loop device, which disappears with the domain.
	z.disks = []snapshot.Disk{{Number: snapshot.DataDisk, Size: z.node.Config.Zone.Disk, Sector: sector}}
	z.devices.add(spare.Device)
	if err := z.meterDisk(z.disks[0], spare.Device); err != nil {
		return err
	}
	return spare.Rename(z.Plan().Domain)
}
