package ledger

import (
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/host/config"
)

// mappings has the pages of zones that dom0 maps for their devices. If Xen's table of those runs
// out, the disks of every pod fail.
const mappings Resource[uint64] = "mappings"

const (
	// diskMappings is what blkback keeps mapped for a disk with one queue, and linkMappings what
	// netback maps for an interface.
	diskMappings = 1056
	linkMappings = 256
	// unpromisedPart of the table is for spares, keepers, and requests in flight.
	unpromisedPart = 8
)

// Mappings gives out dom0's grant mappings, of which it has Capacity.
type Mappings struct {
	Config   config.Config
	Capacity uint64
}

// Reserve holds the mappings of some devices until the result is closed. It fails with
// errdefs.ErrResourceExhausted if there are too few.
func (m Mappings) Reserve(disks, links int) (io.Closer, error) {
	share, err := mappings.Open(m.Config)
	if err != nil {
		return nil, err
	}
	need := uint64(disks*diskMappings + links*linkMappings)
	err = share.Change(func(others []uint64) (uint64, error) {
		if taken := sum(others); taken+need > m.Capacity-m.Capacity/unpromisedPart {
			return 0, fmt.Errorf("dom0 cannot serve more disks: zones hold %d of its %d grant mappings, "+
				"and Xen's option gnttab_max_maptrack_frames sets that number: %w",
				taken, m.Capacity, errdefs.ErrResourceExhausted)
		}
		return need, nil
	})
	if err != nil {
		return nil, errors.Join(err, share.Close())
	}
	return share, nil
}
