package workspace

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/proto/workspace/v1"
)

// In these tests, the bytes of stdout are even and those of stderr are odd.
func writeRandomly(o *output, seed uint64, size int) (written []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	for len(written) < size {
		c := stdout + channel(random.IntN(2))
		data := make([]byte, 1+random.IntN(1<<random.IntN(17)))
		for i := range data {
			data[i] = byte(random.Int())&^1 | byte(c-stdout)
		}
		o.add(c, data)
		written = append(written, data...)
	}
	o.finish(&api.Event_End{})
	return written
}

func readAll(t *testing.T, o *output, r *reader) (read []byte) {
	defer o.leave(r)
	for {
		for _, event := range assert.Must(o.next(t.Context(), r))(t) {
			if event.GetEnd() != nil {
				return read
			}
			for parity, data := range [][]byte{event.GetData().GetStdout(), event.GetData().GetStderr()} {
				for _, b := range data {
					if int(b&1) != parity {
						t.Fatal("a byte has changed its stream")
					}
				}
				read = append(read, data...)
			}
		}
	}
}

func TestOutputIsWholeOrSaysThatItIsNot(t *testing.T) {
	const capacity = 4
	for seed := range uint64(60) {
		o := newOutput(t.TempDir())
		o.capacity = capacity
		hasDisk := seed%3 > 0
		if !hasDisk {
			o.dir += "/absent"
		}
		live := o.join()
		done := make(chan []byte)
		go func() { done <- writeRandomly(o, seed, int(seed)*8000) }()
		read := readAll(t, o, live)
		written := <-done
		assert.Equal(t, "that a reader from the start gets all", bytes.Equal(read, written), true)

		late := o.join()
		read = readAll(t, o, late)
		assert.Equal(t, "that a replay is the end of the output", bytes.HasSuffix(written, read), true)
		assert.Equal(t, "that it is marked as truncated", late.truncated, len(read) < len(written))
		if hasDisk && len(read) < min(len(written), capacity*segmentSize*9/10) {
			t.Errorf("only %d of %d bytes are replayed", len(read), len(written))
		}

		assert.Equal(t, "that it can be discarded", o.discard(), true)
		last := o.join()
		assert.Equal(t, "what is left", len(readAll(t, o, last)), 0)
		assert.Equal(t, "that this is marked as truncated", last.truncated, len(written) > 0)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte{1, 0, 1, 'a', 1, 0, 1, 'b', 2, 0, 1, 'c', 0, 9, 9, 9})
	f.Fuzz(func(t *testing.T, records []byte) {
		size := 0
		for _, event := range decodeRecords(records) {
			size += len(event.GetData().GetStdout()) + len(event.GetData().GetStderr()) + len(event.GetData().GetPty())
		}
		if size > len(records) {
			t.Errorf("%d bytes have become %d", len(records), size)
		}
	})
}
