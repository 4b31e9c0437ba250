package transfer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Limits on the descriptions in an artifact.
const maxIndex, maxManifest, maxConfig = 64 << 10, 4 << 20, 128 << 20

// ociManifest has the fields of an OCI manifest that Open needs. The others could take far more memory than text.
type ociManifest struct {
	ArtifactType string             `json:"artifactType"`
	Config       ocispec.Descriptor `json:"config"`
	Layers       []layer            `json:"layers"`
}

type layer struct {
	Digest digest.Digest `json:"digest"`
}

// Source is where an artifact is read from. Nothing that it returns is trusted.
type Source struct {
	Manifest ocispec.Descriptor
	Fetch    func(context.Context, ocispec.Descriptor) (io.ReadCloser, error)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

// read fills data with a blob of just that size, and checks its digest.
func (s Source) read(ctx context.Context, desc ocispec.Descriptor, data []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if desc.Digest.Validate() != nil {
		return invalid("%.100q is not a digest", desc.Digest)
	}
	blob, err := s.Fetch(ctx, desc)
	if err == nil {
		defer blob.Close()
		_, err = io.ReadFull(blob, data)
	}
	if err != nil {
		return fmt.Errorf("read blob %s: %w", desc.Digest, err)
	}
	if desc.Digest.Algorithm().FromBytes(data) != desc.Digest {
		return fmt.Errorf("blob %s is damaged: it does not match its digest: %w", desc.Digest, errdefs.ErrDataLoss)
	}
	return nil
}

func (s Source) readJSON(ctx context.Context, desc ocispec.Descriptor, limit int64, value any) error {
	if desc.Size < 0 || desc.Size > limit {
		return invalid("a %.100s of %d bytes is above the limit of %d", desc.MediaType, desc.Size, limit)
	}
	data := make([]byte, desc.Size)
	if err := s.read(ctx, desc, data); err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return invalid("blob %s: %v", desc.Digest, err)
	}
	return nil
}

// Artifact is a source whose descriptions have been read and checked.
type Artifact struct {
	Manifest *snapshot.Manifest
	source   Source
	chunks   []chunk
}

// Open reads and checks an artifact's descriptions. It does not read the data.
func Open(ctx context.Context, source Source) (*Artifact, error) {
	var (
		manifest ociManifest
		c        config
	)
	if err := source.readJSON(ctx, source.Manifest, maxManifest, &manifest); err != nil {
		return nil, err
	}
	if manifest.Config.MediaType != configType {
		return nil, invalid("it is of type %.100q, and this release reads snapshots of type %s",
			cmp.Or(manifest.ArtifactType, manifest.Config.MediaType), ArtifactType)
	}
	if err := source.readJSON(ctx, manifest.Config, maxConfig, &c); err != nil {
		return nil, err
	}
	if err := checkTokens(c.Snapshot); err != nil {
		return nil, err
	}
	m, err := snapshot.ParseManifest(c.Snapshot)
	if err != nil {
		return nil, err
	}
	if err := checkChunks(c.Chunks, m.Files()); err != nil {
		return nil, err
	}
	if err := checkComplete(c.Chunks, manifest.Layers, m); err != nil {
		return nil, err
	}
	return &Artifact{Manifest: m, source: source, chunks: c.Chunks}, nil
}

// Unpack adds the snapshot to a catalog, whole or not at all. If name is empty,
// the snapshot keeps the name that it has.
func (a *Artifact) Unpack(
	ctx context.Context, catalog snapshot.Catalog, namespace, name string, progress Progress,
) (err error) {
	m := a.Manifest
	m.Namespace, m.Name = namespace, cmp.Or(name, m.Name)
	if err := errors.Join(snapshot.CheckName(m.Namespace), snapshot.CheckName(m.Name)); err != nil {
		return err
	}
	total := totalSize(a.chunks)
	room, err := catalog.Reserve(total)
	if err != nil {
		return err
	}
	defer room.Close()
	draft, err := catalog.NewDraft()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Discard()) }()
	files := map[string]*os.File{}
	for name, size := range m.Files() {
		if files[name], err = os.OpenFile(draft.Path(name), os.O_WRONLY|os.O_CREATE, 0o600); err != nil {
			return err
		}
		defer files[name].Close()
		if err := files[name].Truncate(int64(size)); err != nil {
			return err
		}
	}
	buf := make([]byte, chunkSize)
	var done quantity.Bytes
	for _, c := range a.chunks {
		if err := room.Use(c.blocks()); err != nil {
			return err
		}
		data := buf[:c.size()]
		desc := ocispec.Descriptor{MediaType: chunkType, Digest: c.Digest, Size: c.size()}
		if err := a.source.read(ctx, desc, data); err != nil {
			return err
		}
		if err := c.copy(data, files[c.File], (*os.File).WriteAt); err != nil {
			return err
		}
		done += quantity.Bytes(len(data))
		progress(done, total)
	}
	dropHostSettings(m)
	s, err := draft.Seal(m)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.CheckRemainder(); err != nil {
		return err
	}
	return draft.Commit(s)
}

// blocks returns how much space a chunk takes in the store, where each extent takes whole blocks.
func (c chunk) blocks() (total quantity.Bytes) {
	for _, e := range c.Extents {
		total += quantity.Bytes(e.Offset%block.Size + e.Length).RoundUp(block.Size)
	}
	return total
}

// dropHostSettings removes the settings that name this node's files, ports or
// cgroups. The artifact is not trusted, and containerd would act on them.
func dropHostSettings(m *snapshot.Manifest) {
	pod := m.Pod.Config.Value
	pod.LogDirectory = ""
	pod.PortMappings = nil
	if pod.GetLinux() != nil {
		pod.Linux.CgroupParent = ""
	}
	for _, c := range m.Running() {
		config := c.Config.Value
		config.LogPath = ""
		config.Mounts = nil
		config.Devices = nil
		config.CDIDevices = nil
	}
}
