// Package hypervisor is all that the runtime asks of Xen. It knows nothing of
// pods or containers. Package xen implements it.
package hypervisor

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/internal/quantity"
)

// Hypervisor makes and finds domains. It is safe for concurrent use.
type Hypervisor interface {
	// Host describes the machine as it is now.
	Host() (Host, error)
	// Create builds a domain and leaves it paused, with its devices connected.
	// After a failure a part of it may remain, for Lookup to find.
	Create(spec Spec) (Domain, error)
	// Restore is Create for a domain that goes on from what Domain.Save wrote,
	// which it reads from the file's offset. The spec must have the same mode,
	// vCPUs and devices; their names and backing may differ.
	Restore(spec Spec, saved *os.File) (Domain, error)
	// Lookup finds a domain, or fails with errdefs.ErrNotFound.
	Lookup(id uuid.UUID) (Domain, error)
	// Lender is Lookup for a domain that grants its memory to others.
	Lender(id uuid.UUID) (Lender, error)
	// Spare is Lookup for a domain that has run nothing but our own code.
	Spare(id uuid.UUID) (Spare, error)
	// Close leaves all domains running. No call may be in progress.
	Close() error
}

// Domain is one virtual machine. It outlives the process that made it. Once it
// is gone its methods fail with errdefs.ErrNotFound, unless they say otherwise;
// they never act on a later domain with the same number.
type Domain interface {
	// Info describes the domain as it is now.
	Info() (Info, error)
	// Console opens the guest's console for reading. The caller closes it.
	Console(ctx context.Context) (io.ReadCloser, error)
	// Run lets a paused or suspended domain run.
	Run() error
	// Save has the guest suspend itself, and writes its memory. After a
	// failure it may or may not be suspended.
	Save(to *os.File) error
	// AttachDisk adds a disk, or gives a waiting one its device. The guest
	// finds it a moment later.
	AttachDisk(disk Disk) error
	// AwaitDisk returns once the domain holds a disk's device open.
	AwaitDisk(number uint32) error
	// SetMemory sets what the guest is asked to hold, and the most that it can.
	// It does not wait for the guest, nor check that the host has that much.
	SetMemory(target, limit quantity.Bytes) error
	// Wait blocks until the domain has ended, and returns how.
	Wait(ctx context.Context) (State, error)
	// Destroy frees the domain and its devices. Already gone is success.
	Destroy() error
}

// Lender is a domain that grants its memory to others. It has no network, and
// is reached through xenstore.
type Lender interface {
	Domain
	// Tell sets a key that the guest can read, and Ask reads one that it can
	// write. One that is absent is empty.
	Tell(key, value string) error
	Ask(key string) (string, error)
	// Lent returns how much is mapped of a run of its grants.
	Lent(first, count uint32) (quantity.Bytes, error)
}

// Spare is a domain that is not yet hostile. Its console can be opened while it runs.
type Spare interface {
	Domain
	// Rename changes the name that Xen's tools show.
	Rename(name string) error
}

// PageSize is the unit of Xen's memory.
const PageSize = 4 * quantity.KiB

// Host is the machine under the hypervisor, not dom0's share of it.
type Host struct {
	CPUs   int
	Memory quantity.Bytes
	// Dom0 is the part of Memory that dom0 has.
	Dom0 quantity.Bytes
	// Available is the free memory that no domain has been allowed to take.
	Available quantity.Bytes
	// PVH is possible only with hardware virtualization.
	PVH bool
}

// Mode is the way in which a guest is virtualized.
type Mode string

// The modes. Neither needs a device emulator.
const (
	PV  Mode = "pv"
	PVH Mode = "pvh"
)

// ParseMode checks the name of a mode.
func ParseMode(s string) (Mode, error) {
	if m := Mode(s); m == PV || m == PVH {
		return m, nil
	}
	return "", fmt.Errorf("%.40q is neither %s nor %s", s, PV, PVH)
}

// Spec describes a domain to be created.
type Spec struct {
	UUID   uuid.UUID
	Name   string
	Mode   Mode
	VCPUs  int
	Memory quantity.Bytes
	// Peak is the most memory that a restored guest has ever had.
	Peak quantity.Bytes
	// Borrowed is the most that it will map of another's memory, beside its own.
	Borrowed quantity.Bytes
	// LendablePages is how many pages it can lend at once; 0 for enough for its devices.
	LendablePages uint64
	// HostCPUs are those that the domain may run on; all if empty.
	HostCPUs []int
	// NativeTSC lets the guest read the time stamp counter even where Xen does
	// not trust that, and would trap each read.
	NativeTSC bool

	Kernel, Initramfs, Cmdline string

	Disks []Disk
	// NICs has an address for each interface. The host's ends appear in dom0's
	// first network namespace, down, under the names that Info.NIC gives.
	NICs []net.HardwareAddr
}

// Disk is a block device of dom0, lent to a domain.
type Disk struct {
	// Number is the disk's place in the guest: 0 for xvda, 1 for xvdb.
	Number uint32
	// Device is empty for a disk that waits for AttachDisk to give it one.
	Device   string
	ReadOnly bool
}

// Info is the state of a domain at one moment.
type Info struct {
	ID    uint32
	State State
	VCPUs int
	// Memory is what the domain holds, by Xen's count.
	Memory quantity.Bytes
}

// NIC names the host's end of one of the domain's interfaces.
func (i Info) NIC(index int) string { return fmt.Sprintf("vif%d.%d", i.ID, index) }

// State says whether a domain runs and, if not, why.
type State string

// The states of a domain.
const (
	Running   State = "running"
	Paused    State = "paused"
	Suspended State = "suspended"
	Crashed   State = "crashed"
	ShutDown  State = "shut down"
	Destroyed State = "destroyed"
)

// Ended reports whether the domain will never run again.
func (s State) Ended() bool { return s != Running && s != Paused && s != Suspended }
