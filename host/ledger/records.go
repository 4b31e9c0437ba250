package ledger

import (
	"path/filepath"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/snapshotter/block"
)

// recordBallasts hold space for records. There are two, because the store may have a
// filesystem of its own.
func recordBallasts(c config.Config) []block.Ballast {
	return []block.Ballast{
		block.Ballast(filepath.Join(c.RootDir, "held-for-records")),
		block.Ballast(filepath.Join(c.StoreDir(), "held-for-records")),
	}
}

// Urgently runs a small write of records under the node's root directory. If the write
// fails with ENOSPC, Urgently frees space that is held back for this and runs it again.
// So write must be safe to repeat after a failure.
func Urgently(c config.Config, write func() error) error {
	return block.Urgently(write, recordBallasts(c)...)
}
