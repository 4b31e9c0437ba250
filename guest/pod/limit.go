package pod

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	agent "github.com/edera-shim/edera/proto/agent/v1"
)

// diskLimit hides free blocks of an ext4 filesystem from all programs, even those of root.
// It does so by raising reserved_clusters, which ext4 checks before it accepts a write
// into the page cache. Writing back what it has accepted is not affected.
type diskLimit struct {
	mu sync.Mutex
	// dir has the filesystem's attributes in sysfs.
	dir string
	// least is what ext4 reserves for itself.
	least uint64
}

var dataLimit diskLimit

func (l *diskLimit) init(disk string) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dir = filepath.Join("/sys/fs/ext4", filepath.Base(disk))
	l.least, err = l.read("reserved_clusters")
	return err
}

func (l *diskLimit) read(attribute string) (uint64, error) {
	text, err := os.ReadFile(filepath.Join(l.dir, attribute))
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// LimitDisk lets at most room more bytes of new data reach the data disk.
func LimitDisk(room uint64) error {
	l := &dataLimit
	l.mu.Lock()
	defer l.mu.Unlock()
	// These blocks are still only in the page cache. statfs does not count them as free.
	pending, err := l.read("delayed_allocation_blocks")
	if err != nil {
		return err
	}
	var st unix.Statfs_t
	if err := unix.Statfs(agent.DataDir, &st); err != nil {
		return &os.PathError{Op: "statfs", Path: agent.DataDir, Err: err}
	}
	unallocated := min(st.Bfree+pending, st.Blocks)
	hidden := unallocated - min(unallocated, room/uint64(st.Bsize))
	return os.WriteFile(filepath.Join(l.dir, "reserved_clusters"), fmt.Append(nil, max(hidden, l.least)), 0)
}

// LiftDiskLimit undoes LimitDisk.
func LiftDiskLimit() error { return LimitDisk(math.MaxUint64) }
