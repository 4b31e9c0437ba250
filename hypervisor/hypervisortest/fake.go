// Package hypervisortest has a hypervisor for tests, and the contract that both
// it and Xen must meet.
//
// The fake keeps its domains in memory and never blocks in a system call, so it
// works under testing/synctest. Each of its calls is a step, named "xen." and the
// method, that a test can fail or stall.
package hypervisortest

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/quantity"
)

// Guest is the program in a domain of the fake.
type Guest interface {
	// Run is called when the domain begins to run, and again after each Suspend.
	Run()
	// Suspend stops the guest, and returns its memory. A pause calls it too.
	Suspend() []byte
	// Stop is called once, when the domain is destroyed.
	Stop()
}

// A Loader makes the guest of a new domain. memory is what Guest.Suspend has
// returned, or nil for a domain that boots.
type Loader func(d *Domain, memory []byte) (Guest, error)

// Fake implements hypervisor.Hypervisor. Any number of callers may share and close it.
type Fake struct {
	faults *faulttest.Injector
	load   Loader

	// mu guards what follows, and the mutable fields of all domains.
	mu      broadcast.Mutex
	host    hypervisor.Host
	lastID  uint32
	domains []*Domain
}

// New returns a hypervisor with no domains. All of the host's memory beyond
// dom0's is free.
func New(host hypervisor.Host, faults *faulttest.Injector, load Loader) *Fake {
	return &Fake{host: host, faults: faults, load: load}
}

// step has no context, because libxl's calls cannot be cancelled either.
func (f *Fake) step(name string) error { return f.faults.Reach(context.Background(), "xen."+name) }

// Domains lists the domains that exist, oldest first.
func (f *Fake) Domains() []*Domain {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.domains)
}

// LeaveFree changes the host's size, so that exactly that much memory is available.
func (f *Fake) LeaveFree(free quantity.Bytes) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.host.Memory = f.promised() + free
}

// SetMappings changes how many pages dom0 can map.
func (f *Fake) SetMappings(mappings uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.host.Mappings = mappings
}

// promised is the memory that domains hold or may take. The caller holds mu.
func (f *Fake) promised() quantity.Bytes {
	total := f.host.Dom0
	for _, d := range f.domains {
		total += max(d.limit, d.memory)
	}
	return total
}

// Host implements hypervisor.Hypervisor.
func (f *Fake) Host() (hypervisor.Host, error) {
	if err := f.step("Host"); err != nil {
		return hypervisor.Host{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	host := f.host
	host.Available = host.Memory.Minus(f.promised())
	host.Held = map[uuid.UUID]quantity.Bytes{}
	for _, d := range f.domains {
		host.Held[d.Spec.UUID] = max(d.limit, d.memory)
	}
	return host, nil
}

// Create implements hypervisor.Hypervisor.
func (f *Fake) Create(spec hypervisor.Spec) (hypervisor.Domain, error) {
	if err := f.step("Create"); err != nil {
		return nil, err
	}
	if _, err := os.Stat(spec.Kernel); err != nil {
		return nil, err
	}
	return f.create(spec, nil)
}

// Restore implements hypervisor.Hypervisor.
func (f *Fake) Restore(spec hypervisor.Spec, saved *os.File) (hypervisor.Domain, error) {
	if err := f.step("Restore"); err != nil {
		return nil, err
	}
	memory, err := readSaved(spec, saved)
	if err != nil {
		return nil, err
	}
	return f.create(spec, memory)
}

// create leaves the domain behind if it fails late, as the interface allows.
func (f *Fake) create(spec hypervisor.Spec, memory []byte) (hypervisor.Domain, error) {
	d, err := f.allocate(spec)
	if err != nil {
		return nil, err
	}
	if err := f.step("ConnectDevices"); err != nil {
		return nil, err
	}
	return f.populate(d, memory)
}

// populate gives a domain its guest.
func (f *Fake) populate(d *Domain, memory []byte) (hypervisor.Domain, error) {
	guest, err := f.load(d, memory)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	d.guest = guest
	return d, nil
}

func (f *Fake) allocate(spec hypervisor.Spec) (*Domain, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.ContainsFunc(f.domains, func(d *Domain) bool { return d.name == spec.Name }) {
		return nil, fmt.Errorf("a domain named %q exists already", spec.Name)
	}
	if f.promised()+spec.Memory > f.host.Memory {
		return nil, fmt.Errorf("there is no room for a domain of %v", spec.Memory)
	}
	f.lastID++
	d := &Domain{
		Spec:   spec,
		ID:     f.lastID,
		fake:   f,
		name:   spec.Name,
		state:  hypervisor.Paused,
		memory: spec.Memory,
		target: spec.Memory,
		limit:  spec.Memory,
		disks:  map[uint32]hypervisor.Disk{},
		told:   map[string]string{},
	}
	for _, disk := range spec.Disks {
		d.disks[disk.Number] = disk
	}
	f.domains = append(f.domains, d)
	return d, nil
}

func (f *Fake) lookup(id uuid.UUID) (*Domain, error) {
	if err := f.step("Lookup"); err != nil {
		return nil, err
	}
	for _, d := range f.Domains() {
		if d.Spec.UUID == id {
			return d, nil
		}
	}
	return nil, fmt.Errorf("domain %s: %w", id, errdefs.ErrNotFound)
}

// Lookup implements hypervisor.Hypervisor.
func (f *Fake) Lookup(id uuid.UUID) (hypervisor.Domain, error) { return f.Lender(id) }

// Lender implements hypervisor.Hypervisor.
func (f *Fake) Lender(id uuid.UUID) (hypervisor.Lender, error) {
	d, err := f.lookup(id)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Spare implements hypervisor.Hypervisor.
func (f *Fake) Spare(id uuid.UUID) (hypervisor.Spare, error) {
	d, err := f.lookup(id)
	if err != nil {
		return nil, err
	}
	return spare{d}, nil
}

// Close implements hypervisor.Hypervisor.
func (*Fake) Close() error { return nil }
