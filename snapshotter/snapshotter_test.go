package snapshotter

import (
	"context"
	"flag"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/containerd/v2/core/snapshots/testsuite"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// mounting has the cases of containerd's suite that mount a snapshot on the host
// to write to it, which ours does not allow. docs/storage.md lists them too.
const mounting = `Basic StatActive StatComitted TransitivityTest PreareViewFailingtest LayerFileupdate
	RemoveDirectoryInLowerLayer Chown DirectoryPermissionOnCommit RemoveIntermediateSnapshot
	DeletedFilesInChildSnapshot MoveFileFromLowerLayer ViewReadonly RootPermission Rename 128LayersMount`

// The suite has no way of its own to leave a case out.
func TestMain(m *testing.M) {
	skipped := "TestContainerdSuite/^(" + strings.Join(strings.Fields(mounting), "|") + ")$"
	if err := flag.Set("test.skip", skipped); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestContainerdSuite(t *testing.T) {
	testsuite.SnapshotterSuite(t, "edera", func(_ context.Context, root string) (snapshots.Snapshotter, func() error, error) {
		s, err := New(root)
		return s, s.Close, err
	})
}

func open(t *testing.T) *Snapshotter {
	s, err := New(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func prepare(t *testing.T, s *Snapshotter, key, parent string) rootfs.Active {
	mounts, err := s.Prepare(t.Context(), key, parent)
	active, ok := rootfs.Parse(mounts)
	if err != nil || !ok || mounts[len(mounts)-1].ReadOnly() {
		t.Fatalf("Prepare = %v, %v", mounts, err)
	}
	return active
}

func TestLayersComeTopmostFirst(t *testing.T) {
	s, parent := open(t), ""
	for _, name := range []string{"bottom", "empty", "top"} {
		dir := prepare(t, s, "unpack", parent).Dir
		if name != "empty" {
			if err := os.WriteFile(rootfs.LayerFile(dir), []byte(name), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if err := s.Commit(t.Context(), name, "unpack"); err != nil {
			t.Fatal(err)
		}
		parent = name
	}
	var got []string
	for _, layer := range prepare(t, s, "container", parent).Layers {
		text, _ := os.ReadFile(layer)
		got = append(got, string(text))
	}
	usage, err := s.Usage(t.Context(), "bottom")
	if strings.Join(got, " ") != "top bottom" || usage.Size != 6 || err != nil {
		t.Errorf("the layers are %q, the usage %v, %v", got, usage, err)
	}
}

func TestCommitOfAContainerIsRefused(t *testing.T) {
	s := open(t)
	if err := prepare(t, s, "container", "").MarkInZone(); err != nil {
		t.Fatal(err)
	}
	if err := s.Commit(t.Context(), "image", "container"); !errdefs.IsFailedPrecondition(err) {
		t.Errorf("Commit = %v, which would lose the container's changes", err)
	}
}

func TestCleanupTakesOnlyStrays(t *testing.T) {
	s := open(t)
	live := prepare(t, s, "live", "").Dir
	if err := os.Mkdir(s.dir("99"), 0o700); err != nil {
		t.Fatal(err)
	}
	err := s.Cleanup(t.Context())
	if entries, _ := os.ReadDir(s.dir("")); err != nil || len(entries) != 1 || s.dir(entries[0].Name()) != live {
		t.Errorf("Cleanup = %v, and left %v", err, entries)
	}
}

func TestDifferDeclinesOtherSnapshots(t *testing.T) {
	d := &Differ{Snapshotter: open(t)}
	for _, mounts := range [][]mount.Mount{{{Type: "overlay"}}, rootfs.Active{Dir: "/etc"}.Mounts()} {
		if _, err := d.Apply(t.Context(), ocispec.Descriptor{}, mounts); !errdefs.IsNotImplemented(err) {
			t.Errorf("Apply to %v = %v", mounts, err)
		}
	}
}
