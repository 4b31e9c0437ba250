package transfer

import (
	"bytes"
	"compress/gzip"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

var check = assert.Check

func quiet(_, _ quantity.Bytes) {}

// noise returns pages that cannot be compressed.
func noise(seed byte, pages int) []byte {
	data := make([]byte, pages*pageSize)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func export(t testing.TB, s *snapshot.Snapshot) []byte {
	file := filepath.Join(t.TempDir(), "archive")
	check(t, Export(t.Context(), snapshottest.Catalog(t), s, file, quiet))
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
	s := snapshottest.Put(t, catalog, "original", map[int64]string{0: string(noise(8, 1))})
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

// stored returns an archive that the first release of a format has written. It must open for ever.
func stored(t testing.TB, version string) []byte {
	f, err := os.Open("testdata/" + version + ".tar.gz")
	check(t, err)
	defer f.Close()
	r, err := gzip.NewReader(f)
	check(t, err)
	archive, err := io.ReadAll(r)
	check(t, err)
	return archive
}

func TestEachVersionStillOpens(t *testing.T) {
	for version, text := range map[string]string{"v1": "version one", "v2": "version two"} {
		m, disk, err := importInto(t, snapshottest.Catalog(t), stored(t, version))
		check(t, err)
		if !bytes.HasPrefix(disk[chunkSize:], []byte(text)) || m.Running()[0].Process.Args[0] != "true" ||
			m.Pod.Config.Value.GetMetadata().GetName() != "agent" {
			t.Errorf("%s: got %+v", version, m)
		}
	}
}

func FuzzOpenArchive(f *testing.F) {
	f.Add(stored(f, "v1"))
	f.Add(stored(f, "v2"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		if artifact, err := OpenArchive(t.Context(), bytes.NewReader(archive), int64(len(archive))); err == nil {
			check(t, checkChunks(artifact.chunks, artifact.Manifest.Files()))
			checkRuns(t, artifact.layout, artifact.Manifest.Files(), artifact.packs)
			check(t, snapshot.CheckName(artifact.Manifest.Name))
		}
	})
}
