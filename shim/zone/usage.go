package zone

import (
	"os"
	"syscall"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// DiskState is what dom0 sees of a zone's data disk, whatever the guest says.
type DiskState struct {
	// Size is the most that the disk can hold, and Allocated how much of it has blocks in the store.
	Size, Allocated quantity.Bytes
	// Modified is the time of the latest write.
	Modified time.Time
}

// LeastInFiles returns how much the files on the disk must take at least. It leaves out the
// filesystem's own tables, whose blocks stay allocated when files are deleted.
func (d DiskState) LeastInFiles() quantity.Bytes {
	return d.Allocated.Minus(block.Overhead(d.Size))
}

// DiskState looks at the file of the zone's data disk.
func (z *Zone) DiskState() (DiskState, error) {
	info, err := os.Stat(z.diskFile(snapshot.DataDisk))
	if err != nil {
		return DiskState{}, err
	}
	return DiskState{
		Size:      quantity.Bytes(info.Size()),
		Allocated: quantity.Bytes(info.Sys().(*syscall.Stat_t).Blocks) * 512,
		Modified:  info.ModTime(),
	}, nil
}

// Store returns the node's store.
func (s *site) Store() *block.Store { return s.store }
