package block_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

func TestMain(m *testing.M) { hosttest.Main(m) }

func requireLoopDevices(t *testing.T) {
	t.Helper()
	hosttest.Require(t)
	_, err := os.Stat("/dev/loop-control")
	hosttest.RequireNoError(t, err)
}

// newOptions describes a store in a directory without reflinks. mkfs.xfs needs at least 300 MiB.
func newOptions(t *testing.T) block.Options {
	t.Helper()
	requireLoopDevices(t)
	hosttest.Require(t, "mkfs.xfs")
	dir := filepath.Join(hosttest.MemoryDir(t), "store")
	return block.Options{Dir: dir, ImageSize: 320 * quantity.MiB}
}

func newStore(t *testing.T) *block.Store {
	t.Helper()
	return assert.Must(block.Prepare(t.Context(), newOptions(t)))(t)
}

func checkError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q with %q", err, kind, text)
	}
}

func checkAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("stat %s: got %v, want no file", path, err)
	}
}

func TestPrepareMakesItsOwnImage(t *testing.T) {
	o := newOptions(t)
	store := assert.Must(block.Prepare(t.Context(), o))(t)
	assert.Check(t, store.CheckReflink())
	assert.Equal(t, "the store's mode", assert.Must(os.Stat(o.Dir))(t).Mode().Perm(), 0o700)
	data := writeRandom(t, store.Path("disk"), 1<<20)

	assert.Must(block.Prepare(t.Context(), o))(t)
	mounts := assert.Must(mountinfo.GetMounts(mountinfo.PrefixFilter(o.Dir)))(t)
	if len(mounts) != 1 || mounts[0].FSType != "xfs" || !strings.Contains(mounts[0].Options, "nosuid,nodev") {
		t.Fatalf("after a second Prepare there are %d mounts, want one of XFS with nosuid and nodev", len(mounts))
	}

	// This is how a reboot leaves it.
	assert.Check(t, unix.Unmount(o.Dir, 0))
	_, err := block.Open(o)
	checkError(t, err, errdefs.ErrFailedPrecondition, "there is no store")
	store = assert.Must(block.Prepare(t.Context(), o))(t)
	assert.Check(t, block.Clone(store.Path("clone"), store.Path("disk")))
	checkContents(t, store.Path("clone"), data)

	image := assert.Must(os.Stat(o.Dir + ".img"))(t)
	assert.Equal(t, "the image's size", quantity.Bytes(image.Size()), o.ImageSize)
	allocated := quantity.Bytes(image.Sys().(*syscall.Stat_t).Blocks * 512)
	assert.Equal(t, "the space allocated to the image", allocated, o.ImageSize)
}

func TestPrepareUsesADirectoryThatHasReflinks(t *testing.T) {
	o := block.Options{Dir: newStore(t).Path("inner")}
	store := assert.Must(block.Prepare(t.Context(), o))(t)
	assert.Check(t, store.CheckReflink())
	checkAbsent(t, o.Dir+".img")
	assert.Equal(t, "the store's files", strings.Join(assert.Must(block.Names(o.Dir))(t), " "), "format")
}

func TestPrepareWithoutRoomLeavesNoImage(t *testing.T) {
	o := newOptions(t)
	parent := filepath.Dir(o.Dir)
	assert.Check(t, unix.Mount("", parent, "", unix.MS_REMOUNT, "size=1m"))
	_, err := block.Prepare(t.Context(), o)
	checkError(t, err, unix.ENOSPC, "store.image_size")
	assert.Equal(t, "the files", strings.Join(assert.Must(block.Names(parent))(t), " "), "store")
}

func TestAnotherFormatIsRefused(t *testing.T) {
	o := block.Options{Dir: t.TempDir()}
	format := filepath.Join(o.Dir, "format")
	assert.Check(t, os.WriteFile(format, []byte("2\n"), 0o600))
	_, err := block.Open(o)
	checkError(t, err, errdefs.ErrFailedPrecondition, `has format "2"`)
	_, err = block.Prepare(t.Context(), o)
	checkError(t, err, errdefs.ErrFailedPrecondition, `has format "2"`)
	checkContents(t, format, []byte("2\n"))
}

func TestCheckReflinkNamesAFilesystemWithoutThem(t *testing.T) {
	o := block.Options{Dir: hosttest.MemoryDir(t)}
	assert.Check(t, os.WriteFile(filepath.Join(o.Dir, "format"), []byte("1\n"), 0o600))
	store := assert.Must(block.Open(o))(t)
	checkError(t, store.CheckReflink(), errdefs.ErrFailedPrecondition, "has no reflinks")
}

func TestDataDisksAreClonesOfOneTemplate(t *testing.T) {
	hosttest.Require(t, "mkfs.ext4", "e2fsck")
	store := newStore(t)
	// The disks are sparse, so each may be larger than the store.
	disks := []string{store.Path("a"), store.Path("b"), store.Path("c"), store.Path("d")}
	var group errgroup.Group
	for _, disk := range disks {
		group.Go(func() error { return store.NewDataDisk(t.Context(), disk, quantity.GiB) })
	}
	assert.Check(t, group.Wait())
	assert.Equal(t, "the number of templates", len(assert.Must(block.Names(store.Path("templates")))(t)), 1)
	for _, disk := range disks {
		assert.Equal(t, "the size", quantity.Bytes(assert.Must(os.Stat(disk))(t).Size()), quantity.GiB)
		if shared, private := sharing(t, disk); shared == 0 || private != 0 {
			t.Errorf("%s has %d shared and %d private bytes, want only shared ones", disk, shared, private)
		}
	}
	if output, err := exec.CommandContext(t.Context(), "e2fsck", "-fn", disks[0]).CombinedOutput(); err != nil {
		t.Errorf("e2fsck: %v\n%s", err, output)
	}
}
