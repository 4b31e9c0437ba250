// Package keeper runs keepers. A keeper is a domain that holds a snapshot's memory, which
// the snapshot's PVH children map. Its program is guest/frames/keeper.c.
//
// No process supervises a keeper. It consists of a domain and a directory that has one
// slot file for each child. The shim of the first child starts the keeper, and the process
// that cleans up after the last child destroys it. Frames that a child has mapped stay
// valid after the keeper is destroyed.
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
	// Initramfs is the file name of the keeper's initramfs, in the kernel's directory.
	Initramfs = "keeper"

	// maxSlots is the most children that one keeper serves. Further children get another keeper.
	maxSlots = 64
	// maxLendablePages is roughly the most grant references that Linux can track.
	maxLendablePages = 30_000_000
	// diskPages is the number of grant references that are set aside for the keeper's disk.
	diskPages = 8192
)

// These are a keeper's xenstore keys. guest/frames/keeper.c describes them.
const (
	pagesKey    = "pages"
	childrenKey = "children"
)

// Keepers manages the keepers of one node.
type Keepers struct {
	Hypervisor hypervisor.Hypervisor
	Config     config.Config
	// Disks is needed only by Join.
	Disks host.Disks
}

func (k Keepers) root() string { return filepath.Join(k.Config.StateDir, "keepers") }

func (k Keepers) dir(keeper uuid.UUID) string { return filepath.Join(k.root(), keeper.String()) }

// lock takes the lock that guards every change to the keepers. It must not be held while
// waiting for a keeper to answer.
func (k Keepers) lock() (*os.File, error) {
	if err := os.MkdirAll(k.root(), 0o700); err != nil {
		return nil, err
	}
	return flock.Exclusive(k.root())
}

// slots returns how many children a keeper can serve if it shares size bytes with each.
func slots(size quantity.Bytes) int {
	return int(min(maxSlots, maxLendablePages/(size/hypervisor.PageSize)))
}

// Worthwhile reports whether a snapshot with size bytes of shareable memory should get a keeper.
func Worthwhile(c config.SharingSettings, size quantity.Bytes) bool {
	return c.Enabled && size >= max(c.MinSize, hypervisor.PageSize) && slots(size) > 1
}

// identify returns the UUID of a snapshot's nth keeper. An imported archive can claim any
// snapshot id, so the UUID also depends on the inode of the swap file. That inode cannot be
// reused while the keeper has the file open.
func identify(s *snapshot.Snapshot, n int) (uuid.UUID, error) {
	info, err := swapFile(s).Stat()
	if err != nil {
		return uuid.Nil, err
	}
	file := info.Sys().(*syscall.Stat_t)
	name := fmt.Appendf(nil, "edera-keeper:%s/%s/%d/%d/%d", s.Namespace, s.ID, file.Dev, file.Ino, n)
	return uuid.NewSHA1(uuid.NameSpaceURL, name), nil
}

func swapFile(s *snapshot.Snapshot) *os.File { return s.File(snapshot.DiskFile(snapshot.SwapDisk)) }

// Create is a function that builds a domain. It fails if Xen has too little memory.
type Create func(hypervisor.Spec) error

// Join gives a child a slot at a keeper of its snapshot, and starts the keeper if necessary.
// The child's domain need not exist yet. The caller must call Leave later, even if Join fails.
func (k Keepers) Join(s *snapshot.Snapshot, child uuid.UUID, create Create) error {
	held, err := k.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	id, err := k.withFreeSlot(s)
	if err != nil {
		return err
	}
	if err := k.writeSlot(id, child, slot{Size: s.Zone.Shareable}); err != nil {
		return err
	}
	keeper, err := k.live(id)
	if errdefs.IsNotFound(err) {
		keeper, err = k.start(id, s, create)
	}
	if err != nil {
		return err
	}
	if err := k.publish(keeper, id, uuid.Nil); err != nil {
		return err
	}
	return keeper.Run()
}

// Admit has the keeper that a child has joined grant its frames to the child's domain.
func (k Keepers) Admit(child uuid.UUID, domain uint32) error {
	held, err := k.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	id, err := k.keeperOf(child)
	if err != nil {
		return err
	}
	s, err := k.readSlot(id, child)
	if err != nil {
		return err
	}
	s.Domain = domain
	if err := k.writeSlot(id, child, s); err != nil {
		return err
	}
	keeper, err := k.live(id)
	if err != nil {
		return err
	}
	return k.publish(keeper, id, uuid.Nil)
}

// withFreeSlot returns the UUID of a snapshot's first keeper that is not full. That keeper
// may not exist yet.
func (k Keepers) withFreeSlot(s *snapshot.Snapshot) (uuid.UUID, error) {
	for n := 0; ; n++ {
		id, err := identify(s, n)
		if err != nil {
			return uuid.Nil, err
		}
		taken, err := block.Names(k.dir(id))
		if err != nil {
			return uuid.Nil, err
		}
		if len(taken) < slots(s.Zone.Shareable) {
			return id, nil
		}
	}
}

