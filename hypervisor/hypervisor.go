// Package hypervisor defines the operations that the runtime needs from Xen. It knows
// nothing about pods or containers. Package xen implements it.
package hypervisor

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/edera-shim/edera/internal/quantity"
)

// Hypervisor creates and finds domains. It is safe for concurrent use.
type Hypervisor interface {
	// Host describes the machine as it is now.
	Host() (Host, error)
	// Create builds a domain and leaves it paused, with its devices connected. After a
	// failure a partly built domain may remain. The caller can find it with Lookup.
	Create(spec Spec) (Domain, error)
	// Restore is like Create, but the domain continues from the state that Domain.Save wrote.
	// It reads that state from the file's current offset. The spec must have the same mode,
	// vCPUs and devices as the saved domain. Their names and backing devices may differ.
	// It refuses a state that is out of proportion to the spec, or that needs another CPU.
	Restore(spec Spec, saved *os.File) (Domain, error)
	// Prepare does ahead the part of a Restore that needs no saved state. It takes only PV, and ignores
	// spec.Memory. spec.Peak is the most that the saved guest may have had, and the disks have no devices.
	// After a failure a partly built domain may remain, as with Create.
	Prepare(spec Spec) (Blank, error)
	// Lookup finds a domain, or fails with errdefs.ErrNotFound.
	Lookup(id uuid.UUID) (Domain, error)
	// Lender is like Lookup, for a domain that shares its memory through grant references.
	Lender(id uuid.UUID) (Lender, error)
	// Spare is like Lookup, for a domain that has run only the runtime's own code.
	Spare(id uuid.UUID) (Spare, error)
	// Close disconnects from the hypervisor and leaves all domains running. No other call
	// may be in progress.
	Close() error
}

// Domain is one virtual machine. It outlives the process that created it. Once it is gone,
// its methods fail with errdefs.ErrNotFound unless they say otherwise. They never act on a
// later domain that has the same id.
type Domain interface {
	// Info describes the domain as it is now.
	Info() (Info, error)
	// Console opens the guest's console for reading. The caller closes it.
	Console(ctx context.Context) (io.ReadCloser, error)
	// Run lets a paused or suspended domain run.
	Run() error
	// Pause stops the domain's vCPUs until Unpause, without the guest's help. Requests that
	// its devices already have still complete. Pausing a paused domain changes nothing.
	Pause() error
	// Unpause undoes Pause. Unlike Run, it leaves a suspended domain suspended.
	Unpause() error
	// Save asks the guest to suspend itself, and writes its memory to the file. After a
	// failure the guest may or may not be suspended. The time and the file's size are bounded
	// by the domain's size, and Destroy ends the call.
	Save(to *os.File) error
	// AttachDisk adds a disk, or supplies the device of a disk that was created without one.
	// The guest sees the disk shortly after the call returns.
	AttachDisk(disk Disk) error
	// AwaitDisk returns once the domain holds a disk's device open.
	AwaitDisk(number uint32) error
	// SetMemory asks the guest to hold target bytes, and lets it hold at most limit. It does
	// not wait for the guest, and does not check that the host has that much memory.
	SetMemory(target, limit quantity.Bytes) error
	// SetCPU sets what the domain gets of the host's CPUs.
	SetCPU(share CPUShare) error
	// Throttle holds the domain to the rates of its disks, until ctx ends.
	Throttle(ctx context.Context) error
	// Wait blocks until the domain has ended, and returns its final state.
	Wait(ctx context.Context) (State, error)
	// Destroy frees the domain and its devices. It succeeds if the domain is already gone.
	Destroy() error
}

// A Blank is a paused domain that has its devices, and no memory yet. Lookup finds it like any other.
type Blank interface {
	// Info describes the domain as it is now.
	Info() (Info, error)
	// Restore is Hypervisor.Restore into this domain, whose own spec must hold this one. It may be called once.
	Restore(spec Spec, saved *os.File) (Domain, error)
	// Close frees what this process has for a Restore. The caller must also destroy the domain.
	Close() error
}

// BlankMemory is what a Blank may take of the host's memory.
const BlankMemory = quantity.MiB

