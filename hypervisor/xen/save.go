//go:build xen

package xen

// #include <stdlib.h>
// #include "glue.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/quantity"
)

// These variables lead to helper.c, which describes them.
const (
	helperVariable = "LIBXL_SAVE_HELPER"
	termsVariable  = "EDERA_SAVE_HELPER"
	realHelper     = "/usr/lib/xen-" + Release + "/bin/libxl-save-helper"
)

// abortPause separates the attempts to abort a save.
const abortPause = 20 * time.Millisecond

// helperMu lets one helper start at a time, since the process has only one environment.
var helperMu sync.Mutex

// interposeHelper adds both variables. Their values may change later, while other threads
// read the environment, but C's setenv cannot safely add a variable then.
func interposeHelper() error {
	return errors.Join(os.Setenv(helperVariable, "/proc/self/exe"), os.Setenv(termsVariable, ""))
}

// withHelper runs a call of libxl whose helper must keep within b.
func withHelper(b bounds, host C.edera_host, call func() error) error {
	terms := b.terms(uint64(host.last_frame)) + " " + realHelper
	helperMu.Lock()
	defer helperMu.Unlock()
	if err := os.Setenv(termsVariable, terms); err != nil {
		return err
	}
	return call()
}

func (d *domain) Save(to *os.File) error {
	info, err := d.current()
	if err != nil {
		return err
	}
	host, err := d.describeHost()
	if err != nil {
		return err
	}
	b := boundsFor(kib(info.current_kib), quantity.Bytes(d.peak.Load()), kib(host.total_kib))
	// This gives the reason. The helper's limits hold even if the guest adds frames afterwards.
	var frames C.uint64_t
	if err := d.check(d.op("count the frames of"), C.edera_count_frames(d.x, d.id, &frames)); err != nil {
		return err
	}
	if uint64(frames) > b.frames {
		return fmt.Errorf("%s: its kernel uses frame %d, and a domain of its size has at most %d: %w",
			d.op("save"), frames-1, b.frames, errdefs.ErrFailedPrecondition)
	}
	if err := withHelper(b, host, func() error { return d.saveUnlessEnded(to) }); err != nil {
		_, goneErr := d.current()
		return errors.Join(err, goneErr)
	}
	return nil
}

// saveUnlessEnded has libxl save the domain, and aborts that if the domain ends. The helper's mappings
// keep a destroyed domain in being, so libxl would wait a minute for it to suspend.
func (d *domain) saveUnlessEnded(to *os.File) error {
	// An abort hits any one call of a connection, so the save has a connection to itself.
	own, err := open()
	if err != nil {
		return err
	}
	defer own.Close()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	saving, saved := context.WithCancel(context.Background())
	defer saved()
	watcher.Go(func() {
		if _, err := d.Wait(saving); err != nil {
			return
		}
		// An abort that comes before the call has no effect.
		for ; saving.Err() == nil; time.Sleep(abortPause) {
			C.edera_abort(own.x)
		}
	})
	defer runtime.KeepAlive(to)
	return own.check(d.op("save"), C.edera_save(own.x, d.id, C.int(to.Fd())))
}

func (l *libxl) Restore(spec hypervisor.Spec, saved *os.File) (hypervisor.Domain, error) {
	host, err := l.describeHost()
	if err != nil {
		return nil, err
	}
	b := boundsFor(spec.Memory, spec.Peak, kib(host.total_kib))
	was, err := l.checkSaved(saved, b)
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(saved)
	var d *domain
	err = withHelper(b, host, func() (err error) {
		d, err = l.create(spec, C.int(saved.Fd()))
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.finishRestore(was)
}

// finishRestore returns the restored domain, unless it lacks a CPU feature that it has had.
func (d *domain) finishRestore(was savedDomain) (hypervisor.Domain, error) {
	is, err := d.cpuid(d.id)
	if err != nil {
		return nil, err
	}
	if err := checkFeatures(was.cpuid, is); err != nil {
		return nil, err
	}
	return d, nil
}

// checkSaved checks the domain that begins at the file's offset, which it does not move.
func (l *libxl) checkSaved(saved *os.File, b bounds) (savedDomain, error) {
	offset, err := saved.Seek(0, io.SeekCurrent)
	if err != nil {
		return savedDomain{}, err
	}
	was, err := checkStream(io.NewSectionReader(saved, offset, math.MaxInt64), b.frames)
	if err != nil {
		return savedDomain{}, err
	}
	dom0, err := l.cpuid(0)
	if err != nil {
		return savedDomain{}, err
	}
	return was, checkVendor(was.cpuid, dom0)
}

// cpuid returns what Xen tells a domain of its CPU.
func (l *libxl) cpuid(id C.uint32_t) ([]leaf, error) {
	leaves := make([]leaf, maxLeaves)
	count := C.uint32_t(len(leaves))
	rc := C.edera_cpuid(l.x, id, unsafe.Pointer(&leaves[0]), &count)
	if err := l.check(fmt.Sprint("read the CPU policy of domain ", id), rc); err != nil {
		return nil, err
	}
	return leaves[:count], nil
}
