package share

import (
	"strings"
	"syscall"

	api "github.com/edera-shim/edera/proto/share/v1"
)

// The users of an SQLite database in WAL mode share memory through a file whose name ends in "-shm".
// Two kernels cannot do that, and would lose transactions without an error. So a zone's locks on such
// a file form a pool: they count only within the zone, and while there is any, the host has one
// exclusive lock on the whole file for all of them. A second pod then finds the database locked.

// isPooled reports whether the locks of a new holder belong to a pool.
func (c *claim) isPooled() bool {
	name, _ := c.node.Parent()
	return strings.HasSuffix(name, "-shm") && c.file.writable && !c.flock
}

// poolMate returns a holder other than h that has the pool's lock on a file, or nil. The caller
// holds turn or mu.
func (v *volume) poolMate(n *node, h *holder) *holder {
	for _, other := range v.holders[n] {
		if other != h && other.pooled && !v.lost[other] {
			return other
		}
	}
	return nil
}

// onHost returns what the host must do for one of the holder's locks.
func (h *holder) onHost(r api.Range) api.Range {
	switch {
	case !h.pooled:
		return r
	case r.Type == syscall.F_UNLCK:
		return everything
	}
	return api.Range{Last: api.End, Type: syscall.F_WRLCK}
}
