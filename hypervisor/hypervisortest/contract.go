package hypervisortest

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
)

// patience only tells a hang from a slow machine.
const patience = 5 * time.Minute

// Subject is a hypervisor under test, with what it takes to run a guest on it.
type Subject struct {
	hypervisor.Hypervisor
	// Spec describes a domain, without its names and disks. Its guest must follow
	// its memory target, and suspend itself when it is asked to.
	Spec hypervisor.Spec
	// Ready is a part of the line that the guest prints once it has booted.
	Ready string
	// Device is the path of a block device that domains may read and write.
	Device string
}

// Contract checks what the runtime relies on of a hypervisor. It follows one
// domain through its whole life, because a boot on Xen takes seconds. No other
// domain may be created or resized meanwhile.
func Contract(t *testing.T, s Subject) {
	c := contract{T: t, Subject: s}
	c.unknownDomain()
	c.failedCreation()

	before := c.available()
	spec := c.newSpec()
	domain := c.createPaused(spec, before)
	c.boot(spec, domain)
	c.keys(spec)
	c.disks(domain)
	c.resize(spec, domain)
	c.shares(spec, domain)
	c.pause(domain)
	saved := c.save(domain)
	c.destroy(spec, domain)
	c.restore(saved, domain)
	c.blanks(saved, domain)
	c.damagedStreams(saved)
	c.eventually("the memory to be free again", func() bool { return c.available()+slack >= before })
}

// Boot returns a running domain that ends with the test. It is for checks that only one hypervisor needs.
func Boot(t *testing.T, s Subject) hypervisor.Domain {
	c := contract{T: t, Subject: s}
	spec := c.newSpec()
	domain := c.createPaused(spec, c.available())
	c.boot(spec, domain)
	return domain
}

// slack allows for Xen's own tables, and for rounding.
const slack = 8 * quantity.MiB

type contract struct {
	*testing.T
	Subject
}

func (c contract) check(what string, err error) {
	c.Helper()
	if err != nil {
		c.Fatalf("%s: %v", what, err)
	}
}

func (c contract) wantError(what string, err, want error) {
	c.Helper()
	if !errors.Is(err, want) {
		c.Errorf("%s gives %v, want %v", what, err, want)
	}
}

func (c contract) eventually(what string, done func() bool) {
	c.Helper()
	c.check(what, poll.Until(c.Context(), patience, what, func() (bool, error) { return done(), nil }))
}

func (c contract) available() quantity.Bytes {
	c.Helper()
	host, err := c.Host()
	c.check("Host", err)
	if host.CPUs < 1 || host.Dom0CPUs < 1 || host.Dom0 == 0 || host.Dom0+host.Available > host.Memory {
		c.Errorf("no machine is like %+v", host)
	}
	return host.Available
}

func (c contract) info(d hypervisor.Domain) hypervisor.Info {
	c.Helper()
	info, err := d.Info()
	c.check("Info", err)
	return info
}

func (c contract) wantState(d hypervisor.Domain, want hypervisor.State) {
	c.Helper()
	if got := c.info(d).State; got != want {
		c.Fatalf("the domain is %s, want %s", got, want)
	}
}

// newSpec names a new domain, and sees to it that the domain ends with the test.
func (c contract) newSpec() hypervisor.Spec {
	spec := c.Spec
	spec.UUID = uuid.New()
	spec.Name = "contract-" + spec.UUID.String()
	spec.Disks = []hypervisor.Disk{{Number: 0, Device: c.Device}}
	c.Cleanup(func() { c.removeRemains(spec) })
	return spec
}

func (c contract) unknownDomain() {
	_, err := c.Lookup(uuid.New())
	c.wantError("Lookup of an unknown domain", err, errdefs.ErrNotFound)
	_, err = c.Lender(uuid.New())
	c.wantError("Lender of an unknown domain", err, errdefs.ErrNotFound)
	_, err = c.Spare(uuid.New())
	c.wantError("Spare of an unknown domain", err, errdefs.ErrNotFound)
}

func (c contract) failedCreation() {
	spec := c.newSpec()
	spec.Kernel = filepath.Join(c.TempDir(), "absent")
	if _, err := c.Create(spec); err == nil {
		c.Error("a domain was created without a kernel")
	}
	c.removeRemains(spec)
}

// damagedStreams cuts a saved domain short, at places that different readers reach.
func (c contract) damagedStreams(saved *os.File) {
	for _, size := range []int64{30, 20, 0} {
		c.check("truncate", saved.Truncate(size))
		_, err := saved.Seek(0, io.SeekStart)
		c.check("rewind", err)
		spec := c.newSpec()
		if _, err := c.Restore(spec, saved); err == nil {
			c.Errorf("a domain was restored from the first %d bytes of a stream", size)
		}
		c.removeRemains(spec)
	}
}

