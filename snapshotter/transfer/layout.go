package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A run is a range of a file whose data is in consecutive pages of one pack. Only its last page may be short.
type run struct {
	file string
	block.Extent
	pack, page int
}

// A layout is the runs of a snapshot. Those of one file are in the order of their offsets.
type layout []run

func end(e block.Extent) int64 { return e.Offset + e.Length }

func countPages(length int64) int { return int((length + pageSize - 1) / pageSize) }

// pagesOf cuts an extent into pages, counting from its start.
func pagesOf(e block.Extent) iter.Seq2[int, block.Extent] {
	return func(yield func(int, block.Extent) bool) {
		for i := range countPages(e.Length) {
			offset := e.Offset + int64(i)*pageSize
			if !yield(i, block.Extent{Offset: offset, Length: min(pageSize, end(e)-offset)}) {
				return
			}
		}
	}
}

// pages yields a run of one page for each page of the layout.
func (l layout) pages() iter.Seq[run] {
	return func(yield func(run) bool) {
		for _, r := range l {
			for i, e := range pagesOf(r.Extent) {
				if !yield(run{file: r.file, Extent: e, pack: r.pack, page: r.page + i}) {
					return
				}
			}
		}
	}
}

// add appends a run, or lengthens the last one if the new one continues it.
func (l *layout) add(r run) {
	if len(*l) > 0 {
		last := &(*l)[len(*l)-1]
		inFile := last.file == r.file && end(last.Extent) == r.Offset
		if inFile && last.pack == r.pack && int64(r.page-last.page)*pageSize == last.Length {
			last.Length += r.Length
			return
		}
	}
	*l = append(*l, r)
}

func (l layout) size() (total quantity.Bytes) {
	for _, r := range l {
		total += quantity.Bytes(r.Length)
	}
	return total
}

// byPack returns the runs of each of that many packs.
func (l layout) byPack(packs int) []layout {
	parts := make([]layout, packs)
	for _, r := range l {
		parts[r.pack] = append(parts[r.pack], r)
	}
	return parts
}

// encode gives each run four varints: its distance from the end of the run before, its length, its pack and its page.
func (l layout) encode() map[string][]byte {
	encoded := map[string][]byte{}
	ends := map[string]int64{}
	for _, r := range l {
		for _, n := range []int64{r.Offset - ends[r.file], r.Length, int64(r.pack), int64(r.page)} {
			encoded[r.file] = binary.AppendUvarint(encoded[r.file], uint64(n))
		}
		ends[r.file] = end(r.Extent)
	}
	return encoded
}

// decodeLayout returns only runs that lie within their files and their packs, and that do not overlap.
func decodeLayout(encoded map[string][]byte, files map[string]quantity.Bytes, packs []pack) (l layout, err error) {
	for _, file := range slices.Sorted(maps.Keys(encoded)) {
		size, ok := files[file]
		if !ok {
			return nil, invalid("it has a layout for the unknown file %.100q", file)
		}
		rest := block.Extent{Length: int64(size)}
		for text := encoded[file]; len(text) > 0; {
			if len(l) == maxRuns {
				return nil, invalid("it has more than %d runs", maxRuns)
			}
			var r run
			if r, text, err = decodeRun(text, rest, packs); err != nil {
				return nil, invalid("the layout of %s: %v", file, err)
			}
			r.file = file
			l = append(l, r)
			rest = block.Extent{Offset: end(r.Extent), Length: int64(size) - end(r.Extent)}
		}
	}
	return l, nil
}

func decodeRun(text []byte, within block.Extent, packs []pack) (r run, rest []byte, err error) {
	var gap, length, pack, page uint64
	for _, field := range []*uint64{&gap, &length, &pack, &page} {
		value, n := binary.Uvarint(text)
		if n <= 0 {
			return run{}, nil, errors.New("it is malformed")
		}
		*field, text = value, text[n:]
	}
	if room := uint64(within.Length); length == 0 || gap > room || length > room-gap {
		return run{}, nil, errors.New("a run is empty, or beyond the file's end")
	}
	if pack >= uint64(len(packs)) {
		return run{}, nil, fmt.Errorf("there is no pack %d", pack)
	}
	if pages := uint64(packs[pack].Pages); page > pages || length > (pages-page)*pageSize {
		return run{}, nil, fmt.Errorf("a run is beyond the end of pack %d", pack)
	}
	extent := block.Extent{Offset: within.Offset + int64(gap), Length: int64(length)}
	return run{Extent: extent, pack: int(pack), page: int(page)}, text, nil
}

// checkComplete refuses a layout that leaves out some of the snapshot's data, which would be imported as zeros.
func (l layout) checkComplete(packs []pack, m *snapshot.Manifest) error {
	var memory quantity.Bytes
	used := make([]bool, len(packs))
	for _, r := range l {
		used[r.pack] = true
		if r.file == snapshot.MemoryFile {
			memory += quantity.Bytes(r.Length)
		}
	}
	if memory != m.Zone.Remainder {
		return invalid("it is incomplete: it has %d of the %d bytes of its memory", memory, m.Zone.Remainder)
	}
	if i := slices.Index(used, false); i >= 0 {
		return invalid("it is incomplete: no run says where the blob %s belongs", packs[i].Digest)
	}
	return nil
}
