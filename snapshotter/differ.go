package snapshotter

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/durable"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/layer"
	"github.com/edera-shim/edera/snapshotter/rootfs"
)

// Differ applies layers to the containerd snapshots of a Snapshotter. It declines
// all others with errdefs.ErrNotImplemented, so that containerd tries its next differ.
type Differ struct {
	Snapshotter *Snapshotter
	Content     content.Store
	Reserve     block.Reserver
}

func (d *Differ) ours(mounts []mount.Mount) (rootfs.Active, error) {
	active, ok := rootfs.Parse(mounts)
	if !ok || filepath.Dir(active.Dir) != d.Snapshotter.dir("") {
		return active, fmt.Errorf("not an active containerd snapshot of the edera snapshotter: %w",
			errdefs.ErrNotImplemented)
	}
	return active, nil
}

// Apply implements diff.Applier.
func (d *Differ) Apply(
	ctx context.Context, desc ocispec.Descriptor, mounts []mount.Mount, _ ...diff.ApplyOpt,
) (ocispec.Descriptor, error) {
	active, err := d.ours(mounts)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	_, err = images.DiffCompression(ctx, desc.MediaType)
	if err != nil || strings.HasSuffix(desc.MediaType, "+encrypted") {
		return ocispec.Descriptor{}, fmt.Errorf("layers of type %s are not supported: %w",
			desc.MediaType, errdefs.ErrInvalidArgument)
	}
	target := rootfs.LayerFile(active.Dir)
	if _, err := os.Stat(target); err == nil {
		return ocispec.Descriptor{}, fmt.Errorf(
			"applying a second layer to one containerd snapshot is not supported: %w",
			errdefs.ErrFailedPrecondition)
	}
	blob, err := d.Content.ReaderAt(ctx, desc)
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("read layer %s: %w", desc.Digest, err)
	}
	defer blob.Close()
	// Each read of the blob is a call to containerd.
	archive, err := compression.DecompressStream(bufio.NewReaderSize(content.NewReader(blob), 1<<20))
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("decompress layer %s: %w", desc.Digest, err)
	}
	defer archive.Close()

	// The size of a layer is known only once it has been decompressed, so this grows as it is used.
	room, err := d.Reserve(0)
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("convert layer %s: %w", desc.Digest, err)
	}
	defer room.Close()

	digester := digest.Canonical.Digester()
	var size byteCount
	stream := io.TeeReader(archive, io.MultiWriter(&size, digester.Hash()))
	draft := target + ".new"
	defer os.Remove(draft)
	err = layer.FromTar(ctx, draft, stream, active.Layers, room)
	if err == nil {
		_, err = io.Copy(io.Discard, stream) // The padding counts in the digest.
	}
	if err == nil {
		err = durable.WriteFile(rootfs.DigestFile(active.Dir), []byte(digester.Digest()))
	}
	if err == nil {
		err = durable.Rename(draft, target)
	}
	if err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("convert layer %s: %w", desc.Digest, err)
	}
	return ocispec.Descriptor{
		MediaType: ocispec.MediaTypeImageLayer,
		Digest:    digester.Digest(),
		Size:      int64(size),
	}, nil
}

// Compare implements diff.Comparer, but only for checkpoints. containerd asks for
// a container's changes to store them with a checkpoint. The checkpoint already
// has them, on the pod's disk, so the answer is an empty layer.
func (d *Differ) Compare(
	ctx context.Context, _, upper []mount.Mount, opts ...diff.Opt,
) (ocispec.Descriptor, error) {
	if _, err := d.ours(upper); err != nil {
		return ocispec.Descriptor{}, err
	}
	var config diff.Config
	for _, opt := range opts {
		if err := opt(&config); err != nil {
			return ocispec.Descriptor{}, err
		}
	}
	if !strings.HasPrefix(config.Reference, "checkpoint-rw-") {
		return ocispec.Descriptor{}, fmt.Errorf(
			"a diff of a container's root filesystem is not supported: dom0 never reads a pod's disk: %w",
			errdefs.ErrFailedPrecondition)
	}
	var empty bytes.Buffer
	compressor := gzip.NewWriter(&empty)
	_, err := compressor.Write(make([]byte, 1024)) // The end of a tar archive.
	if err := errors.Join(err, compressor.Close()); err != nil {
		return ocispec.Descriptor{}, err
	}
	desc := ocispec.Descriptor{
		MediaType: ocispec.MediaTypeImageLayerGzip,
		Digest:    digest.FromBytes(empty.Bytes()),
		Size:      int64(empty.Len()),
	}
	// containerd does not pass the caller's lease to a proxy plugin, so a label
	// protects the blob from collection. It is always the same blob.
	keep := content.WithLabels(map[string]string{"containerd.io/gc.root": "the diff of an edera checkpoint"})
	return desc, content.WriteBlob(ctx, d.Content, config.Reference, &empty, desc, keep)
}

// byteCount counts what is written to it.
type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