// Lender is a domain that shares its memory with other domains through grant references.
// It has no network, so the host communicates with it through xenstore.
type Lender interface {
	Domain
	// Tell sets a key that the guest can read.
	Tell(key, value string) error
	// Ask reads a key that the guest can write. A missing key reads as empty.
	Ask(key string) (string, error)
	// Lent returns how much memory is mapped through count grant references, starting at first.
	Lent(first, count uint32) (quantity.Bytes, error)
}

// Spare is a domain that has not run any code of a pod, and so is still trusted. Unlike
// with other domains, its console can be opened while it runs.
type Spare interface {
	Domain
	// Rename changes the name that Xen's tools show.
	Rename(name string) error
}

// PageSize is the unit of Xen's memory.
const PageSize = 4 * quantity.KiB

// Host describes the whole machine, rather than the part of it that dom0 has.
type Host struct {
	CPUs   int
	Memory quantity.Bytes
	// Dom0 is the part of Memory that dom0 has, and Dom0CPUs the number of its vCPUs that are online.
	Dom0     quantity.Bytes
	Dom0CPUs int
	// Available is the free memory minus what existing domains are still allowed to take.
	Available quantity.Bytes
	// Held is what Available leaves out for each domain other than dom0.
	Held map[uuid.UUID]quantity.Bytes
	// Mappings is how many pages of other domains dom0 can map at once, for all of their devices.
	Mappings uint64
	// PVH is true if the host can run PVH domains, which need hardware virtualization.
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
	// Borrowed is the most memory that the domain will map from a Lender, in addition to its own.
	Borrowed quantity.Bytes
	// LendablePages is how many grant references the domain can have at once. Zero selects
	// the default, which is enough for its devices.
	LendablePages uint64
	// HostCPUs are the CPUs that the domain may run on. An empty list allows all of them.
	HostCPUs []int
	// NativeTSC lets the guest read the time stamp counter directly, even on a host where
	// Xen does not trust the counter and would trap each read.
	NativeTSC bool

	Kernel, Initramfs, Cmdline string

	Disks []Disk
	// NICs has a MAC address for each network interface. The host's end of each interface
	// appears in dom0's initial network namespace. It is down, and Info.NIC gives its name.
	NICs []net.HardwareAddr
	// LinkRate is how much the domain may send on each interface in a second. Zero means no limit.
	LinkRate quantity.Bytes
}

// Holds reports whether a Blank that was prepared with s can be restored with other.
func (s Spec) Holds(other Spec) bool {
	for _, disk := range s.Disks {
		if !slices.ContainsFunc(other.Disks, func(d Disk) bool { return d.Number == disk.Number }) {
			return false
		}
	}
	same := s.UUID == other.UUID && s.Mode == other.Mode && s.VCPUs == other.VCPUs && len(s.NICs) == len(other.NICs)
	return same && other.Borrowed == 0 && max(other.Memory, other.Peak) <= s.Peak
}

// The weights of a vCPU that is to get a whole CPU, and of one of dom0's.
const (
	FullWeight = 256
	Dom0Weight = 4 * FullWeight
)

// CPUShare is a domain's part of the host's CPUs.
type CPUShare struct {
	// Weight divides a busy CPU among the vCPUs that want it. Each vCPU has the whole weight.
	Weight int
	// Cap is the most that all vCPUs get together, in percent of one CPU. Zero means no limit.
	Cap int
}

// DiskRate limits what a disk reads in a second, and likewise what it writes. Zero means no limit.
type DiskRate struct {
	Bytes    quantity.Bytes
	Requests uint64
}

// Disk is a block device of dom0 that is attached to a domain.
type Disk struct {
	// Number is the disk's place in the guest: 0 for xvda, 1 for xvdb.
	Number uint32
	// Device is the path of the device. If it is empty, AttachDisk can supply it later.
	Device   string
	ReadOnly bool
	// Rate applies while Domain.Throttle runs.
	Rate DiskRate
}

// Info is the state of a domain at one moment.
type Info struct {
	ID    uint32
	State State
	VCPUs int
	// Memory is what the domain holds, by Xen's count.
	Memory quantity.Bytes
	// CPUTime is how long its vCPUs have run together.
	CPUTime time.Duration
	// Idle is set if all of its vCPUs wait for an event. One that waits for a CPU of the host is not idle.
	Idle bool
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
