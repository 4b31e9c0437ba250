// Package keeper runs the domains that hold a snapshot's memory for its PVH
// children to map. guest/frames/keeper.c is what they run.
//
// No process looks after a keeper. It is a domain, and a directory with a file
// for each child: the first child's shim starts it, and whoever cleans up after
// the last destroys it. Frames that a child has mapped outlive their keeper.
package keeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/flock"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	// Initramfs is the name of a keeper's, beside a kernel.
	Initramfs = "keeper"

	// maxSeats is how many children one keeper has at most. Further ones get another.
	maxSeats = 64
	// maxLendablePages is about as many as Linux can keep track of.
	maxLendablePages = 30_000_000
	// diskPages is for the keeper's disk.
	diskPages = 8192
)

// The keys of a keeper, which guest/frames/keeper.c describes.
const (
	pagesKey    = "pages"
	childrenKey = "children"
)

// Keepers are those of one node.
type Keepers struct {
	Hypervisor hypervisor.Hypervisor
	Config     config.Config
	// Disks is needed only by Join.
	Disks host.Disks
}

func (k Keepers) root() string { return filepath.Join(k.Config.StateDir, "keepers") }

func (k Keepers) dir(keeper uuid.UUID) string { return filepath.Join(k.root(), keeper.String()) }

// lock is held for every change, and never while a keeper is waited for.
func (k Keepers) lock() (*os.File, error) {
	if err := os.MkdirAll(k.root(), 0o700); err != nil {
		return nil, err
	}
	return flock.Exclusive(k.root())
}

// seats is how many children a keeper of that much memory can have.
func seats(size quantity.Bytes) int {
	return int(min(maxSeats, maxLendablePages/(size/hypervisor.PageSize)))
}

// Worthwhile reports whether the children of a snapshot are to have a keeper.
func Worthwhile(c config.SharingSettings, size quantity.Bytes) bool {
	return c.Enabled && size >= max(c.MinSize, hypervisor.PageSize) && seats(size) > 1
}

// identify names the nth keeper of a snapshot. An archive can claim any id, so
// this goes by the file, whose inode stays in use for as long as the keeper lives.
func identify(s *snapshot.Snapshot, n int) (uuid.UUID, error) {
	info, err := swapFile(s).Stat()
	if err != nil {
		return uuid.Nil, err
	}
	file := info.Sys().(*syscall.Stat_t)
	return uuid.NewSHA1(uuid.NameSpaceURL, fmt.Appendf(nil, "edera-keeper:%s/%s/%d/%d/%d", s.Namespace, s.ID, file.Dev, file.Ino, n)), nil
}

func swapFile(s *snapshot.Snapshot) *os.File { return s.File(snapshot.DiskFile(snapshot.SwapDisk)) }

// Create builds a domain, unless Xen is short of memory.
type Create func(hypervisor.Spec) error

// Join gives a child a seat at a keeper of its snapshot, and starts one if need
// be. Leave must follow, after a failure too.
func (k Keepers) Join(s *snapshot.Snapshot, child uuid.UUID, domain uint32, create Create) error {
	held, err := k.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	var id uuid.UUID
	for n, full := 0, true; full; n++ {
		if id, err = identify(s, n); err != nil {
			return err
		}
		taken, err := block.Names(k.dir(id))
		if err != nil {
			return err
		}
		full = len(taken) >= seats(s.Zone.Shareable)
	}
	if err := k.record(id, child, seat{Domain: domain, Size: s.Zone.Shareable}); err != nil {
		return err
	}
	keeper, err := k.live(id)
	if errdefs.IsNotFound(err) {
		keeper, err = k.start(id, s, create)
	}
	if err != nil {
		return err
	}
	return errors.Join(k.publish(keeper, id, uuid.Nil), keeper.Run())
}

// live finds a keeper that can still answer, and clears away one that cannot.
func (k Keepers) live(id uuid.UUID) (hypervisor.Lender, error) {
	keeper, err := k.Hypervisor.Lender(id)
	if err != nil {
		return nil, err
	}
	info, err := keeper.Info()
	if err != nil || !info.State.Ended() {
		return keeper, err
	}
	if err := keeper.Destroy(); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("the keeper has %s: %w", info.State, errdefs.ErrNotFound)
}

