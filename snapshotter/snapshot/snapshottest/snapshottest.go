// Package snapshottest makes small snapshots for tests, on any filesystem.
package snapshottest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Catalog returns a catalog in an empty store.
func Catalog(t testing.TB) snapshot.Catalog {
	dir := t.TempDir()
	assert.Check(t, os.WriteFile(filepath.Join(dir, "format"), []byte("1\n"), 0o600))
	store, err := block.Open(block.Options{Dir: dir})
	assert.Check(t, err)
	reserve := func(quantity.Bytes) (block.Reservation, error) { return unlimited{}, nil }
	return snapshot.Catalog{Store: store, Reserve: reserve}
}

// unlimited is a reservation that never runs out.
type unlimited struct{}

func (unlimited) Use(quantity.Bytes) error { return nil }
func (unlimited) Close() error             { return nil }

// DiskSize is that of each of a snapshot's disks.
const DiskSize = 20 * quantity.MiB

// Put stores a snapshot in the namespace "default", whose memory is its name and
// whose data disk has the given texts, by offset. It stays open until the test ends.
func Put(t testing.TB, catalog snapshot.Catalog, name string, data map[int64]string) *snapshot.Snapshot {
	t.Helper()
	image := strings.Repeat("ab", 32)
	m := &snapshot.Manifest{
		ID: "id", Namespace: "default", Name: name, Created: time.Now(),
		Pod: snapshot.SavedPod{ID: "pod", Sandbox: "sandbox", Handles: 1},
		Zone: snapshot.SavedZone{
			Mode: hypervisor.PV, Kernel: "stock", VCPUs: 1, Memory: quantity.GiB, Peak: quantity.GiB,
		},
		Disks: []snapshot.Disk{
			{Number: 0, Size: DiskSize},
			{Number: 1, Size: DiskSize},
			{Number: 2, Size: DiskSize, Image: image},
		},
		Containers: []snapshot.Container{{
			Name: "app", State: snapshot.Running, Image: image, Handle: 1,
			Process: snapshot.Process{Args: []string{"true"}},
		}},
	}
	m.Pod.Config.Value = &cri.PodSandboxConfig{Metadata: &cri.PodSandboxMetadata{Name: "agent"}, LogDirectory: "/etc"}
	m.Containers[0].Config.Value = &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: "app"}, LogPath: "shadow", Mounts: []*cri.Mount{{HostPath: "/"}},
	}
	var err error
	m.Pod.Authority, err = pki.New("test")
	assert.Check(t, err)
	draft, err := catalog.NewDraft()
	assert.Check(t, err)
	defer func() { assert.Check(t, draft.Discard()) }()
	for file, size := range m.Files() {
		f, err := os.Create(draft.Path(file))
		assert.Check(t, err)
		assert.Check(t, f.Truncate(int64(size)))
		switch file {
		case snapshot.MemoryFile:
			_, err = f.WriteString(name)
			assert.Check(t, err)
			m.Zone.Remainder, m.Zone.RemainderXXH64, err = snapshot.Checksum(f)
		case snapshot.DiskFile(snapshot.DataDisk):
			for offset, text := range data {
				_, err := f.WriteAt([]byte(text), offset)
				assert.Check(t, err)
			}
		}
		assert.Check(t, err, f.Close())
	}
	s, err := draft.Seal(m)
	assert.Check(t, err)
	t.Cleanup(s.Close)
	assert.Check(t, draft.Commit(s))
	return s
}
