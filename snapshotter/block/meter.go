package block

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/quantity"
)

const sectorSize = 512

// Usage is what a Meter has seen of its disks.
type Usage struct {
	// Written is at least the space that all writes so far have taken, whether they
	// have filled holes or replaced shared blocks.
	Written quantity.Bytes
	// Mapped is the size of the blocks that the disks' files have, shared or not.
	Mapped quantity.Bytes
}

// Meter counts the writes to some loop devices, by the counters of dom0's kernel. The
// zero value has no device. It is safe for concurrent use.
type Meter struct {
	mu       sync.Mutex
	disks    []meteredDisk
	failures []*os.File
}

type meteredDisk struct {
	path string
	stat *os.File
	// before is what the counters showed at the start. They outlast a device's file.
	before quantity.Bytes
}

// Add starts to count the writes to the loop device of the file at path. It
// replaces an earlier device of that file.
func (m *Meter) Add(path, device string) (err error) {
	dir := filepath.Join("/sys/block", filepath.Base(device))
	// The counters are on by default, but a udev rule may have turned them off.
	if err := os.WriteFile(filepath.Join(dir, "queue/iostats"), []byte("1"), 0); err != nil {
		return err
	}
	disk := meteredDisk{path: path}
	if disk.stat, err = os.Open(filepath.Join(dir, "stat")); err != nil {
		return err
	}
	if disk.before, err = written(disk.stat); err != nil {
		return errors.Join(err, disk.stat.Close())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, old := range m.disks {
		if old.path == path {
			m.disks[i] = disk
			return old.stat.Close()
		}
	}
	m.disks = append(m.disks, disk)
	return nil
}

// written reads a device's counters, which Linux describes in Documentation/block/stat.rst.
func written(stat *os.File) (quantity.Bytes, error) {
	var text [512]byte
	n, err := stat.ReadAt(text[:], 0)
	if !errors.Is(err, io.EOF) && err != nil {
		return 0, err
	}
	var other, requests, sectors quantity.Bytes
	_, err = fmt.Sscan(string(text[:n]), &other, &other, &other, &other, &requests, &other, &sectors)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", stat.Name(), err)
	}
	// Each request may take a whole block at either of its ends.
	return sectors*sectorSize + requests*2*Size, nil
}

// Usage returns the totals of all disks.
func (m *Meter) Usage() (total Usage, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, disk := range m.disks {
		now, err := written(disk.stat)
		if err != nil {
			return Usage{}, err
		}
		var file unix.Stat_t
		if err := unix.Stat(disk.path, &file); err != nil {
			return Usage{}, &os.PathError{Op: "stat", Path: disk.path, Err: err}
		}
		total.Written += now - disk.before
		total.Mapped += quantity.Bytes(file.Blocks) * sectorSize
	}
	return total, nil
}

// Wait returns after the given time, or when ctx ends. The kernel sends no notice of a
// write to a loop device, so there is nothing else to wait for.
func (*Meter) Wait(ctx context.Context, longest time.Duration) {
	select {
	case <-time.After(longest):
	case <-ctx.Done():
	}
}

// Close stops counting.
func (m *Meter) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, disk := range m.disks {
		err = errors.Join(err, disk.stat.Close())
	}
	for _, counter := range m.failures {
		err = errors.Join(err, counter.Close())
	}
	m.disks, m.failures = nil, nil
	return err
}
