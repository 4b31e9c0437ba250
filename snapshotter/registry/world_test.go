package registry

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

const mib, page = 1 << 20, block.Size

func quiet(_, _ quantity.Bytes) {}

// world is a registry with the repository "agents".
type world struct {
	*registrytest.Registry
	t      *testing.T
	faults *faulttest.Injector
}

func newWorld(t *testing.T) world {
	t.Setenv("DOCKER_CONFIG", "/nonexistent")
	faults := &faulttest.Injector{}
	return world{registrytest.New(t, faults), t, faults}
}

func (w world) remote(tag string) *Remote {
	return assert.Must(Open(w.Host+"/agents:"+tag, false))(w.t)
}

func (w world) push(from snapshot.Catalog, s *snapshot.Snapshot, tag string) error {
	_, _, err := w.remote(tag).Push(w.t.Context(), from, s, quiet)
	return err
}

func (w world) pull(to snapshot.Catalog, namespace, tag string) error {
	artifact, err := w.remote(tag).Artifact(w.t.Context())
	if err != nil {
		return err
	}
	return artifact.Unpack(w.t.Context(), to, namespace, "", quiet)
}

// send stores a state on a node and pushes it. It returns the bytes that have moved.
func (w world) send(from snapshot.Catalog, s state) int64 {
	w.t.Helper()
	stored := s.store(w.t, from)
	return w.Moved(func() { assert.Check(w.t, w.push(from, stored, s.id)) })
}

// receive pulls a state into its namespace, and checks it. It returns the bytes that have moved.
func (w world) receive(to snapshot.Catalog, s state) int64 {
	w.t.Helper()
	moved := w.Moved(func() { assert.Check(w.t, w.pull(to, s.namespace, s.id)) })
	stored := assert.Must(to.Open(s.namespace, s.id))(w.t)
	defer stored.Close()
	for name, want := range s.files() {
		got := assert.Must(io.ReadAll(stored.File(name)))(w.t)
		if !bytes.Equal(got, want) {
			w.t.Fatalf("%s of %s has changed on its way", name, s.id)
		}
	}
	return moved
}

// A state is a sandbox at one time. Its id is also its snapshot's name and tag.
type state struct {
	namespace, id       string
	ancestors           []string
	heap, kernel, image []byte
	// batch is how many of the kernel's pages are in each record of the remainder.
	batch int
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// newState has data that cannot be compressed, so that only sharing makes it smaller.
func newState(id string, heap int) state {
	return state{
		namespace: "default", id: id, batch: 100,
		heap: noise(1, heap), kernel: noise(2, heap/2), image: noise(3, heap/4),
	}
}

// next changes every nth page of the heap and of the kernel, and moves all pages in the remainder.
func (s state) next(id string, nth int) state {
	s.ancestors = append([]string{s.id}, s.ancestors...)
	s.id = id
	s.batch++
	s.heap, s.kernel = slices.Clone(s.heap), slices.Clone(s.kernel)
	for _, data := range [][]byte{s.heap, s.kernel} {
		for offset := len(s.ancestors) % nth * page; offset < len(data); offset += nth * page {
			copy(data[offset:], id)
		}
	}
	return s
}

func (s state) size() int64 { return int64(len(s.heap) + len(s.kernel) + len(s.image)) }

func (s state) files() map[string][]byte {
	return map[string][]byte{
		"disk-0": []byte("files"), "disk-1": s.heap, "disk-2": s.image,
		snapshot.MemoryFile: snapshottest.Remainder(s.kernel, s.batch),
	}
}

func (s state) store(t *testing.T, catalog snapshot.Catalog) *snapshot.Snapshot {
	m := snapshottest.Put(t, snapshottest.Catalog(t), s.id, nil).Manifest
	m.Namespace, m.ID, m.Ancestors = s.namespace, s.id, s.ancestors
	draft := assert.Must(catalog.NewDraft())(t)
	defer func() { assert.Check(t, draft.Discard()) }()
	files := s.files()
	for name, data := range files {
		assert.Check(t, os.WriteFile(draft.Path(name), data, 0o600))
	}
	for i := range m.Disks {
		m.Disks[i].Size = quantity.Bytes(len(files[fmt.Sprint("disk-", i)]))
	}
	memory := assert.Must(os.Open(draft.Path(snapshot.MemoryFile)))(t)
	defer memory.Close()
	var err error
	m.Zone.Remainder, m.Zone.RemainderXXH64, err = snapshot.Checksum(memory)
	assert.Check(t, err)
	stored := assert.Must(draft.Seal(m))(t)
	t.Cleanup(stored.Close)
	assert.Check(t, draft.Commit(stored))
	return stored
}

// wantShare fails the test unless some bytes are between two percentages of a whole.
func wantShare(t *testing.T, what string, part, whole, least, most int64) {
	t.Helper()
	t.Logf("%s: %.1f%%", what, 100*float64(part)/float64(whole))
	if 100*part < least*whole || 100*part > most*whole {
		t.Errorf("%s has %d bytes, want %d%% to %d%% of %d", what, part, least, most, whole)
	}
}
