// Package registry moves snapshots to and from OCI registries.
package registry

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

// requestTimeout bounds the transfer of one blob.
const requestTimeout = 10 * time.Minute

// Remote is one reference in a registry.
type Remote struct {
	repository *remote.Repository
	reference  string
}

// Open parses a reference such as registry.example/team/agent:warm. It uses
// Docker's credentials, and HTTPS unless plain is set or the host is loopback.
func Open(reference string, plain bool) (*Remote, error) { return open(reference, plain, Login{}) }

// OpenAs is like Open without plain, but prefers a login that is not zero to Docker's credentials.
func OpenAs(reference string, login Login) (*Remote, error) { return open(reference, false, login) }

func open(reference string, plain bool, login Login) (*Remote, error) {
	repository, err := parse(reference)
	if err != nil {
		return nil, err
	}
	credential := dockerLogin
	if login != (Login{}) {
		credential = auth.StaticCredential(repository.Reference.Registry, auth.Credential(login))
	}
	repository.PlainHTTP = plain || isLoopback(repository.Reference.Registry)
	repository.Client = &auth.Client{
		Client: &http.Client{Transport: retry.NewTransport(nil), Timeout: requestTimeout},
		Cache:  auth.NewCache(), Credential: credential,
	}
	return &Remote{repository: repository, reference: repository.Reference.ReferenceOrDefault()}, nil
}

func parse(reference string) (*remote.Repository, error) {
	repository, err := remote.NewRepository(reference)
	if err != nil {
		return nil, fmt.Errorf("%q is not of the form HOST/REPOSITORY:TAG: %w: %w",
			reference, err, errdefs.ErrInvalidArgument)
	}
	return repository, nil
}

func isLoopback(registry string) bool {
	host := (&url.URL{Host: registry}).Hostname()
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// name returns the full reference of a tag or a digest in the repository, or the repository's own name for "".
func (r *Remote) name(reference string) string {
	full := r.repository.Reference
	full.Reference = reference
	return full.String()
}

// Push sends the blobs that the repository lacks, and returns their size. So
// a push that is repeated after a failure goes on from where it was.
func (r *Remote) Push(
	ctx context.Context, catalog snapshot.Catalog, s *snapshot.Snapshot, progress transfer.Progress,
) (ocispec.Descriptor, quantity.Bytes, error) {
	var sent atomic.Int64
	put := func(ctx context.Context, desc ocispec.Descriptor, data []byte) error {
		if desc.MediaType == ocispec.MediaTypeImageManifest {
			return r.repository.PushReference(ctx, desc, bytes.NewReader(data), r.reference)
		}
		if has, err := r.repository.Exists(ctx, desc); has || err != nil {
			return err
		}
		sent.Add(desc.Size)
		return r.repository.Push(ctx, desc, bytes.NewReader(data))
	}
	sink := transfer.Sink{Put: put, Repository: r.name(""), Fetch: r.fetch}
	manifest, err := transfer.Send(ctx, catalog, s, sink, progress)
	return manifest, quantity.Bytes(sent.Load()), err
}

// Artifact opens the snapshot that the reference names.
func (r *Remote) Artifact(ctx context.Context) (*transfer.Artifact, error) {
	source, err := r.source(ctx)
	if err != nil {
		return nil, err
	}
	return transfer.Open(ctx, source)
}

// CheckType fails unless the reference names a snapshot.
func (r *Remote) CheckType(ctx context.Context) error {
	source, err := r.source(ctx)
	if err != nil {
		return err
	}
	return source.CheckType(ctx)
}

func (r *Remote) source(ctx context.Context) (transfer.Source, error) {
	manifest, err := r.repository.Resolve(ctx, r.reference)
	fetch := func(ctx context.Context, desc ocispec.Descriptor, part block.Extent) (io.ReadCloser, bool, error) {
		if desc.Digest != manifest.Digest {
			return r.fetch(ctx, desc, part)
		}
		body, err := r.repository.Manifests().Fetch(ctx, desc)
		return body, true, err
	}
	return transfer.Source{Manifest: manifest, Fetch: fetch, Repository: r.name("")}, err
}

// fetch is a transfer.Fetch for the repository's blobs.
func (r *Remote) fetch(ctx context.Context, blob ocispec.Descriptor, part block.Extent) (io.ReadCloser, bool, error) {
	header := http.Header{}
	if part.Length < blob.Size {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", part.Offset, part.Offset+part.Length-1))
	}
	response, err := r.request(ctx, http.MethodGet, "blobs/"+blob.Digest.String(), header)
	if refused(err) {
		return nil, false, fmt.Errorf("%w: %w", transfer.ErrNoBlob, err)
	}
	if err != nil {
		return nil, false, err
	}
	return response.Body, response.StatusCode != http.StatusPartialContent, nil
}
