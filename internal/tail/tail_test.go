package tail

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzBuffer(f *testing.F) {
	f.Add("short", uint8(10), uint8(2))
	f.Add("exactly", uint8(7), uint8(0))
	f.Add("ééééé", uint8(5), uint8(2))
	f.Add("a\xffb\xffc\xff", uint8(6), uint8(9))
	f.Add("😀😀😀", uint8(7), uint8(4))
	f.Fuzz(func(t *testing.T, stream string, limit, size uint8) {
		b := Buffer{Limit: int(limit)}
		for piece := range slices.Chunk([]byte(stream), int(size)+1) {
			_, _ = b.Write(piece)
		}
		text, cut := b.Text()
		if len(text) > b.Limit || !utf8.ValidString(text) {
			t.Fatalf("%q is not valid text of at most %d bytes", text, limit)
		}
		if !utf8.ValidString(stream) {
			return
		}
		enough := len(text) > min(len(stream), b.Limit)-utf8.UTFMax
		if !strings.HasSuffix(stream, text) || !enough || cut != (text != stream) {
			t.Errorf("the last %d bytes of %q are %q, with cut = %v", limit, stream, text, cut)
		}
	})
}
