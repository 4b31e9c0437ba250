// Package gateway is edera-gateway: E2B's REST API and envd protocol with our
// additions, a way to sandboxes' ports, and an MCP server.
//
// It writes what its users want into resources, and waits for the engine to make
// that true. So it has no state of its own, and may be killed or replicated.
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

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Backend is a single node, or a cluster.
type Backend interface {
	resource.Repository
	Node(ctx context.Context, name string) (nodeapi.Node, error)
	Capability(ctx context.Context, namespace, name string) (capability.Spec, error)
}

// Options are the gateway's flags.
type Options struct {
	Listen, TLSDir string
	// Domain is the one under which PORT-SANDBOX leads here, if there is one.
	Domain       string
	StartTimeout time.Duration
}

const (
	// maxRequest bounds a body that is not a file or for a sandbox's port.
	maxRequest = 1 << 20
	// maxInFlight bounds the open requests of a key, at each replica.
	maxInFlight = 256
	// envdPort stands for commands and files among a sandbox's ports.
	envdPort = 49983
)

// Gateway is an http.Handler.
type Gateway struct {
	backend       Backend
	options       Options
	control, envd http.Handler
	// searches bounds the work that signed URLs cause before they are known to be good.
	searches *rate.Limiter

	mu sync.Mutex
	// busy has the keys with open requests.
	busy map[capability.Name]*activity
}

// New returns a Gateway.
func New(backend Backend, o Options) *Gateway {
	g := &Gateway{backend: backend, options: o, searches: rate.NewLimiter(10, 50), busy: map[capability.Name]*activity{}}
	g.control, g.envd = g.controlRoutes(), envdRoutes()
	return g
}

// Serve serves until ctx ends.
func Serve(ctx context.Context, backend Backend, o Options) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	server := &http.Server{Handler: New(backend, o), ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	log.G(ctx).Infof("serving on %v", listener.Addr())
	if o.TLSDir == "" {
		err = server.Serve(listener)
	} else {
		// For each connection, so that the files can be renewed in place.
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
	if label, ok := strings.CutSuffix(withoutPort(r.Host), "."+withoutPort(g.options.Domain)); ok && g.options.Domain != "" {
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
	if err != nil {
		return err
	}
	defer t.leave()
	if port == envdPort && r.URL.Path == "/health" {
		return t.health(w, r, id)
	}
	v, err := t.visit(r.Context(), id)
	if problem.NotFound.Is(err) || problem.WrongState.Is(err) {
		return problem.Unavailable.Errorf("%w", err) // As E2B's clients expect.
	} else if err != nil {
		return err
	}
	defer v.end()
	if r.Body = http.MaxBytesReader(w, r.Body, t.maxUpload()); port != envdPort {
		v.proxy(w, r, port)
		return nil
	}
	if user, _, ok := r.BasicAuth(); ok && user != "" {
		v.workspace.User = user
	}
	g.envd.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, v)))
	return nil
}
