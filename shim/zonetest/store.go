package zonetest

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/internal/quantity"
	agent "github.com/edera-shim/edera/proto/agent/v1"
	"github.com/edera-shim/edera/snapshotter/block"
)

// storeSize is the size of the fake store, and its free space until a test sets that.
const storeSize = quantity.TiB

// Store is the free space of the node's store, and the writes that zones make to it.
// The real ledger gives that space out.
type Store struct {
	node *Node

	mu sync.Mutex
	// capacity is the space that files and zones' writes can use. It is nil while that is unlimited.
	capacity *quantity.Bytes
	meters   []*meter
}

// SetFree makes the store have that much free space now, as if a program that knows
// nothing of the ledger had filled or emptied it. quantity.TiB lifts the limit.
func (s *Store) SetFree(free quantity.Bytes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.capacity = nil
	if free < storeSize {
		s.capacity = new(s.used() + free)
	}
	s.wake()
}

// Free returns the store's free space.
func (s *Store) Free() quantity.Bytes {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.free()
}

// The caller of the next three holds mu.

func (s *Store) free() quantity.Bytes {
	if s.capacity != nil {
		return s.capacity.Minus(s.used())
	}
	free := storeSize
	for _, m := range s.meters {
		free -= m.usage.Mapped
	}
	return free
}

func (s *Store) used() (total quantity.Bytes) {
	for _, m := range s.meters {
		total += m.usage.Mapped
	}
	// Files may vanish during the walk, so its errors mean nothing.
	_ = filepath.WalkDir(s.node.Config().StoreDir(), func(path string, _ fs.DirEntry, _ error) error {
		var st syscall.Stat_t
		if syscall.Lstat(path, &st) == nil {
			total += quantity.Bytes(st.Blocks) * 512
		}
		return nil
	})
	return total
}

func (s *Store) wake() {
	for _, m := range s.meters {
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
}

// Write has a program in a zone write size bytes of new data. It fails with ENOSPC if the
// guest has been told that there is no room. It returns when the node has reacted.
func (s *Store) Write(hostname string, size quantity.Bytes) error {
	return s.write(hostname, func(m *meter) error {
		if size > m.room {
			return syscall.ENOSPC
		}
		m.room -= size
		m.write(size)
		return nil
	})
}

// WriteRaw is Write by a kernel that ignores what it has been told.
func (s *Store) WriteRaw(hostname string, size quantity.Bytes) error {
	return s.write(hostname, func(m *meter) error {
		m.write(size)
		return nil
	})
}

// Delete has a program in a zone delete up to size bytes of what Write has written.
func (s *Store) Delete(hostname string, size quantity.Bytes) error {
	return s.write(hostname, func(m *meter) error {
		m.usage.Mapped = m.usage.Mapped.Minus(size)
		return nil
	})
}

// write calls act, unless the zone stays paused for a minute.
func (s *Store) write(hostname string, act func(*meter) error) error {
	defer synctest.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	g := s.node.Guest(hostname)
	return g.do(ctx, func() error {
		return s.change(g, func(m *meter) error {
			defer s.wake()
			return act(m)
		})
	})
}

// change calls act with the meter of a guest's data disk, and with mu held.
func (s *Store) change(g *Guest, act func(*meter) error) error {
	disk, err := g.disk.Stat()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.meters {
		if m.disk != nil && os.SameFile(disk, m.disk) {
			return act(m)
		}
	}
	return fs.ErrNotExist
}

func (s agentService) LimitDisk(ctx context.Context, r *agent.DiskLimit) (*emptypb.Empty, error) {
	return s.call(ctx, func(*memory) error {
		return s.store.change(s.Guest, func(m *meter) error {
			m.room = quantity.Bytes(r.GetRoomBytes())
			return nil
		})
	})
}

func (d disks) Space(string) (size, free quantity.Bytes, err error) {
	return storeSize, d.node.Store.Free(), nil
}

// Allocate takes no space, because the files of the fake are far smaller than real ones.
func (d disks) Allocate(f *os.File, size quantity.Bytes) error {
	if err := d.step("Allocate"); err != nil {
		return err
	}
	if size > d.node.Store.Free() {
		return &os.PathError{Op: "allocate", Path: f.Name(), Err: syscall.ENOSPC}
	}
	return nil
}

func (d disks) NewMeter() host.Meter {
	s := d.node.Store
	m := &meter{store: s, room: storeSize, changed: make(chan struct{}, 1), release: d.node.open.add("meter")}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meters = append(s.meters, m)
	return m
}

// meter counts the writes of one zone. They exist only as numbers.
type meter struct {
	store   *Store
	changed chan struct{}
	release func()
	// patience is how long Wait waits without a change.
	patience time.Duration

	// The rest is guarded by store.mu.
	disk  fs.FileInfo
	usage block.Usage
	lost  bool
	// room is what the guest believes that it can write.
	room quantity.Bytes
}

func (m *meter) write(size quantity.Bytes) {
	stored := min(size, m.store.free())
	m.lost = m.lost || stored < size
	m.usage.Written += size
	m.usage.Mapped += stored
}

// Add notes the first disk, which is the data disk.
func (m *meter) Add(path, _ string) (err error) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	if m.disk == nil {
		m.disk, err = os.Stat(path)
	}
	return err
}

func (m *meter) Guard(string) error { return disks{m.store.node}.step("Guard") }

func (m *meter) Usage() (block.Usage, error) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	return m.usage, nil
}

func (m *meter) Lost() (bool, error) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	return m.lost, nil
}

// Wait knows of each write, so it need not poll. It still returns at ever longer
// intervals, for files and reservations that have come or gone.
func (m *meter) Wait(ctx context.Context, longest time.Duration) {
	m.patience = max(2*m.patience, longest)
	select {
	case <-m.changed:
		m.patience = 0
	case <-time.After(m.patience):
	case <-ctx.Done():
	}
}

func (m *meter) Close() error {
	m.release()
	s := m.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meters = slices.DeleteFunc(s.meters, func(other *meter) bool { return other == m })
	s.wake()
	return nil
}
