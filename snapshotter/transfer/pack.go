package transfer

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/block"
)

// A pack describes a blob of pages. The blob is a zstd stream. Its first frame is a skippable one, the table,
// with the hash of each page and then the size of each further frame. Those frames have the pages.
type pack struct {
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
	Pages  int           `json:"pages"`
	// Table is the digest of the table, so that a part of the blob can be checked without the rest.
	Table digest.Digest `json:"table"`
}

const (
	skippableMagic  = 0x184d2a50
	skippableHeader = 8
	frameSize       = framePages * pageSize
	// maxFrame is above the size of a frame whose pages cannot be compressed.
	maxFrame = frameSize + 256
	// maxGap is how many bytes a pull would rather fetch for nothing than make another request.
	maxGap = 256 << 10
)

func (p pack) frames() int { return (p.Pages + framePages - 1) / framePages }

func (p pack) tableSize() int { return skippableHeader + p.Pages*len(sum{}) + p.frames()*4 }

func (p pack) maxSize() int { return p.tableSize() + p.frames()*maxFrame }

func (p pack) descriptor() ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: packType, Digest: p.Digest, Size: p.Size}
}

func checkPacks(packs []pack) error {
	if len(packs) > maxPacks {
		return invalid("it has more than %d packs", maxPacks)
	}
	for i, p := range packs {
		if p.Digest.Validate() != nil || p.Table.Validate() != nil || p.Pages < 1 || p.Pages > packPages ||
			p.Size <= int64(p.tableSize()) || p.Size > int64(p.maxSize()) {
			return invalid("the description of pack %d is malformed", i)
		}
	}
	return nil
}

// newEncoder returns an encoder for all workers. The pages' hashes make zstd's checksum needless.
func newEncoder() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(workers),
		zstd.WithWindowSize(frameSize), zstd.WithEncoderCRC(false))
}

// newDecoder returns a decoder for all workers, which gives up on a frame that is larger than ours.
func newDecoder() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(workers),
		zstd.WithDecoderMaxMemory(frameSize), zstd.WithDecodeAllCapLimit(true))
}

// encodePack returns the blob for some pages. In data, a short page is filled up with zeros.
func encodePack(encoder *zstd.Encoder, data []byte, sums []sum) (pack, []byte) {
	p := pack{Pages: len(sums)}
	table := binary.LittleEndian.AppendUint32(nil, skippableMagic)
	table = binary.LittleEndian.AppendUint32(table, uint32(p.tableSize()-skippableHeader))
	for _, s := range sums {
		table = append(table, s[:]...)
	}
	blob := make([]byte, p.tableSize(), p.maxSize())
	for frame := range slices.Chunk(data, frameSize) {
		start := len(blob)
		blob = encoder.EncodeAll(frame, blob)
		table = binary.LittleEndian.AppendUint32(table, uint32(len(blob)-start))
	}
	copy(blob, table)
	p.Digest = digest.FromBytes(blob)
	p.Size = int64(len(blob))
	p.Table = digest.FromBytes(table)
	return p, blob
}

// A packReader reads a pack's table, and then those of its pages that are needed.
type packReader struct {
	pack
	blob   *blobReader
	sums   []sum
	places []block.Extent // Of the frames in the blob.
}

// openPack reads and checks the table of a pack that has passed checkPacks. The caller closes the reader.
func openPack(ctx context.Context, fetch Fetch, p pack) (*packReader, error) {
	r := &packReader{pack: p, blob: &blobReader{fetch: fetch, desc: p.descriptor()}}
	table := make([]byte, p.tableSize())
	err := r.blob.readStart(ctx, table)
	if err == nil {
		err = r.parseTable(table)
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *packReader) close() { r.blob.close() }

func (r *packReader) parseTable(table []byte) error {
	if r.Table.Algorithm().FromBytes(table) != r.Table {
		return damaged(r.Digest, "its table")
	}
	rest := table[skippableHeader:]
	r.sums = make([]sum, r.Pages)
	for i := range r.sums {
		rest = rest[copy(r.sums[i][:], rest):]
	}
	offset := int64(len(table))
	for field := range slices.Chunk(rest, 4) {
		length := int64(binary.LittleEndian.Uint32(field))
		if length == 0 || length > maxFrame {
			return invalid("blob %s has a frame of %d bytes", r.Digest, length)
		}
		r.places = append(r.places, block.Extent{Offset: offset, Length: length})
		offset += length
	}
	if offset != r.Size {
		return invalid("the frames of blob %s do not add up to its size", r.Digest)
	}
	return nil
}

// read fetches and checks the pages of some runs. In the result, page N begins at N times pageSize.
func (r *packReader) read(ctx context.Context, decoder *zstd.Decoder, wanted layout) ([]byte, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	needed := make([]bool, r.frames())
	for page := range wanted.pages() {
		needed[page.page/framePages] = true
	}
	data := make([]byte, r.Pages*pageSize)
	compressed := make([]byte, maxFrame)
	for i, place := range r.places {
		if !needed[i] {
			continue
		}
		if err := r.blob.seek(ctx, r.stretch(needed, i)); err != nil {
			return nil, err
		}
		if _, err := io.ReadFull(r.blob, compressed[:place.Length]); err != nil {
			return nil, r.blob.failed(err)
		}
		start, limit := i*frameSize, min((i+1)*frameSize, len(data))
		frame, err := decoder.DecodeAll(compressed[:place.Length], data[start:start:limit])
		if err != nil || len(frame) != limit-start {
			return nil, damaged(r.Digest, fmt.Sprint("frame ", i))
		}
		copy(data[start:], frame) // The decoder need not work in place.
	}
	for page := range wanted.pages() {
		if sumOf(page.in(data)) != r.sums[page.page] {
			return nil, damaged(r.Digest, fmt.Sprint("page ", page.page))
		}
	}
	return data, nil
}

// stretch returns the place of a frame, with the needed frames that follow closely enough for one request.
func (r *packReader) stretch(needed []bool, first int) block.Extent {
	stretch := r.places[first]
	for i := first + 1; i < len(needed) && r.places[i].Offset-end(stretch) <= maxGap; i++ {
		if needed[i] {
			stretch.Length = end(r.places[i]) - stretch.Offset
		}
	}
	return stretch
}

// in returns a run's bytes among the pages of its pack.
func (r run) in(pages []byte) []byte { return pages[r.page*pageSize:][:r.Length] }
