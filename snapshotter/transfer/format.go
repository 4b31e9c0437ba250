// Package transfer turns a snapshot into an OCI artifact and back. docs/transfers.md describes the format.
//
// The files are cut into pages, which are known by their hashes and stored in compressed blobs, the packs.
// A layout says where each page belongs. So an artifact can name the packs of an ancestor and add only the
// pages that have changed, and a node can take from its own files the pages that it already has.
package transfer

import (
	"encoding/json"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
)

// Media types, which carry the version of the artifact's format.
const (
	ArtifactType = "application/vnd.edera.snapshot.v2"
	configType   = ArtifactType + ".config+json"
	packType     = ArtifactType + ".pack+zstd"
)

const (
	pageSize = block.Size
	// framePages is how many pages are compressed together, which is the least that a pull can fetch.
	framePages = 16
	packPages  = 2048
)

// The limits of an artifact. A snapshot beyond them is not sent, because it could not be read.
const (
	maxIndex, maxManifest, maxConfig = 64 << 10, 4 << 20, 128 << 20
	// maxPacks is what fits into an OCI manifest.
	maxPacks = 24 << 10
	maxData  = quantity.Bytes(maxPacks * packPages * pageSize)
	maxRuns  = 1 << 22
	// These two limit the keys, values and brackets in JSON, each of which can take far more memory than text.
	maxSnapshotTokens = 200_000
	maxConfigTokens   = 500_000
)

// config is the artifact's configuration blob.
type config struct {
	Snapshot json.RawMessage `json:"snapshot"`
	Packs    []pack          `json:"packs"`
	// Layouts has the encoded runs of each file that has data.
	Layouts map[string][]byte `json:"layouts"`
	Layers  imageLayers       `json:"imageLayers,omitempty"`
}

// imageLayers has, by the id of an image, the digests of those of its layers that the sender knew.
type imageLayers map[string][]digest.Digest

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

func damaged(blob digest.Digest, what string) error {
	return fmt.Errorf("blob %s is damaged: %s does not match its digest: %w", blob, what, errdefs.ErrDataLoss)
}

func describe(mediaType string, data []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}
