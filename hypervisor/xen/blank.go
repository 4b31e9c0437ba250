//go:build xen

package xen

// #include "glue.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/quantity"
)

// libxl cannot restore in two steps. So a blank is a restore that has begun, and whose stream is a
// pipe. The pipe has had only the bytes with which every saved domain begins, so libxl has made the
// domain, and its helper waits for more.

const (
	blankStart = streamStart + imageStart
	// pipeSize is that of one record of pages, so that the helper is seldom interrupted.
	pipeSize = maxBatch * int(hypervisor.PageSize)
)

type blank struct {
	domain *domain
	spec   hypervisor.Spec
	host   C.edera_host
	stream *os.File
	// result waits until libxl has finished or given up.
	result func() error
}

func (l *libxl) Prepare(spec hypervisor.Spec) (hypervisor.Blank, error) {
	if spec.Mode != hypervisor.PV {
		return nil, fmt.Errorf("a blank domain of the type %s: %w", spec.Mode, errdefs.ErrNotImplemented)
	}
	spec.Memory = hypervisor.BlankMemory
	b := &blank{spec: spec}
	err := b.begin(l)
	if err == nil {
		err = b.domain.equip(spec)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// begin starts the restore, and returns once libxl's helper waits for it to go on.
func (b *blank) begin(l *libxl) (err error) {
	b.host, err = l.describeHost()
	if err != nil {
		return err
	}
	// The ends are made by hand, because libxl's helper needs one that blocks.
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	reader := os.NewFile(uintptr(ends[0]), "saved domain")
	b.stream = os.NewFile(uintptr(ends[1]), "saved domain")
	_, _ = unix.FcntlInt(b.stream.Fd(), unix.F_SETPIPE_SZ, pipeSize) // A smaller pipe is only slower.
	if _, err := b.stream.WriteString(blankStart); err != nil {
		return errors.Join(err, reader.Close())
	}

	limits := b.bounds()
	limits.waits = true
	ended := make(chan error, 1)
	b.result = sync.OnceValue(func() error { return <-ended })
	err = withHelper(limits, b.host, func() error {
		go func() {
			defer reader.Close()
			_, err := l.build(b.spec, C.int(ends[0]))
			ended <- err
		}()
		return poll.Until(context.Background(), backendTimeout, "libxl's helper", func() (bool, error) {
			if len(ended) > 0 {
				return false, b.result()
			}
			unread, err := unix.IoctlGetInt(int(b.stream.Fd()), unix.TIOCINQ)
			return unread == 0, err
		})
	})
	if err != nil {
		return err
	}
	b.domain, err = l.lookup(b.spec.UUID)
	return err
}

// bounds are those of the largest saved domain that the blank may take.
func (b *blank) bounds() bounds { return boundsFor(b.spec.Peak, b.spec.Peak, kib(b.host.total_kib)) }

func (b *blank) Info() (hypervisor.Info, error) { return b.domain.Info() }

func (b *blank) Restore(spec hypervisor.Spec, saved *os.File) (hypervisor.Domain, error) {
	d := b.domain
	if !b.spec.Holds(spec) {
		return nil, fmt.Errorf("%s: it was prepared for another kind: %w", d.op("restore into"), errdefs.ErrInvalidArgument)
	}
	was, err := d.checkSaved(saved, boundsFor(spec.Memory, spec.Peak, kib(b.host.total_kib)))
	if err != nil {
		return nil, err
	}
	if err := d.SetMemory(spec.Memory, spec.Memory); err != nil {
		return nil, err
	}
	d.peak.Store(uint64(max(spec.Memory, spec.Peak)))
	// If libxl fails, the pipe breaks, and libxl's error says why.
	sendErr := b.send(saved)
	closeErr := b.stream.Close()
	if err := cmp.Or(b.result(), sendErr, closeErr); err != nil {
		return nil, err
	}
	// libxl has just told the guest the size of the blank.
	if err := d.SetMemory(spec.Memory, spec.Memory); err != nil {
		return nil, err
	}
	for _, disk := range spec.Disks {
		if err := d.AttachDisk(disk); err != nil {
			return nil, err
		}
	}
	d.olderThreads, _ = kernelThreads() // Without the list, Throttle looks at all.
	return d.finishRestore(was)
}

// send passes on the rest of the saved domain that begins at the file's offset.
func (b *blank) send(saved *os.File) error {
	offset, err := saved.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(saved)
	offset += int64(len(blankStart))
	for {
		// This puts the file's own pages into the pipe, and copies nothing.
		n, err := unix.Sendfile(int(b.stream.Fd()), int(saved.Fd()), &offset, int(quantity.GiB))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("sendfile", err)
		}
		if n == 0 {
			return nil
		}
	}
}

func (b *blank) Close() error {
	b.stream.Close() // Restore may have closed it, and begin may not have made it.
	if b.result != nil {
		_ = b.result() // libxl fails at the end of a stream that has been cut short.
	}
	return nil
}
