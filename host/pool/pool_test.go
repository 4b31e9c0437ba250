package pool

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// fakeXen has the state of each domain.
type fakeXen struct {
	hypervisor.Hypervisor
	domains map[uuid.UUID]hypervisor.State
	free    quantity.Bytes
}

type fakeDomain struct {
	hypervisor.Spare
	xen *fakeXen
	id  uuid.UUID
}

func (x *fakeXen) Host() (hypervisor.Host, error) {
	return hypervisor.Host{CPUs: 2, Dom0CPUs: 2, Available: x.free}, nil
}

func (x *fakeXen) Lookup(id uuid.UUID) (hypervisor.Domain, error) { return x.Spare(id) }

func (x *fakeXen) Spare(id uuid.UUID) (hypervisor.Spare, error) {
	if x.domains[id] == "" {
		return nil, errdefs.ErrNotFound
	}
	return fakeDomain{xen: x, id: id}, nil
}

func (d fakeDomain) Info() (hypervisor.Info, error) {
	return hypervisor.Info{State: d.xen.domains[d.id]}, nil
}

func (d fakeDomain) Destroy() error {
	delete(d.xen.domains, d.id)
	return nil
}

type fixture struct {
	Pool
	*testing.T
	xen  *fakeXen
	spec hypervisor.Spec
}

func describe(z config.ZoneSettings, _ hypervisor.Host) hypervisor.Spec {
	kernel := filepath.Join(z.KernelDir, z.Kernel)
	return hypervisor.Spec{
		Mode: z.Mode, VCPUs: z.VCPUs, Memory: z.Memory, Cmdline: z.Cmdline(""),
		Kernel: filepath.Join(kernel, "vmlinux"), Initramfs: filepath.Join(kernel, "initramfs"),
	}
}

func newFixture(t *testing.T) *fixture {
	c := config.Default()
	c.StateDir, c.RootDir, c.Zone.KernelDir = t.TempDir(), t.TempDir(), t.TempDir()
	f := &fixture{T: t, xen: &fakeXen{domains: map[uuid.UUID]hypervisor.State{}, free: quantity.TiB}}
	f.Pool = Pool{Hypervisor: f.xen, Config: c, Describe: describe}
	f.spec, _ = f.Pool.spec()
	f.write(f.spec.Kernel, "")
	f.write(f.spec.Initramfs, "")
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) write(path, text string) {
	f.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

func (f *fixture) spare() uuid.UUID {
	id := uuid.New()
	shape, err := f.shape(f.spec)
	f.write(filepath.Join(f.dir(id), shapeFile), shape)
	f.write(filepath.Join(f.dir(id), deviceFile), "/dev/loop0")
	f.write(filepath.Join(f.dir(id), "console.log"), "")
	f.write(f.diskFile(id), "")
	f.check(errors.Join(err, record.OwnDomain(f.dir(id), id)))
	f.xen.domains[id] = hypervisor.Running
	return id
}

// take returns the domain that a new zone has then.
func (f *fixture) take() (uuid.UUID, error) {
	zone := uuid.New()
	dir := record.Dir(f.Config, zone)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		_, err = f.Take(f.spec, zone, filepath.Join(dir, "disk"))
	}
	return record.DomainID(f.Config, zone), err
}

func (f *fixture) leaves(domains, files int) {
	f.Helper()
	state, _ := filepath.Glob(f.root() + "/*")
	disks, _ := filepath.Glob(f.diskRoot() + "/*")
	if len(f.xen.domains) != domains || len(state) != files || len(disks) != files {
		f.Errorf("left %v, %q and %q; want %d domains and %d of each directory", f.xen.domains, state, disks, domains, files)
	}
}

func TestEachSpareServesOnePod(t *testing.T) {
	f := newFixture(t)
	taken := map[uuid.UUID]*atomic.Int32{f.spare(): {}, f.spare(): {}, f.spare(): {}}
	var shims sync.WaitGroup
	for range 10 {
		shims.Go(func() {
			if id, err := f.take(); err == nil {
				taken[id].Add(1)
			} else if !errors.Is(err, ErrEmpty) {
				t.Error(err)
			}
		})
	}
	shims.Wait()
	for id, times := range taken {
		if times.Load() != 1 {
			t.Errorf("%v was taken %d times", id, times.Load())
		}
	}
	_, err := f.tidy(0)
	f.check(err)
	f.leaves(3, 0)
}

func TestUnfitSparesAreNotTakenAndGo(t *testing.T) {
	for name, spoil := range map[string]func(*fixture, uuid.UUID){
		"still booting": func(f *fixture, id uuid.UUID) { f.check(os.Remove(filepath.Join(f.dir(id), shapeFile))) },
		"crashed":       func(f *fixture, id uuid.UUID) { f.xen.domains[id] = hypervisor.Crashed },
		"destroyed":     func(f *fixture, id uuid.UUID) { delete(f.xen.domains, id) },
		"another disk":  func(f *fixture, _ uuid.UUID) { f.Config.Zone.Disk *= 2 },
		"other arguments": func(f *fixture, _ uuid.UUID) {
			f.Config.Zone.KernelArgs = "quiet"
			f.spec, _ = f.Pool.spec()
		},
		"upgraded": func(f *fixture, _ uuid.UUID) {
			f.write(f.spec.Initramfs+".new", "")
			f.check(os.Rename(f.spec.Initramfs+".new", f.spec.Initramfs))
		},
		"rebooted": func(f *fixture, _ uuid.UUID) {
			clear(f.xen.domains)
			f.check(os.RemoveAll(f.root()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			spoil(f, f.spare())
			if _, err := f.take(); !errors.Is(err, ErrEmpty) {
				t.Errorf("Take = %v, want ErrEmpty", err)
			}
			if add, err := f.tidy(1); !add || err != nil {
				t.Errorf("tidy = %v, %v; want a call for another", add, err)
			}
			f.leaves(0, 0)
		})
	}
}

func TestShimKilledInMidTakeKeepsItsDomain(t *testing.T) {
	f := newFixture(t)
	f.check(os.Remove(filepath.Join(f.dir(f.spare()), record.DomainFile)))
	if err := f.Yield(); !errors.Is(err, ErrEmpty) {
		t.Errorf("Yield = %v, want ErrEmpty", err)
	}
	_, err := f.tidy(1)
	f.check(err)
	f.leaves(1, 0)
}

func TestPoolShrinksAndDoesNotFillAFullNode(t *testing.T) {
	f := newFixture(t)
	for range 3 {
		f.spare()
	}
	if add, err := f.tidy(2); add || err != nil {
		t.Errorf("tidy = %v, %v in a full pool", add, err)
	}
	f.leaves(2, 2)
	f.check(f.Yield())
	f.xen.free = 2 * f.spec.Memory
	if add, err := f.tidy(2); add || err != nil {
		t.Errorf("tidy = %v, %v on a full node", add, err)
	}
	f.leaves(1, 1)
}
