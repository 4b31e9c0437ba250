//go:build xen

package xen

// #include <stdlib.h>
// #include "glue.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"
	"unsafe"

	"github.com/edera-shim/edera/hypervisor"
)

func (d *domain) SetCPU(share hypervisor.CPUShare) error {
	if _, err := d.current(); err != nil {
		return err
	}
	return d.check(d.op("set the CPU share of"), C.edera_set_cpu(d.x, d.id, C.int(share.Weight), C.int(share.Cap)))
}

// blkback starts a disk's thread only after it has announced the connection. So a change is followed
// by several sweeps, with pauses that grow from firstSweep until they pass lastSweep.
const (
	firstSweep = 100 * time.Millisecond
	lastSweep  = 10 * time.Second
)

func (d *domain) Throttle(ctx context.Context) error {
	watched := map[string]*C.char{}
	defer func() {
		for _, path := range watched {
			C.edera_unwatch_disks(d.x, path)
			C.free(unsafe.Pointer(path))
		}
	}()

	threads := diskThreads{domain: uint32(d.id), known: d.olderThreads}
	for pause := firstSweep; ctx.Err() == nil; {
		// A guest can cause any number of changes, but no more sweeps than this allows.
		time.Sleep(firstSweep)
		seen := d.diskChanges.Load()
		if err := d.watchDisks(watched); err != nil {
			return err
		}
		if err := threads.sweep(); err != nil {
			return fmt.Errorf("%s: %w", d.op("limit the disks of"), err)
		}
		if d.awaitDiskChange(ctx, seen, pause) {
			pause = firstSweep
		} else {
			pause *= 4
		}
	}
	return nil
}

// watchDisks watches the state of each disk that is not in watched yet, and adds it there. A watch on
// a whole directory would also report each of the many keys that blkback writes as it connects.
func (d *domain) watchDisks(watched map[string]*C.char) error {
	disks, err := d.directory(fmt.Sprintf("/local/domain/0/backend/vbd/%d", d.id))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, disk := range disks {
		if watched[disk] != nil {
			continue
		}
		watched[disk] = C.CString(fmt.Sprintf("/local/domain/0/backend/vbd/%d/%s/state", d.id, disk))
		if ok, err := C.edera_watch_disks(d.x, watched[disk]); !ok {
			return fmt.Errorf("%s: %w", d.op("watch the disks of"), err)
		}
	}
	return nil
}

// noteDiskChanges wakes each Throttle. count is how many changes there have been.
func (l *libxl) noteDiskChanges(count uint64) {
	l.diskChanges.Add(count)
	l.events.Lock()
	defer l.events.Unlock()
	l.events.Notify()
}

// awaitDiskChange reports whether there have been more changes than seen. It waits for at most
// pause, unless that is above lastSweep.
func (l *libxl) awaitDiskChange(ctx context.Context, seen uint64, pause time.Duration) bool {
	if pause <= lastSweep {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, pause)
		defer cancel()
	}
	l.events.Lock()
	defer l.events.Unlock()
	return l.events.Await(ctx, func() bool { return l.diskChanges.Load() != seen }) == nil
}

// PrepareDom0 makes the cgroup for the zones' disks. It also raises dom0's weight to
// hypervisor.Dom0Weight, unless that is higher already.
func PrepareDom0() error {
	_ = makeDiskGroup() // The first disk that has a rate tries again, and reports the failure.
	l, err := open()
	if err != nil {
		return err
	}
	defer l.Close()
	weight, err := l.weightOf(0)
	if err != nil || weight >= hypervisor.Dom0Weight {
		return err
	}
	const sameCap = -1
	return l.check("raise dom0's weight", C.edera_set_cpu(l.x, 0, hypervisor.Dom0Weight, sameCap))
}

func (l *libxl) weightOf(id C.uint32_t) (int, error) {
	var weight C.int
	err := l.check(fmt.Sprint("read the weight of domain ", id), C.edera_weight(l.x, id, &weight))
	return int(weight), err
}