// removeRemains destroys whatever exists of a domain.
func (c contract) removeRemains(spec hypervisor.Spec) {
	if domain, err := c.Lookup(spec.UUID); err == nil {
		c.check("Destroy", domain.Destroy())
	}
}

func (c contract) createPaused(spec hypervisor.Spec, before quantity.Bytes) hypervisor.Domain {
	domain, err := c.Create(spec)
	c.check("Create", err)
	c.wantState(domain, hypervisor.Paused)
	info := c.info(domain)
	if info.VCPUs != spec.VCPUs || info.Memory+slack < spec.Memory || info.Memory > spec.Memory+slack {
		c.Errorf("the domain is %+v, want %d vCPUs and %v", info, spec.VCPUs, spec.Memory)
	}
	if after := c.available(); after+spec.Memory > before+slack {
		c.Errorf("a domain of %v took the available memory from %v to %v", spec.Memory, before, after)
	}
	found, err := c.Lookup(spec.UUID)
	c.check("Lookup", err)
	if got := c.info(found).ID; got != info.ID {
		c.Errorf("Lookup finds domain %d, want %d", got, info.ID)
	}
	c.check("AwaitDisk", domain.AwaitDisk(0))
	return domain
}

func (c contract) boot(spec hypervisor.Spec, domain hypervisor.Domain) {
	console, err := domain.Console(c.Context())
	c.check("Console", err)
	defer console.Close()
	defer time.AfterFunc(patience, func() { console.Close() }).Stop()
	c.check("Run", domain.Run())
	c.check("Run of a running domain", domain.Run())
	lines := bufio.NewScanner(console)
	for !strings.Contains(lines.Text(), c.Ready) {
		if !lines.Scan() {
			c.Fatalf("the console ended without %q: %v", c.Ready, lines.Err())
		}
	}
	c.wantState(domain, hypervisor.Running)

	// A guest that has run may have lied about its console. A spare has not.
	_, err = domain.Console(c.Context())
	c.wantError("Console of a domain that has run", err, errdefs.ErrFailedPrecondition)
	spare, err := c.Spare(spec.UUID)
	c.check("Spare", err)
	again, err := spare.Console(c.Context())
	c.check("Console of a spare", err)
	again.Close()
	c.check("Rename", spare.Rename(spec.Name+"-renamed"))

	ctx, cancel := context.WithTimeout(c.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = domain.Wait(ctx)
	c.wantError("Wait for a running domain", err, context.DeadlineExceeded)
}

func (c contract) keys(spec hypervisor.Spec) {
	lender, err := c.Lender(spec.UUID)
	c.check("Lender", err)
	c.check("Tell", lender.Tell("key", "from the host"))
	// The guest has not written that key, and cannot write the host's.
	if value, err := lender.Ask("key"); value != "" || err != nil {
		c.Errorf("Ask of an absent key gives %q, %v", value, err)
	}
}

func (c contract) disks(domain hypervisor.Domain) {
	err := domain.AttachDisk(hypervisor.Disk{Number: 0, Device: c.Device, ReadOnly: true})
	c.wantError("attaching a read-only device to a writable disk", err, errdefs.ErrFailedPrecondition)
}

func (c contract) awaitMemory(domain hypervisor.Domain, want quantity.Bytes) {
	c.Helper()
	c.eventually("the domain to hold "+want.String(), func() bool {
		got := c.info(domain).Memory
		return got+slack >= want && got <= want+slack
	})
}

func (c contract) resize(spec hypervisor.Spec, domain hypervisor.Domain) {
	const step = 32 * quantity.MiB
	before := c.available()
	c.check("SetMemory", domain.SetMemory(spec.Memory-step, spec.Memory))
	c.awaitMemory(domain, spec.Memory-step)
	if after := c.available(); after > before+slack {
		c.Errorf("memory that the domain may take back counts as available: %v, then %v", before, after)
	}
	c.check("SetMemory", domain.SetMemory(spec.Memory, spec.Memory))
	c.awaitMemory(domain, spec.Memory)
}

func (c contract) shares(spec hypervisor.Spec, domain hypervisor.Domain) {
	host, err := c.Host()
	c.check("Host", err)
	if held := host.Held[spec.UUID]; held < spec.Memory || held > spec.Memory+slack || host.Mappings == 0 {
		c.Errorf("a domain of %v holds %v, and dom0 has %d mappings", spec.Memory, held, host.Mappings)
	}
	c.check("SetCPU", domain.SetCPU(hypervisor.CPUShare{Weight: 8, Cap: 50}))
	c.check("SetCPU", domain.SetCPU(hypervisor.CPUShare{Weight: hypervisor.FullWeight}))
	if err := domain.SetCPU(hypervisor.CPUShare{Weight: 8, Cap: 100*spec.VCPUs + 1}); err == nil {
		c.Error("a domain has got a cap above its vCPUs")
	}
}

func (c contract) pause(domain hypervisor.Domain) {
	c.check("Pause", domain.Pause())
	c.check("a second Pause", domain.Pause())
	c.wantState(domain, hypervisor.Paused)
	c.check("Unpause", domain.Unpause())
	c.wantState(domain, hypervisor.Running)
	c.check("a second Unpause", domain.Unpause())
}

func (c contract) save(domain hypervisor.Domain) *os.File {
	saved, err := os.CreateTemp(c.TempDir(), "")
	c.check("make a file", err)
	c.Cleanup(func() { saved.Close() })
	c.check("Save", domain.Save(saved))
	c.wantState(domain, hypervisor.Suspended)
	c.check("Run after Save", domain.Run())
	c.wantState(domain, hypervisor.Running)
	_, err = saved.Seek(0, io.SeekStart)
	c.check("rewind", err)
	return saved
}

func (c contract) destroy(spec hypervisor.Spec, domain hypervisor.Domain) {
	ended := make(chan hypervisor.State, 1)
	go func() {
		ctx, cancel := context.WithTimeout(c.Context(), patience)
		defer cancel()
		state, _ := domain.Wait(ctx) // After a failure the state is empty.
		ended <- state
	}()
	c.check("Destroy", domain.Destroy())
	if state := <-ended; state != hypervisor.Destroyed {
		c.Errorf("Wait gives %q, want %q", state, hypervisor.Destroyed)
	}
	_, err := c.Lookup(spec.UUID)
	c.wantError("Lookup after Destroy", err, errdefs.ErrNotFound)
	_, err = domain.Info()
	c.wantError("Info after Destroy", err, errdefs.ErrNotFound)
	c.wantError("Run after Destroy", domain.Run(), errdefs.ErrNotFound)
	c.wantError("SetMemory after Destroy", domain.SetMemory(spec.Memory, spec.Memory), errdefs.ErrNotFound)
}

func (c contract) restore(saved *os.File, original hypervisor.Domain) {
	spec := c.newSpec()
	spec.Peak = spec.Memory
	domain, err := c.Restore(spec, saved)
	c.check("Restore", err)
	c.useRestored(spec, domain, original)
}

// blanks restores into one blank, and gives up another.
func (c contract) blanks(saved *os.File, original hypervisor.Domain) {
	if c.Spec.Mode != hypervisor.PV {
		return
	}
	prepare := func() (hypervisor.Spec, hypervisor.Blank) {
		spec, before := c.newSpec(), c.available()
		spec.Peak = spec.Memory
		empty := spec
		empty.Disks = []hypervisor.Disk{{Number: 0}}
		blank, err := c.Prepare(empty)
		c.check("Prepare", err)
		if after := c.available(); after+slack < before {
			c.Errorf("a blank has taken %v", before-after)
		}
		return spec, blank
	}
	spec, blank := prepare()
	_, err := saved.Seek(0, io.SeekStart)
	c.check("rewind", err)
	domain, err := blank.Restore(spec, saved)
	c.check("Restore into a blank", err)
	c.check("Close", blank.Close())
	c.useRestored(spec, domain, original)

	spec, blank = prepare()
	spec.Peak *= 2
	_, err = blank.Restore(spec, saved)
	c.wantError("Restore of a guest that has been larger", err, errdefs.ErrInvalidArgument)
	c.removeRemains(spec)
	c.check("Close", blank.Close())
}

func (c contract) useRestored(spec hypervisor.Spec, domain, original hypervisor.Domain) {
	c.wantState(domain, hypervisor.Paused)
	c.check("Run", domain.Run())

	// Only a guest that is really alive follows its target.
	smaller := spec.Memory - 32*quantity.MiB
	c.check("SetMemory", domain.SetMemory(smaller, spec.Memory))
	c.awaitMemory(domain, smaller)

	c.check("a second Destroy of the original", original.Destroy())
	c.wantState(domain, hypervisor.Running)
	c.check("Destroy", domain.Destroy())
}
