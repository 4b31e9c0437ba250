// Package registrytest is an OCI registry for tests, which needs no socket and
// so works under testing/synctest.
package registrytest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/faulttest"
)

// Registry keeps blobs and manifests in memory. Each request is a step, named
// like "registry.PUT-blobs" or "registry.GET-manifests".
type Registry struct {
	// Host is the registry's name in references.
	Host   string
	faults *faulttest.Injector

	mu    sync.Mutex
	blobs map[string][]byte
	// tags has the digest of each manifest, by repository and tag.
	tags map[string]string
}

var (
	registries sync.Map // By host.
	count      atomic.Int64
)

// A program that imports this package reaches no host but its own registries.
func init() { http.DefaultTransport = transport{} }

// New returns an empty registry, which lasts until the test ends.
func New(t *testing.T, faults *faulttest.Injector) *Registry {
	r := &Registry{
		Host:   fmt.Sprintf("registry-%d.test", count.Add(1)),
		faults: faults,
		blobs:  map[string][]byte{},
		tags:   map[string]string{},
	}
	registries.Store(r.Host, r)
	t.Cleanup(func() { registries.Delete(r.Host) })
	return r
}

// Tags counts the references that lead to a manifest.
func (r *Registry) Tags() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.tags)
}

type transport struct{}

func (transport) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	registry, ok := registries.Load(request.URL.Host)
	if !ok {
		return nil, fmt.Errorf("no test has a registry at %s", request.URL.Host)
	}
	recorder := httptest.NewRecorder()
	if err := registry.(*Registry).serve(recorder, request, body); err != nil {
		return nil, err
	}
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// serve answers /v2/REPOSITORY/blobs/REFERENCE and /v2/REPOSITORY/manifests/REFERENCE.
func (r *Registry) serve(w http.ResponseWriter, request *http.Request, body []byte) error {
	kind := "blobs"
	if strings.Contains(request.URL.Path, "/manifests/") {
		kind = "manifests"
	}
	if err := r.faults.Reach(request.Context(), "registry."+request.Method+"-"+kind); err != nil {
		return err
	}
	repository, reference, _ := strings.Cut(request.URL.Path, "/"+kind+"/")
	r.mu.Lock()
	defer r.mu.Unlock()
	switch request.Method {
	case http.MethodPost:
		w.Header().Set("Location", request.URL.Path)
		w.WriteHeader(http.StatusAccepted)
	case http.MethodPut:
		sum := digest.FromBytes(body).String()
		r.blobs[repository+"@"+sum] = body
		if kind == "manifests" {
			r.tags[repository+":"+reference] = sum
		}
		w.WriteHeader(http.StatusCreated)
	case http.MethodDelete:
		r.delete(repository, reference)
		w.WriteHeader(http.StatusAccepted)
	default:
		r.fetch(w, repository, reference)
	}
	return nil
}

func (r *Registry) delete(repository, sum string) {
	delete(r.blobs, repository+"@"+sum)
	for tag, target := range r.tags {
		if target == sum && strings.HasPrefix(tag, repository+":") {
			delete(r.tags, tag)
		}
	}
}

func (r *Registry) fetch(w http.ResponseWriter, repository, reference string) {
	if sum, tagged := r.tags[repository+":"+reference]; tagged {
		reference = sum
	}
	blob, ok := r.blobs[repository+"@"+reference]
	if !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
	w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
	w.Header().Set("Docker-Content-Digest", reference)
	_, _ = w.Write(blob) // A recorder takes everything.
}