// live returns a keeper's domain. If the domain has ended, live destroys it and returns
// errdefs.ErrNotFound.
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
	// Attach the file through its descriptor, because the snapshot may have been removed or replaced.
	path := fmt.Sprintf("/proc/self/fd/%d", swapFile(s).Fd())
	sector, err := k.Disks.SectorSize(path)
	if err != nil {
		return nil, err
	}
	disk, err := k.Disks.Attach(path, true, sector)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	spec := k.spec(id, s.Zone.Shareable)
	spec.Disks = []hypervisor.Disk{{Device: disk.Name(), ReadOnly: true}}
	if err := create(spec); err != nil {
		return nil, err
	}
	keeper, err := k.Hypervisor.Lender(id)
	if err != nil {
		return nil, err
	}
	// The loop device is detached when its last user closes it, so blkback must open it before we return.
	if err := keeper.AwaitDisk(0); err != nil {
		return nil, errors.Join(err, keeper.Destroy())
	}
	pages := uint64(s.Zone.Shareable / hypervisor.PageSize)
	if err := keeper.Tell(pagesKey, fmt.Sprint(pages)); err != nil {
		return nil, errors.Join(err, keeper.Destroy())
	}
	return keeper, nil
}

// spec describes the domain of a keeper that shares size bytes.
func (k Keepers) spec(id uuid.UUID, size quantity.Bytes) hypervisor.Spec {
	const kernel = 88 * quantity.MiB
	c := k.Config.Zone
	// Linux keeps a list of the references. Without XEN_UNPOPULATED_ALLOC, which only the stock kernel
	// is known to have, it also gives up pages of its own to make room for Xen's table of them.
	bytesPerRef := uint64(5)
	if c.Kernel != config.StockKernel {
		bytesPerRef += 8
	}
	// Each child needs its own grant reference for each page.
	refs := uint64(slots(size))*uint64(size/hypervisor.PageSize) + diskPages
	dir := filepath.Join(c.KernelDir, c.Kernel)
	return hypervisor.Spec{
		UUID:          id,
		Name:          fmt.Sprintf("edera-keeper-%.8s", id),
		Mode:          hypervisor.PVH,
		VCPUs:         1,
		HostCPUs:      c.HostCPUs.Numbers(),
		NativeTSC:     c.NativeTSC,
		Memory:        (kernel + size + size/40 + quantity.Bytes(refs*bytesPerRef)).RoundUp(quantity.MiB),
		LendablePages: refs,
		Kernel:        filepath.Join(dir, "vmlinux"),
		Initramfs:     filepath.Join(dir, Initramfs),
		Cmdline:       c.Cmdline("transparent_hugepage=never swiotlb=noforce"),
	}
}

// publish sends a keeper the domain ids of all its children other than except.
func (k Keepers) publish(keeper hypervisor.Lender, id, except uuid.UUID) error {
	children, err := block.UUIDs(k.dir(id))
	var domains []string
	for _, child := range children {
		// An unreadable slot was left by a shim that died while writing it.
		if s, err := k.readSlot(id, child); err == nil && s.Domain != 0 && child != except {
			domains = append(domains, strconv.Itoa(int(s.Domain)))
		}
	}
	return errors.Join(err, keeper.Tell(childrenKey, strings.Join(domains, " ")))
}

// Leave frees a child's slot, if it has one. It destroys the keeper when the last child leaves.
func (k Keepers) Leave(child uuid.UUID) error {
	id, err := k.keeperOf(child)
	if errdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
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
	// Remove the slot last, so that a retry after a failure can still find the keeper.
	switch {
	case err != nil && !errdefs.IsNotFound(err):
		return err
	case last:
		return os.RemoveAll(k.dir(id))
	}
	return os.RemoveAll(k.slotFile(id, child))
}

// each calls visit for every keeper. It skips a keeper that is destroyed in the meantime.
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

// Memory returns the total memory that the keepers hold.
func (k Keepers) Memory() (total quantity.Bytes, err error) {
	err = k.each(func(_ uuid.UUID, keeper hypervisor.Lender) error {
		info, err := keeper.Info()
		total += info.Memory
		return err
	})
	return total, err
}

// Exclude makes sure that a new domain does not inherit the grant references of an earlier
// domain with the same id. That can happen only if a keeper has missed the end of a child
// for as long as Xen takes to use all other ids. Exclude destroys such a keeper.
func (k Keepers) Exclude(domain uint32) error {
	return k.each(func(id uuid.UUID, keeper hypervisor.Lender) error {
		report, err := keeper.Ask(childrenKey)
		if err != nil {
			return err
		}
		if _, hasRefs := firstRef(report, domain); hasRefs || k.hasSlot(id, domain) {
			return keeper.Destroy()
		}
		return nil
	})
}
