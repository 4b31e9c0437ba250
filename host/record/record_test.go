package record

import (
	"errors"
	"os"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/google/uuid"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/snapshotter/block"
)

func TestFind(t *testing.T) {
	records := []Record{
		{PodRef: PodRef{ID: "abc", Namespace: "default", Name: "web"}},
		{PodRef: PodRef{ID: "abcd", Namespace: "other", Name: "web"}},
	}
	for ref, want := range map[string]string{"abc": "abc", "abcd": "abcd", "other/web": "abcd", "ab": "", "": "", "x": "", "web": ""} {
		if got, err := Find(records, ref); got.ID != want || (err == nil) != (want != "") {
			t.Errorf("Find(%q) = %q, %v; want %q", ref, got.ID, err, want)
		}
	}
}

func TestCollectTakesOnlyWhatIsAbandoned(t *testing.T) {
	c := config.Config{StateDir: t.TempDir(), RootDir: t.TempDir()}
	if err := errors.Join(os.Mkdir(c.StoreDir(), 0o700), os.WriteFile(c.StoreDir()+"/format", []byte("1\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	live := Record{PodRef: PodRef{ID: "live"}, Sandbox: "one"}
	claim, err := Claim(c, live)
	if err != nil {
		t.Fatal(err)
	}
	defer claim.Close()
	if _, err := Claim(c, live); !errdefs.IsAlreadyExists(err) {
		t.Errorf("a second Claim = %v", err)
	}
	if _, err := Claim(c, Record{PodRef: PodRef{ID: "resumed"}, Sandbox: "one"}); !errdefs.IsAlreadyExists(err) {
		t.Errorf("a Claim for the same sandbox = %v", err)
	}
	store, _ := block.Open(c.StoreOptions())
	if err := errors.Join(os.MkdirAll(store.ZoneDir(live.UUID()), 0o700), os.MkdirAll(store.ZoneDir(uuid.New()), 0o700), Collect(t.Context(), host.Native(), c)); err != nil {
		t.Fatal(err)
	}
	disks, _ := store.Zones()
	records, _ := List(c)
	if len(disks) != 1 || disks[0] != live.UUID() || len(records) != 1 || records[0].ID != "live" {
		t.Errorf("left the disks %v and the records %v", disks, records)
	}
}
