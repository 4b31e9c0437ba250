package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

// blobs is a sink and a source in memory.
type blobs map[digest.Digest][]byte

func (b blobs) add(mediaType string, data []byte) ocispec.Descriptor {
	desc := describe(mediaType, data)
	b[desc.Digest] = data
	return desc
}

func (b blobs) fetch(_ context.Context, desc ocispec.Descriptor, _ block.Extent) (io.ReadCloser, bool, error) {
	return io.NopCloser(bytes.NewReader(b[desc.Digest])), true, nil
}

// source adds an OCI manifest.
func (b blobs) source(t testing.TB, m ocispec.Manifest) Source {
	return Source{Manifest: b.add(m.MediaType, assert.Must(json.Marshal(m))(t)), Fetch: b.fetch}
}

// packed is a valid artifact of version 1, whose configuration a test can replace.
type packed struct {
	blobs    blobs
	manifest ocispec.Manifest
	config   config1
}

func pack1(t testing.TB) *packed {
	p := &packed{blobs: blobs{}}
	s := snapshottest.Put(t, snapshottest.Catalog(t), "original", nil)
	p.config.Snapshot = assert.Must(json.Marshal(s.Manifest))(t)
	for _, file := range [][2]string{{"disk-0", "data"}, {snapshot.MemoryFile, "original"}} {
		blob := p.blobs.add(chunkType, []byte(file[1]))
		p.manifest.Layers = append(p.manifest.Layers, blob)
		extents := []block.Extent{{Length: blob.Size}}
		p.config.Chunks = append(p.config.Chunks, chunk{File: file[0], Digest: blob.Digest, Extents: extents})
	}
	return p
}

// with returns the artifact with another configuration, and with valid digests.
func (p *packed) with(t testing.TB, snapshot, chunks string) Source {
	p.manifest.Config = p.blobs.add(configType1, []byte(`{"snapshot":`+snapshot+`,"chunks":`+chunks+`}`))
	return p.blobs.source(t, p.manifest)
}

func asJSON(t testing.TB, chunks ...chunk) string {
	return string(assert.Must(json.Marshal(chunks))(t))
}

func TestEmptyItemsAreRefusedBeforeTheyFillMemory(t *testing.T) {
	p := pack1(t)
	const count = 1 << 20
	many := func(item string) string { return "[" + strings.Repeat(item+",", count) + item + "]" }
	valid := string(p.config.Snapshot)
	for name, c := range map[string]struct{ snapshot, chunks, want string }{
		"chunks":      {valid, many("{}"), "chunk 0: it is empty"},
		"null chunks": {valid, many("null"), "chunk 0: it is empty"},
		"extents":     {valid, `[{"extents":` + many("{}") + `}]`, "above the limit of 1048576 bytes"},
		"containers":  {`{"version":1,"containers":` + many("{}") + `}`, "[]", "more than 200000 keys"},
	} {
		t.Run(name, func(t *testing.T) {
			source := p.with(t, c.snapshot, c.chunks)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Open(t.Context(), source)
			runtime.ReadMemStats(&after)
			assert.Fails(t, err, c.want)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 8*uint64(p.manifest.Config.Size) {
				t.Errorf("%d bytes of text have taken %d of memory", p.manifest.Config.Size, allocated)
			}
		})
	}
}

func TestIncompleteArtifactsAreRefused(t *testing.T) {
	p := pack1(t)
	disk, memory := p.config.Chunks[0], p.config.Chunks[1]
	assert.Equal(t, "the files", []string{disk.File, memory.File}, []string{"disk-0", snapshot.MemoryFile})
	zeroLength := chunk{File: "disk-1", Digest: disk.Digest, Extents: []block.Extent{{}}}
	noDigest := chunk{File: "disk-1", Extents: disk.Extents}
	samePiece := chunk{File: disk.File, Digest: disk.Digest, Extents: []block.Extent{{Offset: chunkSize - 1, Length: 1}}}
	for chunks, want := range map[string]string{
		"[]":                                "it is incomplete",
		"null":                              "it is incomplete",
		"{}":                                "not a list",
		asJSON(t, disk):                     "0 of the 8 bytes of its memory",
		asJSON(t, memory):                   "no chunk says where the blob",
		asJSON(t, disk, memory, zeroLength): "chunk 2: it has an empty extent",
		asJSON(t, disk, memory, noDigest):   "not a digest",
		asJSON(t, disk, memory, samePiece):  "out of place",
	} {
		_, err := Open(t.Context(), p.with(t, string(p.config.Snapshot), chunks))
		assert.Fails(t, err, want)
	}

	// Only the checksum can show that a part of the memory is missing.
	half := describe(chunkType, []byte("orig"))
	p.blobs[half.Digest] = []byte("orig")
	p.manifest.Layers = nil
	partial := chunk{File: memory.File, Digest: half.Digest, Extents: []block.Extent{{Length: half.Size}}}
	artifact := assert.Must(Open(t.Context(), p.with(t, string(p.config.Snapshot), asJSON(t, disk, partial))))(t)
	catalog := snapshottest.Catalog(t)
	assert.Fails(t, artifact.Unpack(t.Context(), catalog, "default", "copy", quiet), "checksum")
	assert.Equal(t, "whether it is stored", catalog.Has("default", "copy"), false)
}

func TestUnfinishedExportHasNoName(t *testing.T) {
	dir := t.TempDir()
	probe := assert.Must(newOutput(dir))(t)
	probe.discard()
	if !probe.unnamed {
		t.Skip("this filesystem has no unnamed files")
	}
	file := filepath.Join(dir, "archive")
	check(t, os.WriteFile(file, []byte("earlier"), 0o600))
	var seen []string
	look := func(_, _ quantity.Bytes) { seen, _ = filepath.Glob(dir + "/*") }
	catalog := snapshottest.Catalog(t)
	s := snapshottest.Put(t, catalog, "original", nil)
	check(t, Export(t.Context(), catalog, s, file, look))
	assert.Equal(t, "the files during and after it", slices.Concat(seen, assert.Must(filepath.Glob(dir+"/*"))(t)), []string{file, file})
	_, f, err := OpenFile(t.Context(), file)
	check(t, err, f.Close())
}

func FuzzChunks(f *testing.F) {
	f.Add(asJSON(f, pack1(f).config.Chunks...))
	files := map[string]quantity.Bytes{"disk-0": quantity.GiB, snapshot.MemoryFile: 8}
	f.Fuzz(func(t *testing.T, text string) {
		var chunks chunkList
		if json.Unmarshal([]byte(text), &chunks) != nil || checkChunks(chunks, files) != nil {
			return
		}
		for _, c := range chunks {
			last := c.Extents[len(c.Extents)-1]
			if c.size() <= 0 || c.size() > chunkSize || c.Extents[0].Offset < 0 || last.Offset+last.Length > int64(files[c.File]) {
				t.Errorf("accepted %+v", c)
			}
		}
	})
}
