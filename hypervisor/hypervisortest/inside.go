package hypervisortest

import (
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// The methods here are for a domain's guest, and for the test that plays it.
// None of them is a step.

// A Reporter is a guest that answers Lender.Ask.
type Reporter interface {
	Guest
	// Report returns the value of a key, given all that the guest has been told.
	Report(key string, told map[string]string) string
}

func (d *Domain) update(change func()) {
	d.fake.mu.Lock()
	defer d.fake.mu.Unlock()
	change()
	d.settle()
}

func read[T any](d *Domain, field *T) T {
	d.fake.mu.Lock()
	defer d.fake.mu.Unlock()
	return *field
}

// Guest returns what the Loader has made, or nil if the creation has failed.
func (d *Domain) Guest() Guest { return read(d, &d.guest) }

// Name is the one that Xen's tools would show.
func (d *Domain) Name() string { return read(d, &d.name) }

// State says whether the domain runs.
func (d *Domain) State() hypervisor.State { return read(d, &d.state) }

// Memory is what the domain holds.
func (d *Domain) Memory() quantity.Bytes { return read(d, &d.memory) }

// CPU is the domain's share of the host's CPUs.
func (d *Domain) CPU() hypervisor.CPUShare { return read(d, &d.cpu) }

// Disk finds one of the domain's disks.
func (d *Domain) Disk(number uint32) (disk hypervisor.Disk, ok bool) {
	d.update(func() { disk, ok = d.disks[number] })
	return disk, ok
}

// Print writes a line to the console.
func (d *Domain) Print(line string) {
	d.update(func() { d.console.WriteString(line + "\n") })
}

// Crash ends the domain as a kernel's panic would.
func (d *Domain) Crash() {
	d.update(func() {
		if !d.state.Ended() {
			d.state = hypervisor.Crashed
		}
	})
}

// StickBalloon makes the guest keep its size whatever its target is, or ends that.
func (d *Domain) StickBalloon(stuck bool) {
	d.update(func() { d.stuck = stuck })
}

// Starve makes the domain wait for a CPU that it never gets.
func (d *Domain) Starve() { d.update(func() { d.starved = true }) }
