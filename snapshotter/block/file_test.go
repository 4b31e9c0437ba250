package block_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/snapshotter/block"
)

func writeRandom(t *testing.T, path string, size int) []byte {
	t.Helper()
	data := make([]byte, size)
	assert.Must(rand.Read(data))(t)
	assert.Check(t, os.WriteFile(path, data, 0o600))
	return data
}

func checkContents(t *testing.T, path string, want []byte) {
	t.Helper()
	if got := assert.Must(os.ReadFile(path))(t); !bytes.Equal(got, want) {
		t.Errorf("%s has %d bytes that differ from the %d expected", path, len(got), len(want))
	}
}

// sharing first flushes the file, because XFS chooses its blocks only then.
func sharing(t *testing.T, path string) (shared, private int) {
	t.Helper()
	f := assert.Must(os.Open(path))(t)
	defer f.Close()
	assert.Check(t, f.Sync())
	sharedBytes, privateBytes, err := block.Sharing(f)
	assert.Check(t, err)
	return int(sharedBytes), int(privateBytes)
}

func checkSharing(t *testing.T, path string, wantShared, wantPrivate int) {
	t.Helper()
	if shared, private := sharing(t, path); shared != wantShared || private != wantPrivate {
		t.Errorf("%s has %d shared and %d private bytes, want %d and %d",
			path, shared, private, wantShared, wantPrivate)
	}
}

func freeBytes(t *testing.T, store *block.Store) int {
	t.Helper()
	_, free, err := block.Space(store.Path())
	assert.Check(t, err)
	return int(free)
}

func TestCloneSharesAllBlocks(t *testing.T) {
	const size = 8 << 20
	store := newStore(t)
	original, clone := store.Path("original"), store.Path("clone")
	data := writeRandom(t, original, size)
	checkSharing(t, original, 0, size)
	assert.Check(t, block.Clone(clone, original))
	checkSharing(t, original, size, 0)
	checkSharing(t, clone, size, 0)

	assert.Check(t, os.Truncate(original, 0))
	checkSharing(t, clone, 0, size)
	checkContents(t, clone, data)
}

// The clone ends up with more extents than Sharing reads in one call.
func TestAWriteToACloneCopiesOneBlock(t *testing.T) {
	const writes, stride = 200, 32 * block.Size
	store := newStore(t)
	assert.Check(t, os.Mkdir(store.Path("zone"), 0o700))
	original, clone := store.Path("original"), store.Path("zone", "clone")
	data := writeRandom(t, original, writes*stride)
	assert.Check(t, block.Clone(clone, original))

	before := freeBytes(t, store)
	f := assert.Must(os.OpenFile(clone, os.O_WRONLY, 0))(t)
	defer f.Close()
	for i := range writes {
		assert.Must(f.WriteAt([]byte("changed"), int64(i*stride)))(t)
	}
	checkSharing(t, clone, writes*(stride-block.Size), writes*block.Size)
	// With its default settings, XFS would set aside 32 blocks for each write.
	if taken := before - freeBytes(t, store); taken > 2*writes*block.Size {
		t.Errorf("%d small writes took %d blocks", writes, taken/block.Size)
	}
	checkContents(t, original, data)
}

func TestAFailedCloneChangesNothing(t *testing.T) {
	store := newStore(t)
	foreign := hosttest.MemoryDir(t) + "/foreign"
	writeRandom(t, foreign, block.Size)
	checkError(t, block.Clone(store.Path("clone"), foreign), unix.EXDEV, "reflink")
	checkAbsent(t, store.Path("clone"))

	data := writeRandom(t, store.Path("taken"), block.Size)
	checkError(t, block.Clone(store.Path("taken"), store.Path("format")), fs.ErrExist, "taken")
	checkContents(t, store.Path("taken"), data)

	_, err := block.Concat(store.Path("joined"), []string{store.Path("taken"), store.Path("absent")})
	checkError(t, err, fs.ErrNotExist, "absent")
	checkAbsent(t, store.Path("joined"))
}

func TestConcatSharesThePartsInTheStore(t *testing.T) {
	store := newStore(t)
	parts := []string{store.Path("first"), hosttest.MemoryDir(t) + "/foreign", store.Path("last")}
	want := slices.Concat(
		writeRandom(t, parts[0], 3*block.Size),
		writeRandom(t, parts[1], 100),
		make([]byte, block.Size-100),
		writeRandom(t, parts[2], 2*block.Size))
	extents := assert.Must(block.Concat(store.Path("joined"), parts))(t)
	assert.Equal(t, "the extents", fmt.Sprint(extents), "[{0 12288} {12288 4096} {16384 8192}]")
	checkContents(t, store.Path("joined"), want)
	checkSharing(t, store.Path("joined"), 5*block.Size, block.Size)
}

func TestDataListsAllButHoles(t *testing.T) {
	f := assert.Must(os.Create(newStore(t).Path("sparse")))(t)
	defer f.Close()
	assert.Check(t, f.Truncate(64<<20))
	assert.Equal(t, "the extents of an empty disk", len(assert.Must(block.Data(f))(t)), 0)

	want := []block.Extent{{Offset: 0, Length: block.Size}, {Offset: 16 << 20, Length: 2 * block.Size}}
	for _, extent := range want {
		assert.Must(f.WriteAt(bytes.Repeat([]byte{1}, int(extent.Length)), extent.Offset))(t)
	}
	assert.Check(t, f.Sync())
	assert.Equal(t, "the extents", fmt.Sprint(assert.Must(block.Data(f))(t)), fmt.Sprint(want))
}
