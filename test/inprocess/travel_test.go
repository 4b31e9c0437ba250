package inprocess

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
)

func truncate(t *testing.T, path string, size int64) {
	t.Helper()
	assert.Check(t, os.Truncate(path, size))
}

func readableByOthers(t *testing.T, dir string) (paths []string) {
	assert.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && assert.Must(entry.Info())(t).Mode().Perm()&0o077 != 0 {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// saveWorkload stores the snapshot "saved", and returns a reference in an empty registry.
func (n node) saveWorkload() (*registrytest.Registry, string) {
	p := n.runWorkload()
	n.edera("snapshot", "create", "agent", "saved")
	p.Remove()
	registry := registrytest.New(n.t, n.Node.Faults)
	return registry, registry.Host + "/agents:warm"
}

func TestSnapshotTravelsByRegistry(t *testing.T) {
	run(t, func(t *testing.T, source node) {
		registry, reference := source.saveWorkload()
		source.edera("snapshot", "push", "saved", reference)
		for _, step := range source.Node.Faults.Trace(func() { source.edera("snapshot", "push", "saved", reference+"-too") }) {
			if step.Name == "registry.PUT-blobs" {
				t.Error("the second push has sent a blob again")
			}
		}
		target := anotherNode(t)
		assert.Equal(t, "the name of what was pulled", target.edera("snapshot", "pull", reference), "saved")
		target.wantWorkload(target.edera("restore", "saved"))
		assert.Fails(t, target.tryEdera("snapshot", "pull", registry.Host+"/agents:absent"), "not found")
	})
}

func TestUnpushSaysWhatStays(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		registry, reference := n.saveWorkload()
		sum := n.edera("snapshot", "push", "saved", reference)
		registry.SetQuirks(registrytest.Quirks{DeleteTag: http.StatusForbidden, DeleteDigest: http.StatusForbidden})
		assert.Fails(t, n.tryEdera("snapshot", "unpush", reference), reference+"@"+sum+" stays", "403")
		registry.SetQuirks(registrytest.Quirks{KeepsTagged: true})
		n.edera("snapshot", "unpush", reference)
		assert.Equal(t, "what is left in the registry", registry.Tags()+registry.Manifests(), 0)
		assert.Fails(t, n.tryEdera("snapshot", "unpush", reference), "not found")
	})
}

func TestSnapshotTravelsByArchive(t *testing.T) {
	run(t, func(t *testing.T, source node) {
		source.saveWorkload()
		archive := filepath.Join(t.TempDir(), "snapshot.tar")
		source.edera("snapshot", "export", "saved", archive)
		target := anotherNode(t)
		target.edera("-n", "other", "snapshot", "import", archive, "imported")
		target.wantWorkload(target.edera("-n", "other", "restore", "imported"))

		truncate(t, archive, assert.Must(os.Stat(archive))(t).Size()/2)
		assert.Fails(t, target.tryEdera("snapshot", "import", archive, "half"), "truncated")
		assert.Equal(t, "the snapshots", target.snapshots(), nil)
	})
}

func TestPushFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, machine *zt.Node) zt.Operation {
		n := node{ct.Start(t, machine), t}
		registry, reference := n.saveWorkload()
		push := func() error { return n.tryEdera("snapshot", "push", "saved", reference) }
		return zt.Operation{Run: push, Verify: func(failed bool) {
			if failed {
				assert.Equal(t, "the tags after a failure", registry.Tags(), 0)
				assert.Check(t, push())
			}
			n.edera("snapshot", "pull", reference, "pulled")
			n.wantWorkload(n.edera("restore", "pulled")).Remove()
		}}
	})
}

func TestPullFailsCleanlyAtEachStep(t *testing.T) {
	zt.FailEachStep(t, nil, func(t *testing.T, machine *zt.Node) zt.Operation {
		n := node{ct.Start(t, machine), t}
		_, reference := n.saveWorkload()
		n.edera("snapshot", "push", "saved", reference)
		pull := func() error { return n.tryEdera("snapshot", "pull", reference, "pulled") }
		return zt.Operation{Run: pull, Verify: func(failed bool) {
			assert.Equal(t, "whether the snapshot is there", slices.Contains(n.snapshots(), "pulled"), !failed)
		}}
	})
}

func TestSilentRegistryTimesOut(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		_, reference := n.saveWorkload()
		n.edera("snapshot", "push", "saved", reference)
		n.Node.Faults.Stall("registry.GET-blobs")
		n.Node.Faults.Stall("registry.PUT-manifests")
		for _, args := range [][]string{{"pull", reference, "pulled"}, {"push", "saved", reference}} {
			zt.TimesOut(t, 10*time.Minute, func() { assert.Fails(t, n.tryEdera(append([]string{"snapshot"}, args...)...), "exceeded") })
		}
		assert.Equal(t, "the snapshots", n.snapshots(), []string{"saved"})
	})
}
