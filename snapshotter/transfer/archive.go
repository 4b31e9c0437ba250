package transfer

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// CheckpointFile is the archive in a checkpoint directory of containerd or CRI.
const CheckpointFile = "edera-snapshot.tar"

const maxEntries = 1 << 17

func blobPath(desc ocispec.Descriptor) string {
	return path.Join(ocispec.ImageBlobsDir, desc.Digest.Algorithm().String(), desc.Digest.Encoded())
}

// Export writes a snapshot to a file that only its owner can read, as an OCI
// layout in a tar archive. The file appears whole or not at all.
func Export(ctx context.Context, catalog snapshot.Catalog, s *snapshot.Snapshot, file string, progress Progress) error {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return invalid("%s is not a regular file", file)
	}
	f, err := newOutput(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer f.discard()
	tw := tar.NewWriter(f)
	var writing sync.Mutex
	add := func(name string, data []byte) error {
		writing.Lock()
		defer writing.Unlock()
		if err := tw.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := tw.Write(data)
		return err
	}
	addBlob := func(_ context.Context, desc ocispec.Descriptor, data []byte) error { return add(blobPath(desc), data) }
	manifest, err := Send(ctx, catalog, s, Sink{Put: addBlob}, progress)
	if err != nil {
		return err
	}
	index, err := json.Marshal(ocispec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		Manifests: []ocispec.Descriptor{manifest},
	})
	if err != nil {
		return err
	}
	if err := add(ocispec.ImageIndexFile, index); err != nil {
		return err
	}
	layout := fmt.Appendf(nil, `{"imageLayoutVersion":%q}`, ocispec.ImageLayoutVersion)
	if err := add(ocispec.ImageLayoutFile, layout); err != nil {
		return err
	}
	if err := tw.Close(); err != nil {
		return err
	}
	return f.commit(file)
}

// OpenArchive opens an archive that Export wrote, or a containerd checkpoint that
// contains one. Nothing is extracted, so f must stay open.
func OpenArchive(ctx context.Context, f io.ReaderAt, size int64) (*Artifact, error) {
	entries, err := indexTar(io.NewSectionReader(f, 0, size))
	if inner := entries["checkpoint/"+CheckpointFile]; inner != nil {
		entries, err = indexTar(inner)
	}
	if err != nil {
		return nil, err
	}
	indexEntry := entries[ocispec.ImageIndexFile]
	if indexEntry == nil {
		return nil, invalid("it has no %s: it is truncated, or not a snapshot", ocispec.ImageIndexFile)
	}
	var index ocispec.Index
	err = json.NewDecoder(io.LimitReader(indexEntry, maxIndex)).Decode(&index)
	if err != nil || len(index.Manifests) != 1 {
		return nil, invalid("its %s is damaged, or does not name one manifest", ocispec.ImageIndexFile)
	}
	fetch := func(_ context.Context, desc ocispec.Descriptor, part block.Extent) (io.ReadCloser, bool, error) {
		entry := entries[blobPath(desc)]
		if entry == nil {
			return nil, false, invalid("the archive is damaged: it lacks the blob")
		}
		return io.NopCloser(io.NewSectionReader(entry, part.Offset, part.Length)), false, nil
	}
	return Open(ctx, Source{Manifest: index.Manifests[0], Fetch: fetch})
}

// indexTar finds the regular files of an archive.
func indexTar(archive *io.SectionReader) (map[string]*io.SectionReader, error) {
	entries := map[string]*io.SectionReader{}
	tr := tar.NewReader(archive)
	for range maxEntries {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, invalid("it is damaged, truncated or not a tar archive: %v", err)
		}
		if h.Typeflag == tar.TypeReg && len(h.Name) < 256 {
			offset, _ := archive.Seek(0, io.SeekCurrent)
			entries[path.Clean(h.Name)] = io.NewSectionReader(archive, offset, h.Size)
		}
	}
	return nil, invalid("it has more than %d entries", maxEntries)
}

// OpenFile is OpenArchive for a path. The caller closes the file after Unpack.
func OpenFile(ctx context.Context, file string) (*Artifact, *os.File, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, nil, err
	}
	var a *Artifact
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		a, err = OpenArchive(ctx, f, size)
	}
	if err != nil {
		f.Close()
		return nil, nil, fmt.Errorf("archive %s: %w", file, err)
	}
	return a, f, nil
}
