package hypervisortest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// Domain is a domain of the fake. This file has what the host can do with it,
// and inside.go what its guest can.
type Domain struct {
	Spec hypervisor.Spec
	ID   uint32
	fake *Fake

	// The rest is guarded by fake.mu.
	guest Guest
	name  string
	state hypervisor.State
	// held is set between Pause and Unpause. A suspended domain may be held too.
	held  bool
	disks map[uint32]hypervisor.Disk
	// memory follows target while the domain runs, unless it is stuck.
	memory, target, limit quantity.Bytes
	stuck, starved        bool
	cpu                   hypervisor.CPUShare
	console               bytes.Buffer
	told                  map[string]string
}

// do takes a step with the lock held, unless the domain is gone.
func (d *Domain) do(step string, act func() error) error {
	if err := d.fake.step(step); err != nil {
		return err
	}
	d.fake.mu.Lock()
	defer d.fake.mu.Unlock()
	if d.state == hypervisor.Destroyed {
		return fmt.Errorf("domain %d: %w", d.ID, errdefs.ErrNotFound)
	}
	defer d.settle()
	return act()
}

// settle lets the guest reach its target, and wakes all waiters. The caller holds the lock.
func (d *Domain) settle() {
	if d.state == hypervisor.Running && !d.stuck {
		d.memory = min(d.target, d.limit)
	}
	d.fake.mu.Notify()
}

// Info implements hypervisor.Domain.
func (d *Domain) Info() (info hypervisor.Info, err error) {
	err = d.do("Info", func() error {
		info = hypervisor.Info{ID: d.ID, State: d.state, VCPUs: d.Spec.VCPUs, Memory: d.memory}
		info.Idle = !d.starved
		return nil
	})
	return info, err
}

// Console implements hypervisor.Domain.
func (d *Domain) Console(context.Context) (io.ReadCloser, error) {
	return &console{domain: d}, d.do("Console", func() error {
		if d.state != hypervisor.Paused {
			return fmt.Errorf("domain %d has already run: %w", d.ID, errdefs.ErrFailedPrecondition)
		}
		return nil
	})
}

type console struct {
	domain *Domain
	closed bool // guarded by the fake's lock.
}

func (c *console) Read(p []byte) (int, error) {
	d := c.domain
	d.fake.mu.Lock()
	defer d.fake.mu.Unlock()
	_ = d.fake.mu.Await(context.Background(), func() bool { // That context never ends.
		return d.console.Len() > 0 || c.closed || d.state == hypervisor.Destroyed
	})
	if c.closed {
		return 0, os.ErrClosed
	}
	return d.console.Read(p)
}

func (c *console) Close() error {
	c.domain.update(func() { c.closed = true })
	return nil
}

// Run implements hypervisor.Domain.
func (d *Domain) Run() error {
	return d.wake("Run", func() {
		if d.state == hypervisor.Suspended {
			d.state = hypervisor.Paused
		} else {
			d.held = false
		}
	})
}

// Unpause implements hypervisor.Domain.
func (d *Domain) Unpause() error { return d.wake("Unpause", func() { d.held = false }) }

// wake makes a change, and then lets the guest run if nothing stops it any longer.
func (d *Domain) wake(step string, change func()) error {
	var woken Guest
	err := d.do(step, func() error {
		change()
		if d.state == hypervisor.Paused && !d.held {
			d.state = hypervisor.Running
			woken = d.guest
		}
		return nil
	})
	if woken != nil {
		woken.Run()
	}
	return err
}

// Pause implements hypervisor.Domain.
func (d *Domain) Pause() error {
	var stopped Guest
	err := d.do("Pause", func() error {
		d.held = true
		if d.state == hypervisor.Running {
			d.state = hypervisor.Paused
			stopped = d.guest
		}
		return nil
	})
	if stopped != nil {
		stopped.Suspend()
	}
	return err
}

// Save implements hypervisor.Domain. Its second step, "xen.WriteMemory", finds
// the domain suspended.
func (d *Domain) Save(to *os.File) error {
	err := d.do("Save", func() error {
		if d.state != hypervisor.Running {
			return fmt.Errorf("domain %d is %s, and cannot suspend itself", d.ID, d.state)
		}
		d.state = hypervisor.Suspended
		return nil
	})
	if err != nil {
		return err
	}
	memory := d.Guest().Suspend()
	return d.do("WriteMemory", func() error {
		_, err := to.Write(append(savedHeader(d.Spec), memory...))
		return err
	})
}

