package transfer

// This file reads version 1 of the format, which is no longer written. It has
// one uncompressed blob, a chunk, for the data in each 8 MiB of a file.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

const (
	artifactType1 = "application/vnd.edera.snapshot.v1"
	configType1   = artifactType1 + ".config+json"
	chunkType     = artifactType1 + ".chunk"

	// chunkSize is the range of a file that one blob covers.
	chunkSize = 8 << 20
	// maxChunks allows for 2 TiB of data.
	maxChunks = 1 << 18
	// maxChunkText limits the JSON of one chunk. A chunk in which every other sector is a hole needs a third of it.
	maxChunkText = 1 << 20
)

type config1 struct {
	Snapshot json.RawMessage `json:"snapshot"`
	// Chunks are in the order of their files' names, and then of their offsets.
	Chunks chunkList `json:"chunks"`
}

// A chunk is a blob with the data of some extents, one after another.
type chunk struct {
	File    string         `json:"file"`
	Digest  digest.Digest  `json:"digest"`
	Extents []block.Extent `json:"extents"`
}

func (c chunk) size() (n int64) {
	for _, e := range c.Extents {
		n += e.Length
	}
	return n
}

func (a *Artifact) parseConfig1(text []byte, blobs []ociLayer) (err error) {
	var c config1
	if err := json.Unmarshal(text, &c); err != nil {
		return invalid("its configuration: %v", err)
	}
	if a.Manifest, err = parseSnapshot(c.Snapshot); err != nil {
		return err
	}
	a.chunks = c.Chunks
	if err := checkChunks(c.Chunks, a.Manifest.Files()); err != nil {
		return err
	}
	return checkComplete(c.Chunks, blobs, a.Manifest)
}

// fill1 makes the snapshot's files in dir.
func (a *Artifact) fill1(ctx context.Context, catalog snapshot.Catalog, dir string, progress Progress) error {
	var total quantity.Bytes
	for _, c := range a.chunks {
		total += quantity.Bytes(c.size())
	}
	room, err := catalog.Reserve(total)
	if err != nil {
		return err
	}
	defer room.Close()
	files, err := openFiles(dir, a.Manifest)
	if err != nil {
		return err
	}
	defer files.close()
	advance := progress.counting(total)
	for _, c := range a.chunks {
		desc := ocispec.Descriptor{MediaType: chunkType, Digest: c.Digest, Size: c.size()}
		data, err := a.source.Fetch.readAll(ctx, desc, chunkSize)
		if err != nil {
			return err
		}
		var space quantity.Bytes
		for _, e := range c.Extents {
			space += blocks(e)
		}
		if err := room.Use(space); err != nil {
			return err
		}
		for _, e := range c.Extents {
			if _, err := files[c.File].WriteAt(data[:e.Length], e.Offset); err != nil {
				return err
			}
			data = data[e.Length:]
		}
		advance(quantity.Bytes(desc.Size))
	}
	return nil
}

// chunkList is a list that is checked while it is decoded. An empty chunk takes twenty
// times more memory than text, so the first bad one must end the decoding.
type chunkList []chunk

// UnmarshalJSON implements json.Unmarshaler.
func (l *chunkList) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, _ := decoder.Token(); first != nil && first != json.Delim('[') {
		return errors.New("its chunks are not a list")
	}
	*l = nil
	for decoder.More() {
		if len(*l) == maxChunks {
			return fmt.Errorf("it has more than %d chunks", maxChunks)
		}
		var c checkedChunk
		if err := decoder.Decode(&c); err != nil {
			return fmt.Errorf("chunk %d: %w", len(*l), err)
		}
		*l = append(*l, chunk(c))
	}
	return nil
}

// checkedChunk decodes only a chunk of a bounded size that has data.
type checkedChunk chunk

// UnmarshalJSON implements json.Unmarshaler.
func (c *checkedChunk) UnmarshalJSON(text []byte) error {
	if len(text) > maxChunkText {
		return fmt.Errorf("its description is above the limit of %d bytes", maxChunkText)
	}
	if err := json.Unmarshal(text, (*chunk)(c)); err != nil {
		return err
	}
	if len(c.Extents) == 0 {
		return errors.New("it is empty")
	}
	for _, e := range c.Extents {
		if e.Length <= 0 {
			return errors.New("it has an empty extent")
		}
	}
	if c.Digest.Validate() != nil {
		return fmt.Errorf("%.100q is not a digest", c.Digest)
	}
	return nil
}

// checkChunks makes sure that each chunk is within one piece of its file, and that no
// piece has two. That bounds the requests and the disk space that an import takes.
func checkChunks(chunks []chunk, files map[string]quantity.Bytes) error {
	ends := map[string]int64{}
	for _, c := range chunks {
		size, ok := files[c.File]
		if !ok {
			return invalid("a chunk is of the unknown file %.100q", c.File)
		}
		next := ends[c.File]
		pieceEnd := (c.Extents[0].Offset/chunkSize + 1) * chunkSize
		end := min(pieceEnd, int64(size))
		for _, e := range c.Extents {
			if e.Offset < next || e.Offset > end || e.Length > end-e.Offset {
				return invalid("a chunk of %s is out of place", c.File)
			}
			next = e.Offset + e.Length
		}
		ends[c.File] = pieceEnd
	}
	return nil
}

// checkComplete refuses chunks that leave out some of the snapshot's data, which would be imported as zeros.
func checkComplete(chunks []chunk, layers []ociLayer, m *snapshot.Manifest) error {
	placed := map[digest.Digest]bool{}
	var memory quantity.Bytes
	for _, c := range chunks {
		placed[c.Digest] = true
		if c.File == snapshot.MemoryFile {
			memory += quantity.Bytes(c.size())
		}
	}
	// Unpack finds smaller gaps by the checksum. A filesystem may have turned zeros into
	// holes, but a file that is nearly all holes is not worth the time to read it.
	if memory*16 < m.Zone.Remainder {
		return invalid("it is incomplete: its chunks have %d of the %d bytes of its memory", memory, m.Zone.Remainder)
	}
	for _, l := range layers {
		if !placed[l.Digest] {
			return invalid("it is incomplete: no chunk says where the blob %.100s belongs", l.Digest)
		}
	}
	return nil
}
