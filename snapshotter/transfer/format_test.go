package transfer

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

// forged is an artifact that a test changes. Its digests stay valid. Its one pack has the snapshot's memory.
type forged struct {
	config
	blobs blobs
}

const memory = "original"

func forge(t testing.TB) *forged {
	s := snapshottest.Put(t, snapshottest.Catalog(t), memory, nil)
	f := &forged{blobs: blobs{}}
	f.Snapshot = assert.Must(json.Marshal(s.Manifest))(t)
	f.Layouts = layout{{file: snapshot.MemoryFile, Extent: block.Extent{Length: int64(len(memory))}}}.encode()
	f.setFrame(compress(t, append([]byte(memory), zeroPage[len(memory):]...)))
	return f
}

func compress(t testing.TB, data []byte) []byte {
	return assert.Must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))(t).EncodeAll(data, nil)
}

func (f *forged) setFrame(frame []byte) {
	s := sumOf([]byte(memory))
	table := binary.LittleEndian.AppendUint32(append(make([]byte, skippableHeader), s[:]...), uint32(len(frame)))
	blob := f.blobs.add(packType, slices.Concat(table, frame))
	f.Packs = []pack{{Digest: blob.Digest, Size: blob.Size, Pages: 1, Table: digest.FromBytes(table)}}
}

func (f *forged) unpack(t testing.TB) error {
	m := ocispec.Manifest{Config: f.blobs.add(configType, assert.Must(json.Marshal(f.config))(t))}
	for sum := range f.blobs {
		if len(f.Packs) > 0 && sum == f.Packs[0].Digest {
			m.Layers = append(m.Layers, f.Packs[0].descriptor())
		}
	}
	artifact, err := Open(t.Context(), f.blobs.source(t, m))
	if err != nil {
		return err
	}
	return artifact.Unpack(t.Context(), snapshottest.Catalog(t), "default", "copy", quiet)
}

func varints(numbers ...uint64) (text []byte) {
	for _, n := range numbers {
		text = binary.AppendUvarint(text, n)
	}
	return text
}

func TestForgedArtifactsAreRefused(t *testing.T) {
	check(t, forge(t).unpack(t))
	onDisk := func(numbers ...uint64) func(*forged) {
		return func(f *forged) { f.Layouts["disk-0"] = varints(numbers...) }
	}
	for _, c := range []struct {
		change func(*forged)
		want   string
	}{
		{func(f *forged) { f.Layouts["../format"] = varints(0, 1, 0, 0) }, "unknown file"},
		{func(f *forged) { f.Layouts = nil }, "0 of the 8 bytes of its memory"},
		{onDisk(0, 1, 0), "malformed"},
		{onDisk(0, 0, 0, 0), "a run is empty"},
		{onDisk(uint64(snapshottest.DiskSize), 1, 0, 0), "beyond the file's end"},
		{onDisk(math.MaxUint64, 2, 0, 0), "beyond the file's end"},
		{onDisk(0, 1, 1, 0), "no pack 1"},
		{onDisk(0, pageSize+1, 0, 0), "beyond the end of pack 0"},
		{onDisk(0, 1, 0, math.MaxUint64), "beyond the end of pack 0"},
		{onDisk(0, pageSize, 0, 0), "page 0 does not match"},
		{func(f *forged) { f.Packs = append(f.Packs, f.Packs[0]) }, "no run says where"},
		{func(f *forged) { f.Packs[0].Digest = digest.FromString("other") }, "does not list"},
		{func(f *forged) { f.Packs[0].Pages = math.MaxInt }, "pack 0 is malformed"},
		{func(f *forged) { f.Packs[0].Table = "sha256:../" }, "pack 0 is malformed"},
		{func(f *forged) { f.Packs[0].Table = digest.FromString("other") }, "its table does not match"},
		{func(f *forged) { f.Packs[0].Size++ }, "do not add up"},
		{func(f *forged) { f.Packs = make([]pack, maxConfigTokens/10) }, "more than 500000 keys"},
		{func(f *forged) { f.setFrame(compress(t, zeroPage[:])) }, "page 0 does not match"},
		{func(f *forged) { f.setFrame(compress(t, []byte(memory))) }, "frame 0 does not match"},
	} {
		f := forge(t)
		c.change(f)
		assert.Fails(t, f.unpack(t), c.want)
	}
}

