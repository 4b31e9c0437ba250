package transfer

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

func TestUnfinishedPullsStayWithinTheirBounds(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	leave := func(name string, age time.Duration) {
		dir, then := catalog.Path(partialDir, name), time.Now().Add(-age)
		file := filepath.Join(dir, "memory")
		check(t, os.MkdirAll(dir, 0o700), os.WriteFile(file, noise(1, 1), 0o600))
		check(t, os.Chtimes(file, then, then), os.Chtimes(dir, then, then))
	}
	left := func(spare quantity.Bytes) []string {
		check(t, Collect(catalog, spare))
		return assert.Must(block.Names(catalog.Path(partialDir)))(t)
	}
	leave("old", partialLasts+time.Minute)
	leave("at-work", partialLasts+time.Minute)
	lock := assert.Must(lockPartial(catalog.Path(partialDir, "at-work")))(t)
	assert.Equal(t, "those that outlast their time", left(quantity.GiB), []string{"at-work"})
	check(t, lock.Close())

	for i := range maxPartials + 3 {
		leave(fmt.Sprint(i), time.Duration(i)*time.Minute)
	}
	assert.Equal(t, "their number", len(left(quantity.GiB)), maxPartials)
	assert.Equal(t, "those that fit into two blocks", left(2*block.Size), []string{"0", "1"})
	assert.Equal(t, "those in a full store", left(0), nil)
}

func TestOldestReceiptsGoFirst(t *testing.T) {
	catalog := snapshottest.Catalog(t)
	check(t, os.Mkdir(catalog.Path(receiptsDir), 0o700))
	for age, name := range []string{"new", "middle", "old"} {
		f := assert.Must(os.Create(catalog.Path(receiptsDir, name)))(t)
		then := time.Now().Add(-time.Duration(age) * time.Hour)
		check(t, block.Allocate(f, maxReceipts*2/5), f.Close(), os.Chtimes(f.Name(), then, then))
	}
	check(t, Collect(catalog, 0))
	assert.Equal(t, "the receipts", assert.Must(block.Names(catalog.Path(receiptsDir)))(t), []string{"middle", "new"})
}
