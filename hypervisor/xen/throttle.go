package xen

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
)

// blkback serves each disk in a thread of dom0's kernel. Linux limits such a thread's I/O like any
// other once it is in a cgroup. The limits go by device, so one cgroup serves all domains.

// Tests point these at other directories.
var (
	cgroupRoot = "/sys/fs/cgroup"
	procfs     = "/proc"
)

func diskGroup(file string) string { return filepath.Join(cgroupRoot, "edera-disks", file) }

// limitDevice sets the rate for a device. It replaces that of the device's previous user.
func limitDevice(device uint64, rate hypervisor.DiskRate) error {
	orMax := func(n uint64) string {
		if n == 0 {
			return "max"
		}
		return strconv.FormatUint(n, 10)
	}
	limits := fmt.Appendf(nil, "%d:%d rbps=%[3]s wbps=%[3]s riops=%[4]s wiops=%[4]s",
		unix.Major(device), unix.Minor(device), orMax(uint64(rate.Bytes)), orMax(rate.Requests))
	err := os.WriteFile(diskGroup("io.max"), limits, 0)
	if rate == (hypervisor.DiskRate{}) {
		return nil // The group may not exist, and a partition can have no limit.
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		if err = makeDiskGroup(); err == nil {
			err = os.WriteFile(diskGroup("io.max"), limits, 0)
		}
	}
	if err != nil {
		return fmt.Errorf("limit the rate of a disk, which needs the io controller of cgroup v2: %w", err)
	}
	return nil
}

func makeDiskGroup() error {
	if err := os.WriteFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"), []byte("+io"), 0); err != nil {
		return err
	}
	return os.MkdirAll(diskGroup(""), 0o755)
}

// diskThreads finds the threads that serve the disks of one domain.
type diskThreads struct {
	domain uint32
	// known has the kernel's threads that have been looked at.
	known map[string]bool
}

// sweep moves the domain's new threads into the cgroup, if there is one.
func (t *diskThreads) sweep() error {
	if _, err := os.Stat(diskGroup("")); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	threads, err := kernelThreads()
	if err != nil {
		return err
	}
	for pid := range threads {
		threads[pid] = t.known[pid] || t.adopt(pid)
	}
	t.known = threads
	return nil
}

// kernelThreads returns the set of the ids of the kernel's threads.
func kernelThreads() (map[string]bool, error) {
	// All threads of the kernel are children of the second.
	children, err := os.ReadFile(filepath.Join(procfs, "2/task/2/children"))
	threads := map[string]bool{}
	for pid := range strings.FieldsSeq(string(children)) {
		threads[pid] = true
	}
	return threads, err
}

// adopt moves a thread if it is the domain's. It returns false if the thread must be looked at again.
func (t *diskThreads) adopt(pid string) bool {
	name, _ := os.ReadFile(filepath.Join(procfs, pid, "comm")) // The thread may be gone.
	if !strings.HasPrefix(string(name), fmt.Sprint(t.domain, ".")) {
		return string(name) != "kthreadd\n" // A new thread has its parent's name at first.
	}
	// Linux refuses to move a thread that has yet to run.
	return os.WriteFile(diskGroup("cgroup.procs"), []byte(pid), 0) == nil
}
