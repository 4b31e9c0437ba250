package xen

import (
	"io"
	"os"
	"testing"

	"github.com/containerd/errdefs"
)

func check(t *testing.T, stream string) error {
	t.Helper()
	const before = "not part of the stream"
	f, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(before); err != nil {
		t.Fatal(err)
	}
	if _, err := f.WriteAt([]byte(stream), int64(len(before))); err != nil {
		t.Fatal(err)
	}
	verdict := checkStream(f)
	if offset, _ := f.Seek(0, io.SeekCurrent); offset != int64(len(before)) {
		t.Errorf("the check has moved the offset to %d", offset)
	}
	return verdict
}

func TestStreamWithADamagedStartIsRefused(t *testing.T) {
	if err := check(t, streamStart+"libxc's part"); err != nil {
		t.Errorf("a sound stream gives %v", err)
	}
	for i := range len(streamStart) {
		flipped := []byte(streamStart + "libxc's part")
		flipped[i] ^= 1
		for _, stream := range []string{string(flipped), streamStart[:i]} {
			if err := check(t, stream); !errdefs.IsDataLoss(err) {
				t.Errorf("%q gives %v", stream, err)
			}
		}
	}
}
