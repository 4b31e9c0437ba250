// Package gateway implements edera-gateway. It serves E2B's REST API and envd protocol
// with our additions, a proxy to the ports of sandboxes, and an MCP server.
//
// It writes its users' requests into resources, and waits for the engine to reconcile
// them. It has no state that matters, so it may be killed or replicated.
package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/log"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/edera-shim/edera/capability"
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
	// DrainDelay is how long a gateway that is told to stop goes on taking requests.
	// DrainTimeout is how long it then waits for those that are open.
	DrainDelay, DrainTimeout time.Duration
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

const (
	// maxRequest bounds a request's body, except for files and requests to a sandbox's port.
	maxRequest = 1 << 20
	// maxInFlight bounds the open requests of a key, at each replica.
	maxInFlight = 256
)

// Gateway is an http.Handler.
type Gateway struct {
	backend       Backend
	options       Options
	control, envd *http.ServeMux
	counted       http.Handler
	// searches limits the rate of the requests that cost a search before they are authenticated.
	searches *rate.Limiter
	// located has the namespaces of the sandboxes that requests without a credential have named.
	located *cache.LRUExpireCache
	doors   doors
	// listings has the latest listing of some namespaces, for its further pages.
	listings *cache.LRUExpireCache
	// footprints has the latest answers of nodes about namespaces.
	footprints *cache.LRUExpireCache

	mu sync.Mutex
	// busy has an entry for each key with open requests.
	busy map[capability.Name]*activity
}

// New returns a Gateway.
func New(backend Backend, o Options) *Gateway {
	g := &Gateway{
		backend:    backend,
		options:    o,
		envd:       envdRoutes(),
		searches:   rate.NewLimiter(10, 50),
		located:    cache.NewLRUExpireCache(maxLocated),
		listings:   cache.NewLRUExpireCache(maxListings),
		footprints: cache.NewLRUExpireCache(maxFootprints),
		busy:       map[capability.Name]*activity{},
	}
	g.control = g.controlRoutes()
	g.counted = instrument(o.Metrics, g.route)
	return g
}

// Serve runs a gateway until ctx ends and the gateway has drained.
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
	serve := func() error { return server.Serve(listener) }
	if o.TLSDir != "" {
		// The files are read for each connection, so that they can be renewed in place.
		load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(filepath.Join(o.TLSDir, "tls.crt"), filepath.Join(o.TLSDir, "tls.key"))
			return &pair, err
		}
		if _, err := load(nil); err != nil {
			return err
		}
		server.TLSConfig = &tls.Config{GetCertificate: load}
		serve = func() error { return server.ServeTLS(listener, "", "") }
	}
	log.G(ctx).Infof("serving on %v", listener.Addr())
	return serveAndDrain(ctx, server, serve, o)
}