func (k Keepers) start(id uuid.UUID, s *snapshot.Snapshot, create Create) (hypervisor.Lender, error) {
	// By its descriptor, since the snapshot may have been removed or replaced.
	disk, err := k.Disks.Attach(fmt.Sprintf("/proc/self/fd/%d", swapFile(s).Fd()), true)
	if err != nil {
		return nil, err
	}
	spec := k.spec(id, s.Zone.Shareable)
	spec.Disks = []hypervisor.Disk{{Device: disk.Name(), ReadOnly: true}}
	defer disk.Close()
	if err := create(spec); err != nil {
		return nil, err
	}
	keeper, err := k.Hypervisor.Lender(id)
	if err != nil {
		return nil, err
	}
	// The loop device goes with its last user, which must be blkback by then.
	if err := errors.Join(keeper.AwaitDisk(0), keeper.Tell(pagesKey, fmt.Sprint(uint64(s.Zone.Shareable/hypervisor.PageSize)))); err != nil {
		return nil, errors.Join(err, keeper.Destroy())
	}
	return keeper, nil
}

func (k Keepers) spec(id uuid.UUID, size quantity.Bytes) hypervisor.Spec {
	const kernel, bytesPerGrant = 88 * quantity.MiB, 5
	c := k.Config.Zone
	grants := uint64(seats(size))*uint64(size/hypervisor.PageSize) + diskPages
	dir := filepath.Join(c.KernelDir, c.Kernel)
	return hypervisor.Spec{
		UUID: id, Name: fmt.Sprintf("edera-keeper-%.8s", id), Mode: hypervisor.PVH, VCPUs: 1, HostCPUs: c.HostCPUs.Numbers(), NativeTSC: c.NativeTSC,
		Memory: (kernel + size + size/40 + quantity.Bytes(grants*bytesPerGrant)).RoundUp(quantity.MiB), LendablePages: grants,
		Kernel: filepath.Join(dir, "vmlinux"), Initramfs: filepath.Join(dir, Initramfs),
		Cmdline: c.Cmdline("transparent_hugepage=never swiotlb=noforce"),
	}
}

// publish tells a keeper who its children are, but for one.
func (k Keepers) publish(keeper hypervisor.Lender, id, except uuid.UUID) error {
	children, err := block.UUIDs(k.dir(id))
	var domains []string
	for _, child := range children {
		// One that cannot be read is of a shim that died as it wrote.
		if s, err := k.seat(id, child); err == nil && child != except {
			domains = append(domains, strconv.Itoa(int(s.Domain)))
		}
	}
	return errors.Join(err, keeper.Tell(childrenKey, strings.Join(domains, " ")))
}

// Leave gives up a child's seat, if it has one. The last child takes the keeper along.
func (k Keepers) Leave(child uuid.UUID) error {
	id, err := k.of(child)
	if errdefs.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	held, err := k.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	children, err := block.UUIDs(k.dir(id))
	if err != nil {
		return err
	}
	last := len(children) == 1 && children[0] == child
	keeper, err := k.live(id)
	if err == nil && last {
		err = keeper.Destroy()
	} else if err == nil {
		err = k.publish(keeper, id, child)
	}
	// The seat goes last, so that whoever comes after a failure finds the keeper.
	switch {
	case err != nil && !errdefs.IsNotFound(err):
		return err
	case last:
		return os.RemoveAll(k.dir(id))
	}
	return os.RemoveAll(k.seatFile(id, child))
}

// each visits the keepers that exist. One may go away meanwhile.
func (k Keepers) each(visit func(uuid.UUID, hypervisor.Lender) error) error {
	ids, err := block.UUIDs(k.root())
	if err != nil {
		return err
	}
	for _, id := range ids {
		keeper, err := k.Hypervisor.Lender(id)
		if err == nil {
			err = visit(id, keeper)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// Memory returns what the keepers hold together.
func (k Keepers) Memory() (total quantity.Bytes, err error) {
	err = k.each(func(_ uuid.UUID, keeper hypervisor.Lender) error {
		info, err := keeper.Info()
		total += info.Memory
		return err
	})
	return total, err
}

// Exclude sees to it that a new domain inherits no grants with its number. That
// takes a keeper that has missed a child's end for as long as Xen needs to use
// all other numbers, so such a one is destroyed.
func (k Keepers) Exclude(domain uint32) error {
	return k.each(func(id uuid.UUID, keeper hypervisor.Lender) error {
		report, err := keeper.Ask(childrenKey)
		if _, granted := firstRef(report, domain); err == nil && (granted || k.seated(id, domain)) {
			return keeper.Destroy()
		}
		return err
	})
}
