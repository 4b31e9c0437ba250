// Package registrytest is an OCI registry for tests, which needs no socket and
// so works under testing/synctest.
package registrytest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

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
	moved  atomic.Int64

	mu     sync.Mutex
	quirks Quirks
	// blobs and manifests are by repository and digest.
	blobs, manifests map[key][]byte
	// tags has the digest of each manifest, by repository and tag.
	tags map[key]string
}

type key struct{ repository, reference string }

// Quirks are the ways in which real registries differ.
type Quirks struct {
	// DeleteTag and DeleteDigest are the statuses with which those requests fail, unless they are 0.
	DeleteTag, DeleteDigest int
	// Every is the status with which every request fails, unless it is 0.
	Every int
	// KeepsTagged refuses to delete a manifest that has a tag.
	KeepsTagged bool
	// NoRanges answers a request for a part of a blob with all of it.
	NoRanges bool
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
		Host:      fmt.Sprintf("registry-%d.test", count.Add(1)),
		faults:    faults,
		blobs:     map[key][]byte{},
		manifests: map[key][]byte{},
		tags:      map[key]string{},
	}
	registries.Store(r.Host, r)
	t.Cleanup(func() { registries.Delete(r.Host) })
	return r
}

// SetQuirks changes how the registry answers from now on.
func (r *Registry) SetQuirks(q Quirks) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.quirks = q
}

// Tags counts the references that lead to a manifest.
func (r *Registry) Tags() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.tags)
}

// Manifests counts the manifests, with a tag or without.
func (r *Registry) Manifests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.manifests)
}

// Moved returns how many bytes of bodies clients have sent and read during an operation.
func (r *Registry) Moved(operation func()) int64 {
	before := r.moved.Load()
	operation()
	return r.moved.Load() - before
}

// Collect removes the blobs that no manifest names.
func (r *Registry) Collect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := bytes.Join(slices.Collect(maps.Values(r.manifests)), nil)
	maps.DeleteFunc(r.blobs, func(k key, _ []byte) bool { return !bytes.Contains(all, []byte(k.reference)) })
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
	value, ok := registries.Load(request.URL.Host)
	if !ok {
		return nil, fmt.Errorf("no test has a registry at %s", request.URL.Host)
	}
	registry := value.(*Registry)
	recorder := httptest.NewRecorder()
	if err := registry.serve(recorder, request, body); err != nil {
		return nil, err
	}
	registry.moved.Add(int64(len(body)))
	response := recorder.Result()
	response.Request = request
	response.Body = countedBody{response.Body, &registry.moved}
	return response, nil
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total.Add(int64(n))
	return n, err
}

// serve answers /v2/REPOSITORY/KIND/REFERENCE, where KIND is blobs, manifests or tags.
func (r *Registry) serve(w http.ResponseWriter, request *http.Request, body []byte) error {
	kind, content := "blobs", r.blobs
	if strings.Contains(request.URL.Path, "/manifests/") {
		kind, content = "manifests", r.manifests
	} else if strings.HasSuffix(request.URL.Path, "/tags/list") {
		kind = "tags"
	}
	if err := r.faults.Reach(request.Context(), "registry."+request.Method+"-"+kind); err != nil {
		return err
	}
	var k key
	k.repository, k.reference, _ = strings.Cut(request.URL.Path, "/"+kind+"/")
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.quirks.Every != 0:
		w.WriteHeader(r.quirks.Every)
	case kind == "tags":
		return json.NewEncoder(w).Encode(map[string][]string{"tags": r.tagsOf(k.repository, "")})
	case request.Method == http.MethodPost:
		w.Header().Set("Location", request.URL.Path)
		w.WriteHeader(http.StatusAccepted)
	case request.Method == http.MethodPut:
		sum := digest.FromBytes(body).String()
		content[key{k.repository, sum}] = body
		if kind == "manifests" {
			r.tags[k] = sum
		}
		w.WriteHeader(http.StatusCreated)
	case request.Method == http.MethodDelete:
		w.WriteHeader(r.delete(k))
	default:
		r.fetch(w, request, content, k)
	}
	return nil
}

// tagsOf lists a repository's tags. If sum is not empty, it lists only those of that manifest.
func (r *Registry) tagsOf(repository, sum string) (tags []string) {
	for tag, target := range r.tags {
		if tag.repository == repository && (sum == "" || target == sum) {
			tags = append(tags, tag.reference)
		}
	}
	return tags
}

func (r *Registry) delete(k key) (status int) {
	isTag := !strings.Contains(k.reference, ":")
	tags := r.tagsOf(k.repository, k.reference)
	switch {
	case isTag && r.quirks.DeleteTag != 0:
		return r.quirks.DeleteTag
	case !isTag && r.quirks.DeleteDigest != 0:
		return r.quirks.DeleteDigest
	case r.tags[k] == "" && r.manifests[k] == nil:
		return http.StatusNotFound
	case len(tags) > 0 && r.quirks.KeepsTagged:
		return http.StatusBadRequest
	}
	delete(r.tags, k)
	delete(r.manifests, k)
	for _, tag := range tags {
		delete(r.tags, key{k.repository, tag})
	}
	return http.StatusAccepted
}

func (r *Registry) fetch(w http.ResponseWriter, request *http.Request, content map[key][]byte, k key) {
	if sum, tagged := r.tags[k]; tagged {
		k.reference = sum
	}
	blob, ok := content[k]
	if !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if r.quirks.NoRanges {
		request = request.Clone(request.Context())
		request.Header.Del("Range")
	}
	w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
	w.Header().Set("Docker-Content-Digest", k.reference)
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(blob))
}
