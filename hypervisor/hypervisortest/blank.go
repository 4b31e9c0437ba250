package hypervisortest

import (
	"fmt"
	"os"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor"
)

type blank struct{ *Domain }

// Prepare implements hypervisor.Hypervisor.
func (f *Fake) Prepare(spec hypervisor.Spec) (hypervisor.Blank, error) {
	if err := f.step("Prepare"); err != nil {
		return nil, err
	}
	spec.Memory = hypervisor.BlankMemory
	d, err := f.allocate(spec)
	if err != nil {
		return nil, err
	}
	return blank{d}, nil
}

func (b blank) Restore(spec hypervisor.Spec, saved *os.File) (hypervisor.Domain, error) {
	err := b.do("Restore", func() error {
		if !b.Spec.Holds(spec) {
			return fmt.Errorf("domain %d was prepared for another kind: %w", b.ID, errdefs.ErrInvalidArgument)
		}
		if b.fake.promised()+spec.Memory-b.memory > b.fake.host.Memory {
			return fmt.Errorf("there is no room for a domain of %v", spec.Memory)
		}
		b.memory, b.target, b.limit = spec.Memory, spec.Memory, spec.Memory
		for _, disk := range spec.Disks {
			b.disks[disk.Number] = disk
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	memory, err := readSaved(spec, saved)
	if err != nil {
		return nil, err
	}
	return b.fake.populate(b.Domain, memory)
}

func (blank) Close() error { return nil }
