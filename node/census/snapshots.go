package census

import (
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Sizes returns the disk space that a snapshot shares with other snapshots, pods and
// images, and the space that only it uses. Removing the snapshot frees the private part.
func Sizes(m host.Machine, s *snapshot.Snapshot) (shared, private quantity.Bytes, err error) {
	for name := range s.Files() {
		fileShared, filePrivate, err := m.Disks.Sharing(s.File(name))
		if err != nil {
			return 0, 0, err
		}
		shared += fileShared
		private += filePrivate
	}
	return shared, private, nil
}
