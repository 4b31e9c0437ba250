// Package ociarchive writes an image as an archive that containerd can import.
package ociarchive

import (
	"archive/tar"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	_ "crypto/sha256" // For go-digest.
)

// Image is an image for linux/amd64.
type Image struct {
	Name   string
	Config ocispec.ImageConfig
	// Layers are uncompressed tar archives, lowest first.
	Layers [][]byte
}

var versioned = specs.Versioned{SchemaVersion: 2}

// Blobs returns the descriptor of the image's manifest, and all of the image's
// blobs by digest. They include the manifest.
func (img Image) Blobs() (ocispec.Descriptor, map[digest.Digest][]byte) {
	blobs := map[digest.Digest][]byte{}
	add := func(mediaType string, data []byte) ocispec.Descriptor {
		d := digest.FromBytes(data)
		blobs[d] = data
		return ocispec.Descriptor{MediaType: mediaType, Digest: d, Size: int64(len(data))}
	}
	config := ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: "amd64"},
		Config:   img.Config,
		RootFS:   ocispec.RootFS{Type: "layers"},
	}
	manifest := ocispec.Manifest{Versioned: versioned, MediaType: ocispec.MediaTypeImageManifest}
	for _, layer := range img.Layers {
		desc := add(ocispec.MediaTypeImageLayer, layer)
		manifest.Layers = append(manifest.Layers, desc)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, desc.Digest)
	}
	manifest.Config = add(ocispec.MediaTypeImageConfig, encode(config))
	return add(manifest.MediaType, encode(manifest)), blobs
}

// Write writes the image to w as an OCI layout in a tar archive.
func (img Image) Write(w io.Writer) error {
	manifest, blobs := img.Blobs()
	manifest.Annotations = map[string]string{"io.containerd.image.name": img.Name}
	files := map[string][]byte{
		ocispec.ImageIndexFile:  encode(ocispec.Index{Versioned: versioned, Manifests: []ocispec.Descriptor{manifest}}),
		ocispec.ImageLayoutFile: encode(ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}),
	}
	for d, data := range blobs {
		files["blobs/sha256/"+d.Encoded()] = data
	}
	tw := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := tw.WriteHeader(&tar.Header{Name: name, Mode: 0o444, Size: int64(len(files[name]))}); err != nil {
			return err
		}
		if _, err := tw.Write(files[name]); err != nil {
			return err
		}
	}
	return tw.Close()
}

func encode(v any) []byte {
	data, _ := json.Marshal(v) // Cannot fail for OCI's types.
	return data
}
