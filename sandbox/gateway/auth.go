package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	keyHeader     = "X-Api-Key"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
)

var errCredential = problem.Unauthenticated.Errorf(
	`the API key or token is missing or wrong: "edera key create" makes a key`)

// errExpired has exactly the body that E2B sends, since the holder of a signed URL has no client to interpret it.
var errExpired = problem.Unauthenticated.Errorf("signature is already expired")

// errPrivatePort is a 403 and not a 401, as in E2B.
var errPrivatePort = problem.Denied.Errorf(
	"the port is private: open a preview URL of it, or send the sandbox's trafficAccessToken in the header %s, or an API key",
	trafficHeader)

// A tenant is an API key during one request. It can act only within the key's namespace.
type tenant struct {
	*Gateway
	key       *api.APIKey
	namespace string
	// byToken is set if the request has only the token or the signature of one sandbox.
	byToken bool
	// byVisitor is set if the request is a visitor's, which does not count as one of the key's.
	byVisitor bool
	// made names the resource that the request has created, if any.
	made atomic.Value
	*activity
}

type activity struct {
	// requests and visits are guarded by Gateway.mu.
	requests, visits int
	// admitting serializes the key's requests while they are checked against its limits.
	admitting sync.Mutex
}

// enter counts a request against the key's limit of open requests. The caller must call leave.
func (g *Gateway) enter(key *api.APIKey) (*tenant, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	name := capability.Name{Namespace: key.Namespace, Name: key.Name}
	a := cmp.Or(g.busy[name], &activity{})
	if a.requests >= maxInFlight {
		return nil, problem.Exhausted.Errorf("the key has %d requests open, which is the limit", maxInFlight)
	}
	a.requests++
	g.busy[name] = a
	return &tenant{Gateway: g, key: key, namespace: key.Namespace, activity: a}, nil
}

// enterAsVisitor acts for a key without using up its open requests. The caller must call leave.
func (g *Gateway) enterAsVisitor(key *api.APIKey) *tenant {
	g.mu.Lock()
	defer g.mu.Unlock()
	name := capability.Name{Namespace: key.Namespace, Name: key.Name}
	a := cmp.Or(g.busy[name], &activity{})
	a.visits++
	g.busy[name] = a
	return &tenant{Gateway: g, key: key, namespace: key.Namespace, byToken: true, byVisitor: true, activity: a}
}

func (t *tenant) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byVisitor {
		t.visits--
	} else {
		t.requests--
	}
	if t.requests+t.visits == 0 {
		delete(t.busy, capability.Name{Namespace: t.namespace, Name: t.key.Name})
	}
}

func (g *Gateway) check(ctx context.Context, credential string, good func(*api.APIKey) bool) (*tenant, error) {
	namespace, name, _ := apikey.Owner(credential)
	key, err := resource.Get[api.APIKey](ctx, g.backend, namespace, name)
	if problem.NotFound.Is(err) || err == nil && !good(key) {
		return nil, errCredential
	}
	if err != nil {
		return nil, err
	}
	return g.enter(key)
}

func (g *Gateway) checkKey(ctx context.Context, text string) (*tenant, error) {
	return g.check(ctx, text, func(key *api.APIKey) bool { return apikey.Matches(key, text) })
}

// admit authenticates a request to the gateway's own API.
func (g *Gateway) admit(r *http.Request) (*tenant, error) {
	bearer, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return g.checkKey(r.Context(), cmp.Or(r.Header.Get(keyHeader), bearer))
}

// admitToSandbox authenticates a request to a sandbox's port. It also returns the
// sandbox's ID, because a signed URL need not contain it.
func (g *Gateway) admitToSandbox(r *http.Request, id string, port uint16) (t *tenant, _ string, err error) {
	token, scope := r.Header.Get(trafficHeader), apikey.Ports
	if port == api.CommandsPort {
		token, scope = r.Header.Get(accessHeader), apikey.Commands
	}
	switch {
	case token != "":
		t, err = g.check(r.Context(), token, func(key *api.APIKey) bool {
			return apikey.Equal(token, apikey.Token(key, id, scope))
		})
	case port == api.CommandsPort && r.URL.Path == "/files" && r.URL.Query().Has("signature"):
		t, id, err = g.admitSigned(r, id)
	default:
		t, err = g.checkKey(r.Context(), r.Header.Get(keyHeader))
		return t, id, err
	}
	if err == nil {
		t.byToken = true
	}
	return t, id, err
}

// admitSigned looks for the key and the sandbox whose token has signed a URL.
func (g *Gateway) admitSigned(r *http.Request, id string) (*tenant, string, error) {
	query := r.URL.Query()
	suffix := ""
	if text := query.Get("signature_expiration"); text != "" {
		if end, err := strconv.ParseInt(text, 10, 64); err != nil || time.Now().Unix() > end {
			return nil, "", errExpired
		}
		suffix = ":" + text
	}
	if !g.searches.Allow() {
		return nil, "", problem.Exhausted.Errorf("too many signed URLs are being used; try again in a second")
	}
	var keys api.APIKeyList
	var sandboxes api.SandboxList
	if err := g.backend.List(r.Context(), "", &keys); err != nil {
		return nil, "", err
	}
	if err := g.backend.List(r.Context(), "", &sandboxes); err != nil {
		return nil, "", err
	}
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	prefix := query.Get("path") + ":" + operation + ":" + query.Get("username") + ":"
	for _, s := range sandboxes.Items {
		for _, key := range keys.Items {
			if key.Namespace != s.Namespace || id != "" && id != s.Name {
				continue
			}
			sum := sha256.Sum256([]byte(prefix + apikey.Token(&key, s.Name, apikey.Commands) + suffix))
			if apikey.Equal(query.Get("signature"), "v1_"+base64.RawStdEncoding.EncodeToString(sum[:])) {
				r.Header.Del("Authorization") // This header must not override the signed username.
				t, err := g.enter(&key)
				return t, s.Name, err
			}
		}
	}
	return nil, "", errCredential
}
