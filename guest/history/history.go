// Package history tells which of a container's files have changed since a snapshot.
//
// A container's files are an overlay: a writable layer on top of the layers of its image. At each
// snapshot, the package records the names in those directories of the writable layer that have changed
// since the last one. It reads no file, and what it records is on the disk. A comparison then walks
// the writable layer. A file whose name was there at the snapshot has been modified if it is another
// inode now, or if its change time is later. Unlike the modification time, that is set by the kernel alone.
//
// The history is saved with the zone, so each copy knows exactly the snapshots that it descends from.
package history

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/problem"
)

// maxTick is the longest tick of the clock by which Linux stamps files.
const maxTick = 10 * time.Millisecond

// History is the past of one container's files.
type History struct {
	// layers has the root of each layer from the top down, so the first is the writable one.
	layers []*os.File

	mu      sync.Mutex
	watch   *watch
	archive *archive
	// complete is true if the archive is up to date except for what watch will report.
	complete bool
	marks    []*mark
	// base is where the sandbox has started, or has last gone back to. latest is the mark of the
	// latest freeze. Each may be nil.
	base, latest *mark
}

// A mark is an instant of the history.
type mark struct {
	name string
	time time.Time
	// size is that of the archive once the mark had been recorded.
	size int64
	// err says why it could not be recorded.
	err error
}

// Open starts a history, before the container does. It keeps a file in dir, which must not be within a layer.
func Open(dir string, layers []string) (_ *History, err error) {
	h := &History{}
	defer func() {
		if err != nil {
			h.Close()
		}
	}()
	for _, path := range layers {
		layer, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		h.layers = append(h.layers, layer)
	}
	if h.archive, err = newArchive(filepath.Join(dir, "history")); err != nil {
		return nil, err
	}
	h.watch, err = newWatch(h.layers[0])
	return h, err
}

// Close ends the history.
func (h *History) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var err error
	for _, layer := range h.layers {
		err = errors.Join(err, layer.Close())
	}
	if h.archive != nil {
		err = errors.Join(err, h.archive.file.Close())
	}
	if h.watch != nil {
		err = errors.Join(err, h.watch.events.Close())
	}
	return err
}

// Frozen records the files as those of a snapshot. The container must stay frozen for a tick of the
// kernel's clock, which is how exact a change time is. The name is empty for a suspend, after which
// the sandbox goes on as it was. A failure is reported by the comparisons that it affects.
func (h *History) Frozen(snapshot string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = nil
	if snapshot != "" {
		h.latest = h.record(snapshot)
		h.marks = append(h.marks, h.latest)
	}
}

// Restored notes that the zone is a copy of the one that was last frozen.
func (h *History) Restored() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.latest != nil {
		h.base = h.latest
	}
}

// ClockSet follows each step of the clock. If that has gone back behind a mark, the mark moves back
// too. A file that was written just before it may then count as modified, but no change is missed.
func (h *History) ClockSet(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range append(slices.Clip(h.marks), h.base) {
		if m != nil && m.time.UnixNano() > now.UnixNano() {
			m.time = now.Add(-maxTick)
		}
	}
}

// Begin records the files as those that the sandbox has started with, unless it has come from a snapshot.
func (h *History) Begin() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.base == nil {
		h.base = h.record("")
		awaitTick(h.base.time)
	}
}

// awaitTick waits until no change can get a time before t. The kernel stamps files by a clock that lags.
func awaitTick(t time.Time) {
	for range 100 {
		var coarse unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) != nil || coarse.Nano() > t.UnixNano() {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// record brings the archive up to date. The caller holds mu.
func (h *History) record(name string) *mark {
	m := &mark{name: name, time: time.Now()}
	changed, all := h.watch.drain()
	m.err = h.archive.update(func(u *update) error {
		if !all || !h.complete {
			return u.addTree(h.layers[0])
		}
		return h.watch.each(changed, u.addChanged)
	})
	h.complete = m.err == nil
	m.size = h.archive.size
	return m
}

// find returns the mark of a snapshot, or the base if the name is empty.
func (h *History) find(snapshot string) (mark, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := h.base
	if snapshot != "" {
		found = nil
		// A snapshot that has failed may have been taken again.
		for _, m := range slices.Backward(h.marks) {
			if m.name == snapshot {
				found = m
				break
			}
		}
	}
	if found == nil {
		return mark{}, problem.WrongState.Errorf("the sandbox does not descend from that snapshot: " +
			"it was taken of another sandbox, or a rollback has gone back behind it")
	}
	if found.err != nil {
		return mark{}, problem.WrongState.Errorf("the files could not be recorded at that snapshot: %v", found.err)
	}
	return *found, nil
}
