package layer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/snapshotter/block"
)

// budget is a reservation that cannot grow.
type budget struct{ left quantity.Bytes }

func (b *budget) Use(size quantity.Bytes) error {
	if size > b.left {
		return errors.New("the budget is used up")
	}
	b.left -= size
	return nil
}

func (*budget) Close() error { return nil }

func TestSmallFilesAreChargedWholeBlocks(t *testing.T) {
	// The archive has 10 MiB, and its filesystem would have 40.
	var files []tartest.Entry
	for i := range 10_000 {
		files = append(files, tartest.File(strconv.Itoa(i), "x"))
	}
	archive := tartest.Layer(files...)
	convert := func(room quantity.Bytes) error {
		return normalize(&meter{to: io.Discard, room: &budget{room}}, bytes.NewReader(archive), nil)
	}
	assert.Fails(t, convert(39*quantity.MiB), "the budget is used up")
	assert.Check(t, convert(quantity.GiB))
}

func TestTreeSizeCountsAHardLinkOnce(t *testing.T) {
	dir := t.TempDir()
	assert.Check(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, quantity.MiB), 0o600))
	assert.Check(t, os.Link(filepath.Join(dir, "file"), filepath.Join(dir, "link")))
	if size := assert.Must(treeSize(dir))(t); size < quantity.MiB || size > quantity.MiB+4*block.Size {
		t.Errorf("the tree has %d bytes, want a little over a MiB", size)
	}
}
