package emptydir

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

// setUp returns a small store, and a directory as the kubelet makes one for a pod with an fsGroup.
func setUp(t *testing.T) (*block.Store, string) {
	t.Helper()
	hosttest.Require(t, "mkfs.xfs")
	_, err := os.Stat("/dev/loop-control")
	hosttest.RequireNoError(t, err)
	options := block.Options{Dir: filepath.Join(hosttest.MemoryDir(t), "store"), ImageSize: 320 * quantity.MiB}
	target := t.TempDir()
	assert.Check(t, os.Chown(target, 0, 1234), os.Chmod(target, fs.ModeSetgid|0o777))
	return assert.Must(block.Prepare(t.Context(), options))(t), target
}

// measured adds up the blocks of a directory's files, as the kubelet does.
func measured(t *testing.T, dir string) (total quantity.Bytes) {
	t.Helper()
	for _, entry := range assert.Must(os.ReadDir(dir))(t) {
		total += quantity.Bytes(assert.Must(entry.Info())(t).Sys().(*syscall.Stat_t).Blocks) * 512
	}
	return total
}

func wantGone(t *testing.T, store *block.Store, target string) {
	t.Helper()
	assert.Equal(t, "whether it is mounted", assert.Must(mountinfo.Mounted(target))(t), false)
	assert.Equal(t, "the gauges", assert.Must(block.Names(store.Path(gaugesDir)))(t), nil)
}

func TestGaugeShowsMoreThanTheStoreHas(t *testing.T) {
	store, target := setUp(t)
	_, before, err := block.Space(store.Path())
	assert.Check(t, err)
	g := assert.Must(Mount(store, target))(t)
	info := assert.Must(os.Stat(target))(t)
	assert.Equal(t, "the mode", info.Mode(), fs.ModeDir|fs.ModeSetgid|0o777)
	assert.Equal(t, "the group", info.Sys().(*syscall.Stat_t).Gid, 1234)
	for _, size := range []quantity.Bytes{block.Size, 20 * quantity.MiB, 0, 3 * quantity.MiB, 100 * quantity.GiB} {
		assert.Check(t, g.Show(size))
		// The file's own list of extents counts too.
		if got := measured(t, target); got < size || got > size+size/10_000 {
			t.Errorf("a gauge that shows %d bytes measures %d", size, got)
		}
	}
	if _, after, _ := block.Space(store.Path()); before-after > 20*quantity.MiB {
		t.Errorf("the gauge takes %v of the store", before-after)
	}
	assert.Check(t, Collect(store))
	assert.Equal(t, "whether it outlasts a collection", measured(t, target) > 0, true)
	assert.Check(t, g.Close())
	wantGone(t, store, target)
}

func TestGaugeOfADeadShimIsRemoved(t *testing.T) {
	store, target := setUp(t)
	abandon := func() {
		g := assert.Must(Mount(store, target))(t)
		assert.Check(t, g.file.Close(), g.lock.Close())
	}
	abandon()
	assert.Check(t, Collect(store))
	wantGone(t, store, target)

	// The pod's next shim may come first.
	abandon()
	assert.Check(t, assert.Must(Mount(store, target))(t).Close())
	wantGone(t, store, target)

	_, err := Mount(store, target+"/missing")
	assert.Fails(t, err, "missing")
	wantGone(t, store, target)
}
