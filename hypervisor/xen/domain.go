//go:build xen

package xen

// #include "glue.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
)

type domain struct {
	*libxl
	id   C.uint32_t
	uuid uuid.UUID
	// borrowed is Spec.Borrowed. It is set only in the process that created the domain.
	borrowed quantity.Bytes
	// peak is the most that this process has let the domain have, including what it borrows.
	peak atomic.Uint64
	// olderThreads has threads of the kernel that were there before the domain first ran, so Throttle
	// need not look at them. Like borrowed, it is set only in the process that created the domain.
	olderThreads map[string]bool
}

// current returns the domain's state, after checking that its id still belongs to it. Xen
// does not reuse an id for a minute, which leaves the caller enough time to act.
func (d *domain) current() (C.edera_domain, error) {
	var (
		info  C.edera_domain
		found C.bool
	)
	if err := d.check(d.op("describe"), C.edera_info(d.x, d.id, &info, &found)); err != nil {
		return info, err
	}
	if !found || info.dying || uuidOf(info) != d.uuid {
		return info, fmt.Errorf("domain %d: %w", d.id, errdefs.ErrNotFound)
	}
	return info, nil
}

func (d *domain) op(verb string) string { return fmt.Sprintf("%s domain %d", verb, d.id) }

func (d *domain) key(name string) string { return fmt.Sprintf("/local/domain/%d/%s", d.id, name) }

func (d *domain) Info() (hypervisor.Info, error) {
	info, err := d.current()
	if err != nil {
		return hypervisor.Info{}, err
	}
	state := hypervisor.Running
	switch {
	case bool(info.crashed):
		state = hypervisor.Crashed
	case bool(info.suspended):
		state = hypervisor.Suspended
	case bool(info.shutdown):
		state = hypervisor.ShutDown
	case bool(info.paused):
		state = hypervisor.Paused
	}
	return hypervisor.Info{
		ID:      uint32(d.id),
		State:   state,
		VCPUs:   int(info.vcpus),
		Memory:  kib(info.current_kib),
		CPUTime: time.Duration(info.cpu_nanos),
		Idle:    bool(info.blocked),
	}, nil
}

func (d *domain) Console(ctx context.Context) (io.ReadCloser, error) {
	// A guest can write to its console's directory in xenstore, so the terminal's name there
	// can be trusted only before the guest has run.
	info, err := d.current()
	if err != nil {
		return nil, err
	}
	if !info.paused {
		return nil, fmt.Errorf("%s: it has already run: %w", d.op("open the console of"), errdefs.ErrFailedPrecondition)
	}
	return d.openConsole(ctx)
}

func (d *domain) openConsole(ctx context.Context) (io.ReadCloser, error) {
	var tty string
	err := poll.Until(ctx, 30*time.Second, "xenconsoled", func() (_ bool, err error) {
		tty, err = d.read(d.key("console/tty"))
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return tty != "", err
	})
	if err != nil {
		return nil, err
	}
	return os.OpenFile(tty, os.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
}

func (d *domain) Run() error {
	info, err := d.current()
	switch {
	case err != nil:
		return err
	case bool(info.suspended):
		return d.check(d.op("resume"), C.edera_resume(d.x, d.id))
	case bool(info.paused):
		return d.check(d.op("unpause"), C.edera_unpause(d.x, d.id))
	}
	return nil
}

func (d *domain) Pause() error {
	// Xen counts pauses, so a second one would need an Unpause of its own.
	info, err := d.current()
	if err != nil || info.paused {
		return err
	}
	return d.check(d.op("pause"), C.edera_pause(d.x, d.id))
}

func (d *domain) Unpause() error {
	info, err := d.current()
	if err != nil || !info.paused {
		return err
	}
	return d.check(d.op("unpause"), C.edera_unpause(d.x, d.id))
}

// setName gives the domain the name that xl shows.
func (d *domain) setName(name string) error {
	if err := d.write(d.key("name"), name); err != nil {
		return err
	}
	return d.write(fmt.Sprintf("/vm/%s/name", d.uuid), name)
}

func (d *domain) SetMemory(target, limit quantity.Bytes) error {
	info, err := d.current()
	if err != nil {
		return err
	}
	d.peak.Store(max(d.peak.Load(), uint64(limit+d.borrowed), uint64(kib(info.max_kib))))
	if !info.pv {
		pool := hypervisor.PagingPool(limit+d.borrowed, int(info.vcpus))
		rc := C.edera_grow_paging_pool(d.x, d.id, C.uint64_t(pool))
		if err := d.check(d.op("grow the paging pool of"), rc); err != nil {
			return err
		}
	}
	// This avoids libxl's own functions for the job. They read back keys that the guest can
	// write, and they parse the domain's stored configuration on every call.
	rc := C.edera_set_max_memory(d.x, d.id, C.uint64_t(limit/quantity.KiB))
	if err := d.check(d.op("set the memory of"), rc); err != nil {
		return err
	}
	inKiB := func(size quantity.Bytes) string { return strconv.FormatUint(uint64(size/quantity.KiB), 10) }
	if err := d.write(d.key("memory/static-max"), inKiB(limit)); err != nil {
		return err
	}
	return d.write(d.key("memory/target"), inKiB(target))
}

func (d *domain) Wait(ctx context.Context) (hypervisor.State, error) {
	var (
		info hypervisor.Info
		err  error
	)
	d.events.Lock()
	defer d.events.Unlock()
	ended := func() bool {
		info, err = d.Info()
		return err != nil || info.State.Ended()
	}
	if err := d.events.Await(ctx, ended); err != nil {
		return "", err
	}
	if errdefs.IsNotFound(err) {
		return hypervisor.Destroyed, nil
	}
	return info.State, err
}

func (d *domain) Destroy() error {
	_, err := d.current()
	if err == nil {
		err = d.check(d.op("destroy"), C.edera_destroy(d.x, d.id))
	}
	if err != nil {
		// Another process may have destroyed the domain at the same time.
		if _, lookupErr := d.current(); errdefs.IsNotFound(lookupErr) {
			return nil
		}
	}
	return err
}
