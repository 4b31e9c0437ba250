package block_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/snapshotter/block"
)

// attribute reads a file of the device in sysfs. It returns "" if the file is gone.
func attribute(device *os.File, name string) string {
	value, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device.Name()), name))
	return strings.TrimSpace(string(value))
}

func TestAttachWritesThroughUntilTheLastClose(t *testing.T) {
	path := newStore(t).Path("disk")
	data := writeRandom(t, path, 1<<20)
	device := assert.Must(block.Attach(path, false, block.SmallSector))(t)
	defer device.Close()
	assert.Equal(t, "direct I/O", attribute(device, "loop/dio"), "1")

	second := assert.Must(os.OpenFile(device.Name(), os.O_RDWR, 0))(t)
	defer second.Close()
	assert.Check(t, device.Close())
	assert.Equal(t, "the file behind the device", attribute(device, "loop/backing_file"), path)
	assert.Must(second.WriteAt([]byte("written"), 0))(t)
	assert.Check(t, second.Sync())
	copy(data, "written")
	checkContents(t, path, data)

	// udev may have the device open for a moment.
	assert.Check(t, second.Close())
	assert.Check(t, poll.Until(t.Context(), 30*time.Second, "the device to be released", func() (bool, error) {
		return attribute(device, "loop/backing_file") != path, nil
	}))
}

func TestAttachReadOnly(t *testing.T) {
	path := newStore(t).Path("disk")
	data := writeRandom(t, path, 1<<20)
	device := assert.Must(block.Attach(path, true, block.SmallSector))(t)
	defer device.Close()
	assert.Equal(t, "the device's read-only flag", attribute(device, "ro"), "1")
	// blkback opens the device again, by its number.
	second, err := os.OpenFile(device.Name(), os.O_RDWR, 0)
	if err == nil {
		defer second.Close()
		_, err = second.WriteAt([]byte("written"), 0)
	}
	if err == nil {
		t.Error("a write to the read-only device succeeded")
	}
	checkContents(t, device.Name(), data)
}

func TestManyAttachAtOnce(t *testing.T) {
	store := newStore(t)
	contents := make([][]byte, 16)
	for i := range contents {
		contents[i] = writeRandom(t, store.Path(fmt.Sprint(i)), block.Size)
	}
	devices := make([]*os.File, len(contents))
	var group errgroup.Group
	for i := range devices {
		group.Go(func() (err error) {
			devices[i], err = block.Attach(store.Path(fmt.Sprint(i)), true, block.SmallSector)
			return err
		})
	}
	err := group.Wait()
	for _, device := range devices {
		defer device.Close()
	}
	assert.Check(t, err)
	for i, device := range devices {
		if !bytes.Equal(assert.Must(io.ReadAll(device))(t), contents[i]) {
			t.Errorf("%s does not have the contents of file %d", device.Name(), i)
		}
	}
}

func TestAttachNamesAFileThatIsNoDisk(t *testing.T) {
	requireLoopDevices(t)
	dir := t.TempDir()
	_, err := block.Attach(dir+"/absent", true, block.SmallSector)
	checkError(t, err, fs.ErrNotExist, "absent")
	_, err = block.Attach(dir, true, block.SmallSector)
	checkError(t, err, unix.EINVAL, dir)
}

func TestDirectIOOnADiskOfLargeSectors(t *testing.T) {
	hosttest.Require(t, "mkfs.ext4")
	disk, dir := filepath.Join(t.TempDir(), "disk"), t.TempDir()
	assert.Check(t, os.WriteFile(disk, nil, 0o600), os.Truncate(disk, 32<<20))
	outer := assert.Must(block.Attach(disk, false, 4096))(t)
	defer outer.Close()
	assert.Check(t, exec.CommandContext(t.Context(), "mkfs.ext4", "-q", "-b", "4096", outer.Name()).Run())
	assert.Check(t, unix.Mount(outer.Name(), dir, "ext4", 0, ""))
	defer func() { assert.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) }()

	path := filepath.Join(dir, "file")
	assert.Check(t, os.WriteFile(path, make([]byte, 1<<20), 0o600))
	sector := assert.Must(block.SectorSize(path))(t)
	assert.Equal(t, "the size of a sector", sector, 4096)
	inner := assert.Must(block.Attach(path, false, sector))(t)
	defer inner.Close()
	status := assert.Must(unix.IoctlLoopGetStatus64(int(inner.Fd())))(t)
	assert.Equal(t, "whether the device has direct I/O", status.Flags&unix.LO_FLAGS_DIRECT_IO != 0, true)
}
