package transfer

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Sink is where an artifact is written to.
type Sink struct {
	// Put takes each blob once, and may be called concurrently. The manifest comes last, and alone.
	Put func(ctx context.Context, desc ocispec.Descriptor, data []byte) error
	// Repository names a place that keeps the blobs of earlier artifacts, and Fetch reads them. An archive has neither.
	Repository string
	Fetch      Fetch
}

// Send gives a snapshot of a catalog to a sink, and returns the artifact's manifest. If this node has moved one of
// the snapshot's ancestors to or from the same repository, the artifact names that one's packs where it can.
func Send(
	ctx context.Context, catalog snapshot.Catalog, s *snapshot.Snapshot, sink Sink, progress Progress,
) (ocispec.Descriptor, error) {
	// Without this check, damaged memory would get valid digests.
	if err := s.CheckRemainder(); err != nil {
		return ocispec.Descriptor{}, fmt.Errorf("snapshot %s/%s: %w", s.Namespace, s.Name, err)
	}
	earlier := nearestReceipt(catalog, s.Manifest, sink.Repository)
	p, err := makePlan(ctx, s, sink.Fetch, earlier.Packs)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	if err := p.sendPacks(ctx, s, sink, progress); err != nil {
		return ocispec.Descriptor{}, err
	}
	c := config{Packs: p.packs, Layouts: p.layout.encode(), Layers: findLayers(catalog, s, earlier.Layers)}
	if c.Snapshot, err = json.Marshal(s.Manifest); err != nil {
		return ocispec.Descriptor{}, err
	}
	manifest, err := sendDescriptions(ctx, sink, c)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	keepReceipt(ctx, catalog, s.Manifest, sink.Repository, receipt{Packs: c.Packs, Layers: c.Layers})
	return manifest, nil
}

func makePlan(ctx context.Context, s *snapshot.Snapshot, fetch Fetch, earlier []pack) (plan, error) {
	tooLarge := fmt.Errorf("snapshot %s/%s is above the limit of an artifact, %v in %d packs and %d runs: %w",
		s.Namespace, s.Name, maxData, maxPacks, maxRuns, errdefs.ErrFailedPrecondition)
	data := &scan{}
	for _, name := range slices.Sorted(maps.Keys(s.Files())) {
		if err := data.add(name, s.File(name)); err != nil {
			return plan{}, err
		}
	}
	if data.size > maxData {
		return plan{}, tooLarge
	}
	reused, err := findBase(ctx, fetch, earlier, data)
	if err != nil {
		return plan{}, err
	}
	// Without a base, there are fewer packs and runs.
	for _, b := range []*base{reused, {}} {
		if p := b.plan(data); p.fits() {
			return p, nil
		}
	}
	return plan{}, tooLarge
}

// sendPacks makes the plan's new packs, and fills in their descriptions.
func (p plan) sendPacks(ctx context.Context, s *snapshot.Snapshot, sink Sink, progress Progress) error {
	encoder, err := newEncoder()
	if err != nil {
		return err
	}
	defer encoder.Close()
	var sent sync.Map
	parts := p.layout.byPack(len(p.packs))
	advance := progress.counting(p.layout.size())
	return inParallel(ctx, len(p.packs), func(ctx context.Context, i int) error {
		if p.packs[i].Digest != "" {
			advance(parts[i].size())
			return nil
		}
		data := make([]byte, p.packs[i].Pages*pageSize)
		var sums []sum
		for _, r := range parts[i] {
			more, err := readPages(s.File(r.file), r.Offset, r.in(data))
			if err != nil {
				return err
			}
			sums = append(sums, more...)
		}
		made, blob := encodePack(encoder, data, sums)
		p.packs[i] = made
		if _, again := sent.LoadOrStore(made.Digest, true); !again {
			if err := sink.Put(ctx, made.descriptor(), blob); err != nil {
				return err
			}
		}
		advance(parts[i].size())
		return nil
	})
}

// sendDescriptions sends the configuration and the manifest. The manifest lists every pack,
// old or new, so a registry keeps them all when the snapshot's ancestors are deleted.
func sendDescriptions(ctx context.Context, sink Sink, c config) (_ ocispec.Descriptor, err error) {
	manifest := ocispec.Manifest{
		Versioned:    specs.Versioned{SchemaVersion: 2},
		MediaType:    ocispec.MediaTypeImageManifest,
		ArtifactType: ArtifactType,
	}
	listed := map[pack]bool{}
	for _, p := range c.Packs {
		if !listed[p] {
			listed[p] = true
			manifest.Layers = append(manifest.Layers, p.descriptor())
		}
	}
	if manifest.Config, err = sendJSON(ctx, sink, configType, c); err != nil {
		return ocispec.Descriptor{}, err
	}
	return sendJSON(ctx, sink, manifest.MediaType, manifest)
}

func sendJSON(ctx context.Context, sink Sink, mediaType string, value any) (ocispec.Descriptor, error) {
	if ctx.Err() != nil {
		return ocispec.Descriptor{}, context.Cause(ctx)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	desc := describe(mediaType, data)
	return desc, sink.Put(ctx, desc, data)
}
