//go:build xen

package xen

// #include <stdlib.h>
// #include "glue.h"
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/broadcast"
	"github.com/edera-shim/edera/internal/quantity"
)

var load = sync.OnceValue(func() error {
	name := C.CString(Release)
	defer C.free(unsafe.Pointer(name))
	if reason := C.edera_load(name); reason != nil {
		return fmt.Errorf("load libxenlight, which comes with xen-utils-%s: %s: %w",
			Release, C.GoString(reason), errdefs.ErrFailedPrecondition)
	}
	return interposeHelper()
})

type libxl struct {
	x       *C.edera_xen
	sigchld chan os.Signal
	watch   *os.File
	workers sync.WaitGroup

	// events is notified when any domain stops, and when diskChanges rises.
	events broadcast.Mutex
	// diskChanges counts the changes to the disks that Throttle watches.
	diskChanges atomic.Uint64
}

// Check quickly tests whether this machine runs the right Xen. Its error says why Open would fail.
func Check() error { return detect() }

// Open connects to Xen. The process must not reap children that it did not
// start itself, because libxl waits for its own.
func Open() (hypervisor.Hypervisor, error) {
	l, err := open()
	if err != nil {
		return nil, err
	}
	return l, nil
}

func open() (*libxl, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	if err := load(); err != nil {
		return nil, err
	}
	l := &libxl{sigchld: make(chan os.Signal, 1)}
	err := l.check("connect to Xen, which requires root in dom0 and a running xenstored", C.edera_open(&l.x))
	if err == nil {
		err = l.watchDomains()
	}
	if err != nil {
		C.edera_close(l.x)
		return nil, err
	}
	signal.Notify(l.sigchld, unix.SIGCHLD)
	l.workers.Go(func() {
		for range l.sigchld {
			C.edera_sigchld(l.x)
		}
	})
	return l, nil
}

func (l *libxl) watchDomains() error {
	fd, err := C.edera_watch_domains(l.x)
	if fd < 0 {
		return fmt.Errorf("watch xenstore: %w", err)
	}
	// Give Go's poller a duplicate, so that closing it does not close libxenstore's descriptor.
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(own, true)
	}
	if err != nil {
		return fmt.Errorf("watch xenstore: %w", err)
	}
	l.watch = os.NewFile(uintptr(own), "xenstore watch")
	raw, err := l.watch.SyscallConn()
	if err != nil {
		return err
	}
	l.workers.Go(func() {
		// The callback runs for each event. Read returns only when Close closes the file.
		_ = raw.Read(func(uintptr) bool {
			l.noteDiskChanges(uint64(C.edera_clear_watch(l.x)))
			return false
		})
	})
	return nil
}

func (l *libxl) Close() error {
	signal.Stop(l.sigchld)
	close(l.sigchld)
	err := l.watch.Close()
	l.workers.Wait()
	C.edera_close(l.x)
	return err
}

// check converts the result of a libxl call into an error that includes what libxl logged.
func (l *libxl) check(what string, rc C.int) error {
	var log [1024]C.char
	C.edera_take_log(l.x, &log[0], C.size_t(len(log)))
	if rc == 0 {
		return nil
	}
	return fmt.Errorf("%s: libxl error %d: %s", what, rc, C.GoString(&log[0]))
}

func (l *libxl) list() ([]C.edera_domain, error) {
	var (
		first *C.edera_domain
		count C.int
	)
	rc := C.edera_list(l.x, &first, &count)
	defer C.free(unsafe.Pointer(first))
	if err := l.check("list domains", rc); err != nil {
		return nil, err
	}
	return append([]C.edera_domain(nil), unsafe.Slice(first, count)...), nil
}

func (l *libxl) Host() (hypervisor.Host, error) {
	// List the domains first. If one takes memory between the two calls, that memory is then
	// subtracted twice, which is safer than not subtracting it at all.
	domains, err := l.list()
	if err != nil {
		return hypervisor.Host{}, err
	}
	host, err := l.describeHost()
	if err != nil {
		return hypervisor.Host{}, err
	}
	h := hypervisor.Host{
		CPUs:      int(host.cpus),
		Memory:    kib(host.total_kib),
		Available: kib(host.free_kib),
		Held:      map[uuid.UUID]quantity.Bytes{},
		Mappings:  dom0Mappings(C.GoString(host.cmdline)),
		PVH:       bool(host.hvm),
	}
	for _, d := range domains {
		if d.domid == 0 {
			h.Dom0 = kib(d.current_kib)
			h.Dom0CPUs = int(d.online_vcpus)
		} else if !d.dying {
			h.Available = h.Available.Minus(kib(d.max_kib).Minus(kib(d.current_kib)))
			h.Held[uuidOf(d)] = max(kib(d.max_kib), kib(d.current_kib))
		}
	}
	return h, nil
}

func (l *libxl) describeHost() (C.edera_host, error) {
	var host C.edera_host
	err := l.check("describe the host", C.edera_host_info(l.x, &host))
	return host, err
}

func (l *libxl) Lookup(id uuid.UUID) (hypervisor.Domain, error) {
	d, err := l.lookup(id)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (l *libxl) lookup(id uuid.UUID) (*domain, error) {
	domains, err := l.list()
	if err != nil {
		return nil, err
	}
	for _, d := range domains {
		if uuidOf(d) == id && !d.dying {
			return &domain{libxl: l, id: d.domid, uuid: id}, nil
		}
	}
	return nil, fmt.Errorf("domain %s: %w", id, errdefs.ErrNotFound)
}

func (l *libxl) Create(spec hypervisor.Spec) (hypervisor.Domain, error) {
	d, err := l.create(spec, -1)
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (l *libxl) create(spec hypervisor.Spec, saved C.int) (*domain, error) {
	d, err := l.build(spec, saved)
	if err != nil {
		return nil, err
	}
	return d, d.equip(spec)
}

// build has libxl make a domain without devices. saved is -1 for one that is to boot.
func (l *libxl) build(spec hypervisor.Spec, saved C.int) (*domain, error) {
	// Xen itself would let two domains have one UUID.
	if _, err := l.lookup(spec.UUID); !errdefs.IsNotFound(err) {
		return nil, cmp.Or(err, fmt.Errorf("create domain %s: %w", spec.Name, errdefs.ErrAlreadyExists))
	}
	config, err := domainJSON(spec)
	if err != nil {
		return nil, err
	}
	text := C.CString(string(config))
	defer C.free(unsafe.Pointer(text))
	d := &domain{libxl: l, uuid: spec.UUID, borrowed: spec.Borrowed}
	d.peak.Store(uint64(max(spec.Memory+spec.Borrowed, spec.Peak)))
	return d, l.check("create domain "+spec.Name, C.edera_create(l.x, text, saved, &d.id))
}

func kib(n C.uint64_t) quantity.Bytes { return quantity.Bytes(n) * quantity.KiB }

func uuidOf(d C.edera_domain) uuid.UUID { return *(*uuid.UUID)(unsafe.Pointer(&d.uuid)) }
