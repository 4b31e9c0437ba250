package transfer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Source is where an artifact is read from.
type Source struct {
	Manifest ocispec.Descriptor
	Fetch    Fetch
	// Repository is as in Sink. An Unpack from a repository can be resumed.
	Repository string
}

// Artifact is a source whose descriptions have been read and checked.
type Artifact struct {
	Manifest *snapshot.Manifest
	source   Source

	packs  []pack
	layout layout
	layers imageLayers
	// chunks takes the place of those three in an artifact of version 1.
	chunks []chunk
}

// ociManifest has the fields of an OCI manifest that Open needs. The others could take far more memory than text.
type ociManifest struct {
	ArtifactType string             `json:"artifactType"`
	Config       ocispec.Descriptor `json:"config"`
	Layers       []ociLayer         `json:"layers"`
}

type ociLayer struct {
	Digest digest.Digest `json:"digest"`
}

// CheckType fails unless the source is a snapshot of a version that this release reads.
func (s Source) CheckType(ctx context.Context) error {
	_, err := s.readManifest(ctx)
	return err
}

func (s Source) readManifest(ctx context.Context) (*ociManifest, error) {
	text, err := s.Fetch.readAll(ctx, s.Manifest, maxManifest)
	if err != nil {
		return nil, err
	}
	manifest := &ociManifest{}
	if err := json.Unmarshal(text, manifest); err != nil {
		return nil, invalid("its manifest: %v", err)
	}
	if kind := manifest.Config.MediaType; kind != configType && kind != configType1 {
		return nil, invalid("it is of type %.100q, and this release reads snapshots of the types %s and %s",
			cmp.Or(manifest.ArtifactType, kind), artifactType1, ArtifactType)
	}
	return manifest, nil
}

// Open reads and checks an artifact's descriptions. It does not read the data.
func Open(ctx context.Context, source Source) (*Artifact, error) {
	manifest, err := source.readManifest(ctx)
	if err != nil {
		return nil, err
	}
	text, err := source.Fetch.readAll(ctx, manifest.Config, maxConfig)
	if err != nil {
		return nil, err
	}
	a := &Artifact{source: source}
	parse := a.parseConfig
	if manifest.Config.MediaType == configType1 {
		parse = a.parseConfig1
	}
	if err := parse(text, manifest.Layers); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *Artifact) parseConfig(text []byte, blobs []ociLayer) (err error) {
	if err := checkTokens("its configuration", text, maxConfigTokens); err != nil {
		return err
	}
	var c config
	if err := json.Unmarshal(text, &c); err != nil {
		return invalid("its configuration: %v", err)
	}
	if a.Manifest, err = parseSnapshot(c.Snapshot); err != nil {
		return err
	}
	if err := checkPacks(c.Packs); err != nil {
		return err
	}
	if err := checkListed(c.Packs, blobs); err != nil {
		return err
	}
	a.packs, a.layers = c.Packs, c.Layers
	if a.layout, err = decodeLayout(c.Layouts, a.Manifest.Files(), c.Packs); err != nil {
		return err
	}
	if size := a.layout.size(); size > maxData {
		return invalid("its data of %v is above the limit of %v", size, maxData)
	}
	return a.layout.checkComplete(c.Packs, a.Manifest)
}

// checkListed makes sure that the packs are just the blobs that the OCI manifest lists.
func checkListed(packs []pack, blobs []ociLayer) error {
	isPack := map[digest.Digest]bool{}
	for _, blob := range blobs {
		isPack[blob.Digest] = false
	}
	for _, p := range packs {
		if _, listed := isPack[p.Digest]; !listed {
			return invalid("it is incomplete: its manifest does not list the blob %s", p.Digest)
		}
		isPack[p.Digest] = true
	}
	for _, blob := range blobs {
		if !isPack[blob.Digest] {
			return invalid("it is incomplete: no run says where the blob %.100s belongs", blob.Digest)
		}
	}
	return nil
}

func parseSnapshot(text []byte) (*snapshot.Manifest, error) {
	if err := checkTokens("its snapshot's manifest", text, maxSnapshotTokens); err != nil {
		return nil, err
	}
	return snapshot.ParseManifest(text)
}

// checkTokens refuses JSON that would take much more memory than it has text.
func checkTokens(what string, text []byte, limit int) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for range limit + 1 {
		if _, err := decoder.Token(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return invalid("%s: %v", what, err)
		}
	}
	return invalid("%s has more than %d keys, values and brackets", what, limit)
}
