package transfer

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"sort"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// spanSize is the most that is read from a file at once.
const spanSize = 1 << 20

// A span is a part of the data of a file on this node.
type span struct {
	name string
	file *os.File
	block.Extent
	// first is the number of its first page.
	first int
}

// A scan lists the data of some files, and numbers their pages.
type scan struct {
	spans []span
	pages int
	size  quantity.Bytes
}

// add appends a file. name is the file's name in a snapshot, if it is part of one.
func (s *scan) add(name string, f *os.File) error {
	extentsOf := block.Data
	if name == snapshot.MemoryFile {
		extentsOf = remainderExtents
	}
	extents, err := extentsOf(f)
	for _, e := range extents {
		for offset := e.Offset; offset < end(e); offset += spanSize {
			part := block.Extent{Offset: offset, Length: min(spanSize, end(e)-offset)}
			s.spans = append(s.spans, span{name: name, file: f, Extent: part, first: s.pages})
			s.pages += countPages(part.Length)
			s.size += quantity.Bytes(part.Length)
		}
	}
	return err
}

// locate returns the file and the place of a page.
func (s *scan) locate(number int) (*os.File, block.Extent) {
	in := s.spans[sort.Search(len(s.spans), func(i int) bool { return s.spans[i].first > number })-1]
	offset := in.Offset + int64(number-in.first)*pageSize
	return in.file, block.Extent{Offset: offset, Length: min(pageSize, end(in.Extent)-offset)}
}

// hash calls use, concurrently, with the sums of each span's pages and the number of the first.
func (s *scan) hash(ctx context.Context, use func(first int, sums []sum)) error {
	return inParallel(ctx, len(s.spans), func(_ context.Context, i int) error {
		span := s.spans[i]
		sums, err := readPages(span.file, span.Offset, make([]byte, span.Length))
		if err == nil {
			use(span.first, sums)
		}
		return err
	})
}

// readPages fills data from a file, and returns the sums of its pages.
func readPages(f *os.File, offset int64, data []byte) ([]sum, error) {
	if _, err := f.ReadAt(data, offset); err != nil {
		return nil, fmt.Errorf("read %s: %w", f.Name(), err)
	}
	sums := make([]sum, countPages(int64(len(data))))
	for i, page := range pagesOf(block.Extent{Length: int64(len(data))}) {
		sums[i] = sumOf(data[page.Offset:end(page)])
	}
	return sums, nil
}

// remainderExtents cuts all of a remainder so that each of the zone's pages is a page of an extent. They lie at
// odd offsets in libxl's stream, and at other ones in each snapshot. Where the file is not such a stream,
// fewer pages are shared, and nothing else goes wrong.
func remainderExtents(f *os.File) (extents []block.Extent, err error) {
	// From Xen's docs/specs/libxc-migration-stream.pandoc. The records follow the headers of libxl and libxc.
	const firstRecord, endRecord, pagesRecord = 64, 0, 1
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var done int64
	cutAt := func(offset int64) {
		if offset > done {
			extents = append(extents, block.Extent{Offset: done, Length: offset - done})
			done = offset
		}
	}
	// A record has its type and its length. One of pages goes on with a count, a gap, and 8 bytes for each frame.
	var header [16]byte
	for record := int64(firstRecord); record+int64(len(header)) <= info.Size(); {
		if _, err := f.ReadAt(header[:], record); err != nil {
			return nil, err
		}
		kind := binary.LittleEndian.Uint32(header[:])
		length := int64(binary.LittleEndian.Uint32(header[4:]))
		frames := int64(binary.LittleEndian.Uint32(header[8:]))
		next := record + 8 + (length+7)/8*8
		if kind == endRecord || next > info.Size() {
			break
		}
		if pages := record + int64(len(header)) + 8*frames; kind == pagesRecord && pages+pageSize <= next {
			cutAt(pages)
			cutAt(next)
		}
		record = next
	}
	cutAt(info.Size())
	return extents, nil
}
