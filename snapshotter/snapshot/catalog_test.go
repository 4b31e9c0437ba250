package snapshot_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

var check = snapshottest.Check

func TestReadersSeeOnlyWholeSnapshots(t *testing.T) {
	store := snapshottest.Catalog(t)
	snapshottest.Put(t, store, "moving", nil)
	done := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		for {
			s, err := store.Open("default", "moving")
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
		snapshottest.Put(t, store, "moving", nil)
	}
	close(done)
	reader.Wait()

	open := snapshottest.Put(t, store, "moving", nil)
	check(t, store.Remove("default", "moving"), open.CheckRemainder())
	if _, err := store.Open("default", "moving"); !errdefs.IsNotFound(err) || !errdefs.IsNotFound(store.Remove("default", "moving")) {
		t.Errorf("after the removal, Open = %v", err)
	}
	if drafts, _ := block.Names(store.Path("drafts")); len(drafts) > 0 {
		t.Errorf("left behind: %v", drafts)
	}
}

func TestCollectTakesOnlyAbandonedDrafts(t *testing.T) {
	store := snapshottest.Catalog(t)
	live, err := store.NewDraft()
	check(t, err, os.MkdirAll(store.Path("drafts", "abandoned", "snapshot"), 0o700), store.Collect())
	if drafts, _ := block.Names(store.Path("drafts")); len(drafts) != 1 || slices.Contains(drafts, "abandoned") {
		t.Errorf("the drafts are %v", drafts)
	}
	check(t, live.Discard())
}

func TestNamesAreNeverPaths(t *testing.T) {
	store := snapshottest.Catalog(t)
	for _, name := range []string{"", ".", "..", "../default/x", "a/b", "-rf", "a\n", strings.Repeat("x", 129)} {
		_, err := store.Open("default", name)
		if _, other := store.Open(name, "x"); !errdefs.IsInvalidArgument(err) || !errdefs.IsInvalidArgument(other) || !errdefs.IsInvalidArgument(store.Remove("default", name)) {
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
