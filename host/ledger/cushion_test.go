package ledger

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

func TestMain(m *testing.M) {
	if os.Getenv(holderVariable) != "" {
		os.Exit(m.Run())
	}
	hosttest.Main(m)
}

// realStore returns a store on an XFS of its own, which also holds the root directory.
func realStore(t *testing.T) Space {
	t.Helper()
	hosttest.Require(t, "mkfs.xfs")
	_, err := os.Stat("/dev/loop-control")
	hosttest.RequireNoError(t, err)
	c := config.Default()
	c.StateDir = hosttest.MemoryDir(t)
	c.RootDir = filepath.Join(c.StateDir, "root")
	c.Store.Reserve = 0
	assert.Must(block.Prepare(t.Context(), block.Options{Dir: c.RootDir, ImageSize: 320 * mib}))(t)
	assert.Must(block.Prepare(t.Context(), c.StoreOptions()))(t)
	return Space{Config: c, Disks: host.Native().Disks}
}

// fillUp takes every free block, as a program would that knows nothing of the ledger.
func fillUp(s Space) {
	filler := block.Ballast(filepath.Join(s.Config.StoreDir(), "filler"))
	for step := 64 * mib; step >= block.Size; {
		if filler.Fill(filler.Size()+step) != nil {
			step /= 2
		}
	}
}

func TestCushionGoesToTheZonesAndNotToWhatFillsTheStore(t *testing.T) {
	s := realStore(t)
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		var keeper sync.WaitGroup
		keeper.Go(func() { s.Keep(ctx) })
		defer keeper.Wait()
		defer stop()
		synctest.Wait()
		cushion := block.Ballast(filepath.Join(s.Config.StoreDir(), "held-for-zones"))
		unit := assert.Must(s.level(0))(t).unit
		free := func() quantity.Bytes { return assert.Must(s.level(0))(t).free }
		assert.Equal(t, "the cushion", cushion.Size(), cushionSize*unit)

		filler := block.Ballast(filepath.Join(s.Config.StoreDir(), "filler"))
		for filler.Fill(filler.Size()+4*mib) == nil && free() > 4*mib {
			time.Sleep(cushionInterval)
			synctest.Wait()
		}
		assert.Equal(t, "the cushion while the store fills", cushion.Size(), cushionSize*unit)
		time.Sleep(2 * calm)
		if free() < lowWater*unit {
			t.Errorf("only %v are free once the store has stopped filling", free())
		}

		filler.Shed(gib)
		time.Sleep(2 * holdInterval)
		assert.Equal(t, "the cushion once there is room", cushion.Size(), cushionSize*unit)
	})
}

func TestThingsCanBeRemovedFromAFullStore(t *testing.T) {
	s := realStore(t)
	catalog := assert.Must(s.Catalog())(t)
	snapshottest.Put(t, catalog, "saved", map[int64]string{0: "data"})
	layers := assert.Must(snapshotter.New(catalog.Path("layers")))(t)
	defer layers.Close()
	layers.Ballasts = RecordBallasts(s.Config)
	assert.Must(layers.Prepare(t.Context(), "container", ""))(t)
	assert.Check(t, s.holdForRecords())

	fillUp(s)
	assert.Check(t, catalog.Remove("default", "saved"))
	assert.Equal(t, "the snapshots", assert.Must(catalog.Names("default"))(t), nil)
	assert.Fails(t, catalog.Remove("default", "saved"), "there is no snapshot")

	fillUp(s)
	assert.Check(t, layers.Remove(t.Context(), "container"), layers.Cleanup(t.Context()))

	fillUp(s)
	write := func() error { return os.WriteFile(filepath.Join(s.Config.RootDir, "record"), make([]byte, mib), 0o600) }
	assert.Fails(t, write(), "no space")
	assert.Check(t, Urgently(s.Config, write))
}
