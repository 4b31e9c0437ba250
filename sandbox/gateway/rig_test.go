package gateway

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/enginetest"
	"github.com/edera-shim/edera/sandbox/resource"
)

// A rig is a gateway and an engine, on real files and a fake node.
type rig struct {
	resource.Files
	*testing.T
	world  *enginetest.World
	home   string
	url    string
	client *http.Client
	key    string
	queue  atomic.Pointer[engine.Queue]
	// crash kills the engine, which then starts again.
	crash atomic.Pointer[context.CancelFunc]
	// events has the latest message for each "NAME REASON".
	events sync.Map
}

func (r *rig) notify(o api.Object, _ bool, reason, message string) {
	r.events.Store(o.GetName()+" "+reason, message)
}

func (r *rig) event(name, reason string) string {
	message, _ := r.events.Load(name + " " + reason)
	text, _ := message.(string)
	return text
}

func (r *rig) EndOf(_ context.Context, _, name string) string { return r.event(name, api.Ended) }

func (r *rig) Node(context.Context, string) (nodeapi.Node, error) { return r.world, nil }

func (*rig) Capability(_ context.Context, _, name string) (capability.Spec, error) {
	if name == "absent" {
		return capability.Spec{}, problem.NotFound.Errorf("there is none")
	}
	return capability.Spec{Egress: []capability.Egress{{Hosts: []capability.Host{capability.Host("*." + name + ".test")}}}}, nil
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t, home: t.TempDir()}
	r.world = enginetest.New(r.home)
	r.Files = resource.Files{Dir: t.TempDir(), Changed: func(o api.Object) { r.queue.Load().Add(o) }}
	r.queue.Store(new(engine.NewQueue()))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for t.Context().Err() == nil {
			ctx, crash := context.WithCancel(t.Context())
			r.crash.Store(&crash)
			r.queue.Store(new(engine.NewQueue()))
			r.queue.Load().Run(ctx, &engine.Engine{Resources: r.Files, Pods: r.world, Node: r.Node, Notify: r.notify})
		}
	}()
	t.Cleanup(func() { <-stopped })
	server := httptest.NewServer(New(r, Options{Domain: "sandboxes.test:8800", StartTimeout: time.Minute}))
	t.Cleanup(server.Close)
	r.url = server.URL
	r.client = server.Client()
	r.key = r.tenant("team", func(*api.APIKeySpec) {})
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// tenant makes a namespace with a template, and returns its key.
func (r *rig) tenant(namespace string, limit func(*api.APIKeySpec)) string {
	key := &api.APIKey{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "key"},
		Spec:       api.APIKeySpec{MaxSandboxes: 100, MaxForkCount: 100, MaxSnapshotBytes: "1Gi", MaxUploadBytes: "4Mi"},
	}
	limit(&key.Spec)
	text := apikey.New(key)
	r.check(r.Create(r.Context(), key))
	r.check(r.Create(r.Context(), &api.SandboxTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "base"}, Spec: api.SandboxTemplateSpec{
		Machine:      api.Machine{Image: "image", Env: map[string]string{"FROM": "template"}},
		Capabilities: api.GrantPolicy{Default: []string{"index"}, Allowed: []string{"github", "absent"}},
	}}))
	return text
}

type response struct {
	status int
	header http.Header
	text   string
}

// send takes "METHOD PATH", and pairs of headers. The first of those replaces the key.
func (r *rig) send(route string, body io.Reader, headers ...string) response {
	r.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(r.Context(), method, r.url+path, body)
	r.check(err)
	request.Header.Set("Content-Type", "application/json")
	if len(headers) == 0 {
		request.Header.Set(keyHeader, r.key)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	resp, err := r.client.Do(request)
	r.check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.check(err)
	return response{resp.StatusCode, resp.Header, string(text)}
}

// expect wants a status, and a body that has some text.
func (r *rig) expect(status int, part, route, body string, headers ...string) response {
	r.Helper()
	resp := r.send(route, strings.NewReader(body), headers...)
	if resp.status != status || !strings.Contains(resp.text, part) {
		r.Fatalf("%s %.200s gives %d %.500s, want %d with %q", route, body, resp.status, resp.text, status, part)
	}
	return resp
}

func decoded[T any](r *rig, resp response) (value T) {
	r.Helper()
	r.check(json.Unmarshal([]byte(resp.text), &value))
	return value
}

// create returns a sandbox, and its path.
func (r *rig) create(body string) (sandboxView, string) {
	r.Helper()
	s := decoded[sandboxView](r, r.expect(http.StatusCreated, "", "POST /v2/sandboxes", body))
	return s, "/sandboxes/" + s.SandboxID
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	r.check(poll.Until(r.Context(), 2*time.Minute, what, func() (bool, error) { return done(), nil }))
}

func (r *rig) awaitContents(pods, snapshots int) {
	r.Helper()
	r.eventually("the node's contents", func() bool {
		p, s := r.world.Contents()
		return len(p) == pods && len(s) == snapshots
	})
}

func (r *rig) granted(s sandboxView) (grants string) {
	r.world.Locked(func() {
		for name, pod := range r.world.Pods {
			if strings.HasPrefix(name, s.SandboxID+"-") {
				grants = strings.Join(pod.Granted, " ")
			}
		}
	})
	return grants
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if got != want {
		r.Errorf("%s is %#v, want %#v", what, got, want)
	}
}
