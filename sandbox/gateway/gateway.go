// Package gateway implements edera-gateway. It serves E2B's REST API and envd protocol
// with our additions, a proxy to the ports of sandboxes, and an MCP server.
//
// It writes its users' requests into resources, and waits for the engine to reconcile
// them. It has no state that matters, so it may be killed or replicated.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/log"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Backend gives access to the resources, nodes and capabilities of a single node or a cluster.
type Backend interface {
	resource.Repository
	Node(ctx context.Context, name string) (nodeapi.Node, error)
	Capability(ctx context.Context, namespace, name string) (capability.Spec, error)
	// EndOf returns why a sandbox that is gone has ended, or "" if that is not known.
	EndOf(ctx context.Context, namespace, name string) string
}

// Options are the gateway's flags.
type Options struct {
	Listen, TLSDir string
	// Domain is the domain whose names PORT-SANDBOX.DOMAIN resolve to the gateway. It may be empty.
	Domain       string
	StartTimeout time.Duration
}

const (
	// maxRequest bounds a request's body, except for files and requests to a sandbox's port.
	maxRequest = 1 << 20
	// maxInFlight bounds the open requests of a key, at each replica.
	maxInFlight = 256
	// envdPort is the port number by which clients address a sandbox's commands and files.
	envdPort = 49983
)

// Gateway is an http.Handler.
type Gateway struct {
	backend       Backend
	options       Options
	control, envd http.Handler
	// searches limits the rate of signed URLs, each of which costs a search before it is authenticated.
	searches *rate.Limiter
	// listings has the latest listing of some namespaces, for its further pages.
	listings *cache.LRUExpireCache

	mu sync.Mutex
	// busy has an entry for each key with open requests.
	busy map[capability.Name]*activity
}

// New returns a Gateway.
func New(backend Backend, o Options) *Gateway {
	g := &Gateway{
		backend:  backend,
		options:  o,
		envd:     envdRoutes(),
		searches: rate.NewLimiter(10, 50),
		listings: cache.NewLRUExpireCache(maxListings),
		busy:     map[capability.Name]*activity{},
	}
	g.control = g.controlRoutes()
	return g
}

// Serve runs a gateway until ctx ends.
func Serve(ctx context.Context, backend Backend, o Options) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	server := &http.Server{
		Handler:           New(backend, o),
		ReadHeaderTimeout: time.Minute,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	log.G(ctx).Infof("serving on %v", listener.Addr())
	if o.TLSDir == "" {
		err = server.Serve(listener)
	} else {
		// The files are read for each connection, so that they can be renewed in place.
		load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(filepath.Join(o.TLSDir, "tls.crt"), filepath.Join(o.TLSDir, "tls.key"))
			return &pair, err
		}
		if _, err = load(nil); err == nil {
			server.TLSConfig = &tls.Config{GetCertificate: load}
			err = server.ServeTLS(listener, "", "")
		}
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// address says which port of which sandbox a request is for, by its host or by
// E2B's headers. The port is empty for a request to the gateway itself.
func (g *Gateway) address(r *http.Request) (sandbox, port string) {
	withoutPort := func(host string) string {
		host, _, _ = strings.Cut(strings.ToLower(host), ":")
		return host
	}
	label, inDomain := strings.CutSuffix(withoutPort(r.Host), "."+withoutPort(g.options.Domain))
	if inDomain && g.options.Domain != "" {
		if port, sandbox, ok := strings.Cut(label, "-"); ok && strings.Trim(port, "0123456789") == "" {
			return sandbox, port
		}
	}
	sandbox, port = r.Header.Get("E2b-Sandbox-Id"), r.Header.Get("E2b-Sandbox-Port")
	if port == "" && (sandbox != "" || r.URL.Path == "/files") {
		port = strconv.Itoa(envdPort)
	}
	return sandbox, port
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sandbox, text := g.address(r)
	if (text != "" || r.URL.Path != "/mcp") && allowBrowsers(w, r) {
		return
	}
	if text == "" {
		g.control.ServeHTTP(w, r)
		return
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		err = problem.Invalid.Errorf("%.20q is not a port", text)
	} else {
		err = g.serveSandbox(w, r, sandbox, uint16(port))
	}
	if err != nil {
		writeSandboxError(w, r, err)
	}
}

func (g *Gateway) serveSandbox(w http.ResponseWriter, r *http.Request, id string, port uint16) error {
	t, id, err := g.admitToSandbox(r, id, port)
	if port != envdPort && problem.Unauthenticated.Is(err) {
		return errPrivatePort
	}
	if err != nil {
		return err
	}
	defer t.leave()
	if port == envdPort && r.URL.Path == "/health" {
		return t.health(w, r, id)
	}
	req, err := t.beginRequest(r.Context(), id)
	if err != nil {
		return asUnavailable(err)
	}
	defer req.end()
	r.Body = http.MaxBytesReader(w, r.Body, t.maxUpload())
	if port != envdPort {
		req.proxy(w, r, port)
		return nil
	}
	if user, _, ok := r.BasicAuth(); ok && user != "" {
		req.workspace.User = user
	}
	g.envd.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, req)))
	return nil
}

// urlOf returns the URL by which a request's client has reached the gateway, without a path.
func urlOf(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
