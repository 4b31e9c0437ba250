package transfer

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

var check = assert.Check

func quiet(_, _ quantity.Bytes) {}

func export(t testing.TB, s *snapshot.Snapshot) []byte {
	file := filepath.Join(t.TempDir(), "archive")
	check(t, Export(t.Context(), s, file, quiet))
	archive, err := os.ReadFile(file)
	check(t, err)
	return archive
}

// importInto stores an archive as other/copy, and returns that with its data disk.
func importInto(t testing.TB, catalog snapshot.Catalog, archive []byte) (*snapshot.Manifest, []byte, error) {
	artifact, err := OpenArchive(t.Context(), bytes.NewReader(archive), int64(len(archive)))
	if err == nil {
		err = artifact.Unpack(t.Context(), catalog, "other", "copy", quiet)
	}
	if drafts, _ := block.Names(catalog.Path("drafts")); len(drafts) > 0 {
		t.Errorf("left behind: %v", drafts)
	}
	if err != nil {
		return nil, nil, err
	}
	s, err := catalog.Open("other", "copy")
	check(t, err)
	defer s.Close()
	return s.Manifest, dataDisk(t, s), s.CheckRemainder()
}

func dataDisk(t testing.TB, s *snapshot.Snapshot) []byte {
	disk := s.File(snapshot.DiskFile(snapshot.DataDisk))
	data := make([]byte, snapshottest.DiskSize)
	_, err := io.ReadFull(io.NewSectionReader(disk, 0, int64(len(data))), data)
	check(t, err)
	return data
}

func TestRandomDisksSurviveTheRoundTrip(t *testing.T) {
	random, catalog := rand.New(rand.NewPCG(7, 7)), snapshottest.Catalog(t)
	for round := range 5 {
		data := map[int64]string{chunkSize - 3: "across a border"}
		for range random.IntN(20) {
			data[random.Int64N(int64(snapshottest.DiskSize)-20000)] = strings.Repeat("x", random.IntN(20000))
		}
		s := snapshottest.Put(t, catalog, "original", data)
		archive := export(t, s)
		if round%2 == 1 { // containerd wraps an archive like this.
			archive = tartest.Layer(tartest.File("spec.dump", "{}"),
				tartest.File("checkpoint/"+CheckpointFile, string(archive)))
		}
		m, disk, err := importInto(t, catalog, archive)
		check(t, err)
		if !bytes.Equal(disk, dataDisk(t, s)) || m.ID != s.ID {
			t.Fatalf("the disk with %d texts has changed", len(data))
		}
		was, is := s.Pod.Authority, m.Pod.Authority
		if !is.Certificate.Equal(was.Certificate.Certificate) || !is.Key.Equal(was.Key.PrivateKey) {
			t.Error("the pod's authority has changed")
		}
		config := m.Containers[0].Config.Value
		if m.Pod.Config.Value.GetLogDirectory()+config.GetLogPath() != "" || len(config.GetMounts()) > 0 {
			t.Errorf("the archive has brought in paths of the host: %v", config)
		}
	}
}

func TestNoFlippedByteChangesASnapshot(t *testing.T) {
	random, catalog := rand.New(rand.NewPCG(8, 8)), snapshottest.Catalog(t)
	s := snapshottest.Put(t, catalog, "original", map[int64]string{0: strings.Repeat("data", 1024)})
	archive, want, refused := export(t, s), dataDisk(t, s), 0
	for range 60 {
		damaged := bytes.Clone(archive)
		damaged[random.IntN(len(damaged))] ^= 1
		// A flip in tar's padding does no harm.
		if m, disk, err := importInto(t, catalog, damaged); err != nil {
			refused++
		} else if !bytes.Equal(disk, want) || m.Zone.Memory != s.Zone.Memory {
			t.Fatal("a damaged archive has been imported")
		}
	}
	if refused < 20 {
		t.Errorf("only %d archives were refused", refused)
	}
}

func TestCommonPartsAreTheSameBlobs(t *testing.T) {
	catalog, blobs := snapshottest.Catalog(t), map[string]int{}
	for _, last := range []string{"one", "two"} {
		s := snapshottest.Put(t, catalog, "name", map[int64]string{0: "common", chunkSize: last})
		_, err := Pack(t.Context(), s, func(_ context.Context, desc ocispec.Descriptor, data []byte) error {
			if desc.MediaType == chunkType {
				blobs[string(bytes.TrimRight(data, "\x00"))+" "+desc.Digest.String()]++
			}
			return nil
		}, quiet)
		check(t, err)
	}
	if len(blobs) != 4 { // The memory, and the three texts.
		t.Errorf("the blobs are %v", blobs)
	}
}

func TestChunksStayInTheirFiles(t *testing.T) {
	for name, c := range map[string]chunk{
		"another file": {File: "../format", Extents: []block.Extent{{Length: 1}}},
		"negative":     {File: "f", Extents: []block.Extent{{Offset: -1, Length: 1}}},
		"past the end": {File: "f", Extents: []block.Extent{{Offset: 1 << 30, Length: 1}}},
		"overflowing":  {File: "f", Extents: []block.Extent{{Offset: 1, Length: math.MaxInt64}}},
		"overlapping":  {File: "f", Extents: []block.Extent{{Length: 2}, {Offset: 1, Length: 2}}},
		"too large":    {File: "f", Extents: []block.Extent{{Length: chunkSize + 1}}},
	} {
		if checkChunks([]chunk{c}, map[string]quantity.Bytes{"f": quantity.GiB}) == nil {
			t.Errorf("a chunk that is %s was accepted", name)
		}
	}
}

// Written by the first release of the format. It must open for ever.
func versionOne(t testing.TB) []byte {
	f, err := os.Open("testdata/v1.tar.gz")
	check(t, err)
	defer f.Close()
	r, err := gzip.NewReader(f)
	check(t, err)
	archive, err := io.ReadAll(r)
	check(t, err)
	return archive
}

func TestVersionOneStillOpens(t *testing.T) {
	m, disk, err := importInto(t, snapshottest.Catalog(t), versionOne(t))
	check(t, err)
	if !bytes.HasPrefix(disk[chunkSize:], []byte("version one")) || m.Running()[0].Process.Args[0] != "true" ||
		m.Pod.Config.Value.GetMetadata().GetName() != "agent" {
		t.Errorf("got %+v", m)
	}
}

func FuzzOpenArchive(f *testing.F) {
	f.Add(versionOne(f))
	f.Fuzz(func(t *testing.T, archive []byte) {
		if artifact, err := OpenArchive(t.Context(), bytes.NewReader(archive), int64(len(archive))); err == nil {
			check(t, checkChunks(artifact.chunks, artifact.Manifest.Files()))
			check(t, snapshot.CheckName(artifact.Manifest.Name))
		}
	})
}
