// Package transfer turns a snapshot into an OCI artifact and back. The files are
// cut into blobs at fixed offsets, so snapshots that have a part of a disk in
// common have the same blob for it.
package transfer

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"

	_ "crypto/sha256" // For go-digest.
)

// Media types, which carry the version of the artifact's format.
const (
	ArtifactType = "application/vnd.edera.snapshot.v1"
	configType   = ArtifactType + ".config+json"
	chunkType    = ArtifactType + ".chunk"
)

// chunkSize is the range of a file that one blob covers.
const chunkSize = 8 << 20

// config is the artifact's configuration blob.
type config struct {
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

// Sink takes the blobs of an artifact, its manifest last. data is valid only
// during the call.
type Sink func(ctx context.Context, desc ocispec.Descriptor, data []byte) error

// Progress is called with the amount of data that has been transferred so far.
type Progress func(done, total quantity.Bytes)

// split cuts a file's extents at the borders of chunks.
func split(file string, extents []block.Extent) (chunks []chunk) {
	current := int64(-1)
	for _, e := range extents {
		for e.Length > 0 {
			if e.Offset/chunkSize != current {
				current = e.Offset / chunkSize
				chunks = append(chunks, chunk{File: file})
			}
			last := &chunks[len(chunks)-1]
			n := min(e.Length, chunkSize-e.Offset%chunkSize)
			last.Extents = append(last.Extents, block.Extent{Offset: e.Offset, Length: n})
			e.Offset += n
			e.Length -= n
		}
	}
	return chunks
}

func totalSize(chunks []chunk) (total quantity.Bytes) {
	for _, c := range chunks {
		total += quantity.Bytes(c.size())
	}
	return total
}

// Pack gives a snapshot to a sink, each blob once, and returns the manifest.
func Pack(ctx context.Context, s *snapshot.Snapshot, sink Sink, progress Progress) (ocispec.Descriptor, error) {
	// Without this check, damaged memory would get valid digests.
	if err := s.CheckRemainder(); err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("snapshot %s/%s: %w", s.Namespace, s.Name, err)
	}
	var c config
	for _, name := range slices.Sorted(maps.Keys(s.Files())) {
		extents, err := block.Data(s.File(name))
		if err != nil {
			return ocispec.Descriptor{}, err
		}
		c.Chunks = append(c.Chunks, split(name, extents)...)
	}
	manifest := ocispec.Manifest{
		Versioned:    specs.Versioned{SchemaVersion: 2},
		MediaType:    ocispec.MediaTypeImageManifest,
		ArtifactType: ArtifactType,
	}
	sent := map[digest.Digest]bool{}
	buf := make([]byte, chunkSize)
	done, total := quantity.Bytes(0), totalSize(c.Chunks)
	for i, chunk := range c.Chunks {
		data := buf[:chunk.size()]
		if err := chunk.copy(data, s.File(chunk.File), (*os.File).ReadAt); err != nil {
			return ocispec.Descriptor{}, err
		}
		desc := describe(chunkType, data)
		c.Chunks[i].Digest = desc.Digest
		if !sent[desc.Digest] {
			sent[desc.Digest] = true
			manifest.Layers = append(manifest.Layers, desc)
			if err := send(ctx, sink, desc, data); err != nil {
				return ocispec.Descriptor{}, err
			}
		}
		done += quantity.Bytes(len(data))
		progress(done, total)
	}
	var err error
	if c.Snapshot, err = json.Marshal(s.Manifest); err != nil {
		return ocispec.Descriptor{}, err
	}
	if manifest.Config, err = sendJSON(ctx, sink, configType, c); err != nil {
		return ocispec.Descriptor{}, err
	}
	return sendJSON(ctx, sink, manifest.MediaType, manifest)
}

// copy moves a chunk's data from or to its place in a file.
func (c chunk) copy(data []byte, f *os.File, at func(*os.File, []byte, int64) (int, error)) error {
	for _, e := range c.Extents {
		if _, err := at(f, data[:e.Length], e.Offset); err != nil {
			return err
		}
		data = data[e.Length:]
	}
	return nil
}

func describe(mediaType string, data []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}

func send(ctx context.Context, sink Sink, desc ocispec.Descriptor, data []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return sink(ctx, desc, data)
}

func sendJSON(ctx context.Context, sink Sink, mediaType string, value any) (ocispec.Descriptor, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	desc := describe(mediaType, data)
	return desc, send(ctx, sink, desc, data)
}
