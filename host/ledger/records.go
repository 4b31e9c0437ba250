package ledger

import (
	"errors"
	"path/filepath"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// heldForRecords is the size of each of the RecordBallasts.
const heldForRecords = 16 * quantity.MiB

// RecordBallasts hold space for records. There are two, because the store may have a
// filesystem of its own.
func RecordBallasts(c config.Config) []block.Ballast {
	return []block.Ballast{
		block.Ballast(filepath.Join(c.RootDir, "held-for-records")),
		block.Ballast(filepath.Join(c.StoreDir(), "held-for-records")),
	}
}

// Urgently runs a small write of records under the node's root directory. If the write
// fails with ENOSPC, Urgently frees space that is held back for this and runs it again.
// So write must be safe to repeat after a failure.
func Urgently(c config.Config, write func() error) error {
	return block.Urgently(write, RecordBallasts(c)...)
}

// holdForRecords fills the ballasts of Urgently, where there is plenty of room for that.
func (s Space) holdForRecords() (err error) {
	for _, b := range RecordBallasts(s.Config) {
		if b.Size() >= heldForRecords {
			continue
		}
		_, free, failure := s.Disks.Space(filepath.Dir(string(b)))
		if failure == nil && free > 2*heldForRecords {
			failure = b.Fill(heldForRecords)
		}
		err = errors.Join(err, failure)
	}
	return err
}
