package snapshot_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

var check = assert.Check

func TestReadersSeeOnlyWholeSnapshots(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	snapshottest.Put(t, catalog, "moving", nil)
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			s, err := catalog.Open("default", "moving")
			if err == nil {
				err = s.CheckRemainder()
				s.Close()
			}
			if err != nil {
				t.Errorf("while the name was moving: %v", err)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for range 20 {
		snapshottest.Put(t, catalog, "moving", nil)
	}
	close(done)
	reader.Wait()

	open := snapshottest.Put(t, catalog, "moving", nil)
	check(t, catalog.Remove("default", "moving"), open.CheckRemainder())
	_, err := catalog.Open("default", "moving")
	if !errdefs.IsNotFound(err) || !errdefs.IsNotFound(catalog.Remove("default", "moving")) {
		t.Errorf("after the removal, Open = %v", err)
	}
	if drafts, _ := block.Names(catalog.Path("drafts")); len(drafts) > 0 {
		t.Errorf("left behind: %v", drafts)
	}
}

func TestCollectTakesOnlyAbandonedDrafts(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	live, err := catalog.NewDraft()
	check(t, err, os.MkdirAll(catalog.Path("drafts", "abandoned", "snapshot"), 0o700), catalog.Collect())
	if drafts, _ := block.Names(catalog.Path("drafts")); len(drafts) != 1 || slices.Contains(drafts, "abandoned") {
		t.Errorf("the drafts are %v", drafts)
	}
	check(t, live.Discard())
}

func TestNamesAreNeverPaths(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	for _, name := range []string{"", ".", "..", "../default/x", "a/b", "-rf", "a\n", strings.Repeat("x", 129)} {
		_, err := catalog.Open("default", name)
		_, other := catalog.Open(name, "x")
		removal := catalog.Remove("default", name)
		if !errdefs.IsInvalidArgument(err) || !errdefs.IsInvalidArgument(other) || !errdefs.IsInvalidArgument(removal) {
			t.Errorf("with %q, Open = %v and %v", name, err, other)
		}
	}
}

func FuzzParseManifest(f *testing.F) {
	seed, err := json.Marshal(snapshottest.Put(f, snapshottest.Catalog(f), "seed", nil).Manifest)
	check(f, err)
	f.Add(seed)
	f.Add([]byte(`{"version":1,"pod":{"config":null}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := snapshot.ParseManifest(text)
		if err != nil {
			return
		}
		again, err := json.Marshal(m)
		check(t, err)
		_, err = snapshot.ParseManifest(again)
		check(t, err, snapshot.CheckName(m.Name), snapshot.CheckName(m.Zone.Kernel))
	})
}

func TestRemainderThatChangesAfterItsCheckIsDamaged(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	snapshottest.Put(t, catalog, "saved", nil)
	s := assert.Must(catalog.Open("default", "saved"))(t)
	defer s.Close()
	memory := assert.Must(os.OpenFile(s.File(snapshot.MemoryFile).Name(), os.O_WRONLY, 0))(t)
	defer memory.Close()
	time.Sleep(50 * time.Millisecond) // The check of a file that is newer than this is not noted.
	check(t, s.CheckRemainder(), s.CheckRemainder())
	assert.Must(memory.WriteAt([]byte{0xa5}, 0))(t)
	for range 2 {
		assert.Fails(t, s.CheckRemainder(), "checksum")
		time.Sleep(50 * time.Millisecond)
	}
}