// savedHeader has what must be the same for a saved domain and its copy.
func savedHeader(spec hypervisor.Spec) []byte {
	return fmt.Appendf(nil, "%s guest with %d vCPUs and %d NICs\n", spec.Mode, spec.VCPUs, len(spec.NICs))
}

func readSaved(spec hypervisor.Spec, saved io.Reader) (memory []byte, err error) {
	stream, err := io.ReadAll(saved)
	if err != nil {
		return nil, err
	}
	memory, ok := bytes.CutPrefix(stream, savedHeader(spec))
	if !ok {
		return nil, fmt.Errorf("the stream is not that of a %s", bytes.TrimSpace(savedHeader(spec)))
	}
	return memory, nil
}

// AttachDisk implements hypervisor.Domain.
func (d *Domain) AttachDisk(disk hypervisor.Disk) error {
	return d.do("AttachDisk", func() error {
		if old, exists := d.disks[disk.Number]; exists && disk.ReadOnly && !old.ReadOnly {
			return fmt.Errorf("disk %d is a writable one: %w", disk.Number, errdefs.ErrFailedPrecondition)
		}
		if _, err := os.Stat(disk.Device); err != nil {
			return err
		}
		d.disks[disk.Number] = disk
		return nil
	})
}

// AwaitDisk implements hypervisor.Domain.
func (d *Domain) AwaitDisk(number uint32) error {
	return d.do("AwaitDisk", func() error {
		if d.disks[number].Device == "" {
			return fmt.Errorf("disk %d has no device", number)
		}
		return nil
	})
}

// SetMemory implements hypervisor.Domain.
func (d *Domain) SetMemory(target, limit quantity.Bytes) error {
	return d.do("SetMemory", func() error {
		d.target, d.limit = target, limit
		return nil
	})
}

// SetCPU implements hypervisor.Domain.
func (d *Domain) SetCPU(share hypervisor.CPUShare) error {
	return d.do("SetCPU", func() error {
		if share.Weight < 1 || share.Cap < 0 || share.Cap > 100*d.Spec.VCPUs {
			return fmt.Errorf("a domain of %d vCPUs cannot have %+v", d.Spec.VCPUs, share)
		}
		d.cpu = share
		return nil
	})
}

// Throttle implements hypervisor.Domain. The fake's disks have no speed to limit.
func (*Domain) Throttle(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Wait implements hypervisor.Domain.
func (d *Domain) Wait(ctx context.Context) (hypervisor.State, error) {
	d.fake.mu.Lock()
	defer d.fake.mu.Unlock()
	if err := d.fake.mu.Await(ctx, func() bool { return d.state.Ended() }); err != nil {
		return "", err
	}
	return d.state, nil
}

// Destroy implements hypervisor.Domain.
func (d *Domain) Destroy() error {
	var stopped Guest
	err := d.do("Destroy", func() error {
		d.state = hypervisor.Destroyed
		d.fake.domains = slices.DeleteFunc(d.fake.domains, func(other *Domain) bool { return other == d })
		stopped = d.guest
		return nil
	})
	if stopped != nil {
		stopped.Stop()
	}
	if errors.Is(err, errdefs.ErrNotFound) {
		return nil
	}
	return err
}

// Tell implements hypervisor.Lender.
func (d *Domain) Tell(key, value string) error {
	return d.do("Tell", func() error {
		d.told[key] = value
		return nil
	})
}

// Ask implements hypervisor.Lender. Only a guest that is a Reporter writes keys.
func (d *Domain) Ask(key string) (value string, err error) {
	err = d.do("Ask", func() error {
		if reporter, ok := d.guest.(Reporter); ok && d.state == hypervisor.Running {
			value = reporter.Report(key, d.told)
		}
		return nil
	})
	return value, err
}

// Lent implements hypervisor.Lender. The fake's guests map nothing.
func (d *Domain) Lent(_, _ uint32) (quantity.Bytes, error) {
	return 0, d.do("Lent", func() error { return nil })
}

type spare struct{ *Domain }

func (s spare) Console(context.Context) (io.ReadCloser, error) {
	return &console{domain: s.Domain}, s.do("Console", func() error { return nil })
}

func (s spare) Rename(name string) error {
	return s.do("Rename", func() error {
		s.name = name
		return nil
	})
}
