package snapshot_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

func TestAnAliasLeadsToTheNewestSnapshotThatHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		catalog := snapshottest.Catalog(t)
		for _, name := range []string{"b", "c", "a", "other"} {
			snapshottest.Put(t, catalog, name, nil)
			time.Sleep(time.Second)
		}
		for _, name := range []string{"a", "b", "c"} {
			check(t, catalog.SetAliases("default", name, []string{"id-" + name, "good"}))
		}
		find := func(alias string) string { return assert.Must(catalog.ByAlias("default", alias))(t) }
		assert.Equal(t, "the snapshot id-b", find("id-b"), "b")
		assert.Equal(t, "the snapshot good", find("good"), "a")

		snapshottest.Put(t, catalog, "a", nil)
		assert.Equal(t, "the snapshot good, once a is replaced", find("good"), "c")

		check(t, os.Remove(catalog.Path("snapshots", "default", "c", "memory")))
		_, err := catalog.ByAlias("default", "good")
		assert.Fails(t, err, "damaged")
		_, err = catalog.ByAlias("team", "good")
		assert.Fails(t, err, "there is no snapshot")
		assert.Fails(t, catalog.SetAliases("default", "missing", nil), "there is no snapshot")
	})
}
