// Package registry moves snapshots to and from OCI registries.
package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/edera-shim/edera/internal/quantity"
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

// Push sends the blobs that the repository lacks, and returns their size.
func (r *Remote) Push(
	ctx context.Context, s *snapshot.Snapshot, progress transfer.Progress,
) (manifest ocispec.Descriptor, sent quantity.Bytes, err error) {
	manifest, err = transfer.Pack(ctx, s, func(ctx context.Context, desc ocispec.Descriptor, data []byte) error {
		if desc.MediaType == ocispec.MediaTypeImageManifest {
			return r.repository.PushReference(ctx, desc, bytes.NewReader(data), r.reference)
		}
		if has, err := r.repository.Exists(ctx, desc); has || err != nil {
			return err
		}
		sent += quantity.Bytes(len(data))
		return r.repository.Push(ctx, desc, bytes.NewReader(data))
	}, progress)
	return manifest, sent, err
}

// Artifact opens the snapshot that the reference names.
func (r *Remote) Artifact(ctx context.Context) (*transfer.Artifact, error) {
	manifest, err := r.repository.Resolve(ctx, r.reference)
	if err != nil {
		return nil, err
	}
	return transfer.Open(ctx, transfer.Source{Manifest: manifest, Fetch: r.repository.Fetch})
}

// Delete removes the snapshot's manifest, if the registry has it and allows that.
// Its blobs are left to the registry's own collector.
func (r *Remote) Delete(ctx context.Context) error {
	manifest, err := r.repository.Resolve(ctx, r.reference)
	if err == nil {
		err = r.repository.Delete(ctx, manifest)
	}
	refused, ok := errors.AsType[*errcode.ErrorResponse](err)
	if errors.Is(err, errdef.ErrNotFound) || ok && refused.StatusCode == http.StatusMethodNotAllowed {
		return nil
	}
	return err
}