func TestFrameIsNotDecompressedBeyondItsSize(t *testing.T) {
	const size = 256 << 20
	// A stream does not tell its size beforehand.
	var stream bytes.Buffer
	w := assert.Must(zstd.NewWriter(&stream, zstd.WithWindowSize(frameSize), zstd.WithEncoderConcurrency(1)))(t)
	for range size / pageSize {
		assert.Must(w.Write(zeroPage[:]))(t)
	}
	check(t, w.Close())
	many := bytes.Repeat(compress(t, zeroPage[:]), 2000)
	for _, bomb := range [][]byte{stream.Bytes(), compress(t, make([]byte, size/8)), many} {
		f := forge(t)
		f.setFrame(bomb)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		assert.Fails(t, f.unpack(t), "frame 0 does not match")
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
			t.Errorf("a frame of %d bytes has taken %d of memory", len(bomb), allocated)
		}
	}
}

func TestPackIsAnOrdinaryZstdStream(t *testing.T) {
	data := slices.Concat(noise(1, framePages), bytes.Repeat([]byte("text"), 3*pageSize/4))
	p, blob := encodePack(assert.Must(newEncoder())(t), data, make([]sum, framePages+3))
	check(t, checkPacks([]pack{p}))
	decoder := assert.Must(zstd.NewReader(nil))(t)
	defer decoder.Close()
	if !bytes.Equal(assert.Must(decoder.DecodeAll(blob, nil))(t), data) || len(blob) > len(data)-2*pageSize {
		t.Errorf("%d bytes have become %d, or have changed", len(data), len(blob))
	}
}

func checkRuns(t *testing.T, l layout, files map[string]quantity.Bytes, packs []pack) {
	ends := map[string]int64{}
	for _, r := range l {
		inFile := r.Offset >= ends[r.file] && r.Length > 0 && end(r.Extent) <= int64(files[r.file])
		if !inFile || r.page < 0 || r.page+countPages(r.Length) > packs[r.pack].Pages {
			t.Errorf("accepted %+v", r)
		}
		ends[r.file] = end(r.Extent)
	}
}

func FuzzLayout(f *testing.F) {
	f.Add(varints(0, 8, 0, 0, pageSize, 3*pageSize, 1, 7))
	files, packs := map[string]quantity.Bytes{"f": quantity.GiB}, []pack{{Pages: 1}, {Pages: packPages}}
	f.Fuzz(func(t *testing.T, text []byte) {
		if l, err := decodeLayout(map[string][]byte{"f": text}, files, packs); err == nil {
			checkRuns(t, l, files, packs)
			assert.Equal(t, "the layout, encoded again", assert.Must(decodeLayout(l.encode(), files, packs))(t), l)
		}
	})
}

// The digests are made valid, so that the fuzzer reaches what lies behind them.
func FuzzPack(f *testing.F) {
	page := []byte(strings.Repeat("text", pageSize/4))
	sums := slices.Repeat([]sum{sumOf(page)}, framePages+1)
	_, blob := encodePack(assert.Must(newEncoder())(f), bytes.Repeat(page, len(sums)), sums)
	f.Add(blob, uint8(len(sums)))
	decoder := assert.Must(newDecoder())(f)
	f.Fuzz(func(t *testing.T, blob []byte, pages uint8) {
		source := blobs{}
		p := pack{Digest: source.add(packType, blob).Digest, Size: int64(len(blob)), Pages: int(pages)}
		p.Table = digest.FromBytes(blob[:min(len(blob), p.tableSize())])
		if checkPacks([]pack{p}) != nil {
			return
		}
		r, err := openPack(t.Context(), source.fetch, p)
		if err != nil {
			return
		}
		defer r.close()
		last := run{Extent: block.Extent{Length: pageSize}, page: p.Pages - 1}
		if data, err := r.read(t.Context(), decoder, layout{last}); err == nil {
			assert.Equal(t, "the last page's sum", sumOf(last.in(data)), r.sums[last.page])
		}
	})
}

func FuzzConfig(f *testing.F) {
	valid := forge(f)
	f.Add(assert.Must(json.Marshal(valid.config))(f))
	f.Fuzz(func(t *testing.T, text []byte) {
		var a Artifact
		if a.parseConfig(text, []ociLayer{{Digest: valid.Packs[0].Digest}}) == nil {
			checkRuns(t, a.layout, a.Manifest.Files(), a.packs)
		}
	})
}

func FuzzRemainderIsCoveredExactly(f *testing.F) {
	f.Add(snapshottest.Remainder(noise(1, 2), 1))
	path := filepath.Join(f.TempDir(), "memory")
	f.Fuzz(func(t *testing.T, stream []byte) {
		check(t, os.WriteFile(path, stream, 0o600))
		file := assert.Must(os.Open(path))(t)
		defer file.Close()
		var covered int64
		for _, e := range assert.Must(remainderExtents(file))(t) {
			if e.Offset != covered || e.Length <= 0 {
				t.Fatalf("%+v follows %d", e, covered)
			}
			covered = end(e)
		}
		assert.Equal(t, "the bytes covered", covered, int64(len(stream)))
	})
}
