package gateway

import (
	"cmp"
	_ "embed"
	"net/http"
	"strconv"
	"strings"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/console"
)

//go:embed openapi.yaml
var openAPI []byte

// A call is a request of the REST API.
type call struct {
	*tenant
	*http.Request
	w http.ResponseWriter
}

func (c call) id() string { return c.PathValue("id") }

// created wraps a result that has the status 201. Other results have 200, and nil has 204.
type created struct{ body any }

// answered is the result of a route that has written its response itself.
type answered struct{}

var routes = map[string]func(call) (any, error){
	"POST /sandboxes":                            withBody(createSandbox),
	"POST /v2/sandboxes":                         withBody(createSandbox),
	"GET /sandboxes":                             listSandboxes,
	"GET /v2/sandboxes":                          listSandboxes,
	"GET /sandboxes/metrics":                     listMetrics,
	"GET /sandboxes/{id}":                        getSandbox,
	"DELETE /sandboxes/{id}":                     killSandbox,
	"POST /sandboxes/{id}/connect":               withBody(connectSandbox),
	"POST /v2/sandboxes/{id}/connect":            withBody(connectSandbox),
	"POST /sandboxes/{id}/pause":                 withBody(pauseSandbox),
	"POST /sandboxes/{id}/resume":                withBody(resumeSandbox),
	"POST /sandboxes/{id}/refreshes":             withBody(refreshSandbox),
	"POST /sandboxes/{id}/timeout":               withBody(setTimeout),
	"POST /sandboxes/{id}/snapshots":             withBody(createSnapshot),
	"POST /sandboxes/{id}/fork":                  withBody(forkSandbox),
	"POST /sandboxes/{id}/rollback":              withBody(rollBackSandbox),
	"GET /sandboxes/{id}/metrics":                getMetrics,
	"GET /sandboxes/{id}/logs":                   getLogs,
	"GET /v2/sandboxes/{id}/logs":                getLogs,
	"PUT /sandboxes/{id}/network":                withBody(putNetwork),
	"PUT /sandboxes/{id}/capabilities/{name}":    grantCapability,
	"DELETE /sandboxes/{id}/capabilities/{name}": revokeCapability,
	"GET /sandboxes/{id}/denials":                listDenials,
	"POST /sandboxes/{id}/previews":              withBody(createPreview),
	"DELETE /sandboxes/{id}/previews":            revokePreviews,
	"DELETE /sandboxes/{id}/previews/{port}":     revokePreviews,
	"GET /sandboxes/{id}/ports":                  listPorts,
	"GET /overview":                              getOverview,
	"GET /snapshots":                             listSnapshots,
	"DELETE /templates/{id}":                     deleteTemplate,
}

func (g *Gateway) controlRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(call) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			t, err := g.admit(r)
			if err == nil {
				defer t.leave()
				err = serve(call{t, r, w})
				if r.Method != http.MethodGet && r.Method != http.MethodHead {
					g.listings.Remove(t.namespace)
					t.audit(r.Context(), act{pattern, r.URL.Path, outcomeOf(err), r.RemoteAddr})
				}
			}
			if err != nil {
				writeError(w, r, err)
			}
		})
	}
	for _, table := range []map[string]func(call) (any, error){routes, templateRoutes} {
		for pattern, route := range table {
			handle(pattern, func(c call) error { return respond(c, route) })
		}
	}
	mux.Handle("/mcp", newMCP(g))
	handle("GET /openapi.yaml", func(c call) error {
		c.w.Header().Set("Content-Type", "application/yaml")
		_, _ = c.w.Write(openAPI) // The client has gone.
		return nil
	})
	mux.HandleFunc(uploadRoute, g.serveUpload)
	handle("/", refuse)
	mux.Handle("GET "+console.Path, console.Handler())
	mux.Handle("GET /{$}", http.RedirectHandler(console.Path, http.StatusFound))
	// Probes have no key, so this route needs none. It reveals nothing.
	mux.HandleFunc("GET /health", serveReadiness)
	return mux
}

func respond(c call, route func(call) (any, error)) error {
	result, err := route(c)
	if err != nil {
		return err
	}
	switch result := result.(type) {
	case nil:
		c.w.WriteHeader(http.StatusNoContent)
	case answered:
	case created:
		writeJSON(c.w, http.StatusCreated, result.body)
	default:
		writeJSON(c.w, http.StatusOK, result)
	}
	return nil
}

func refuse(c call) error {
	switch path := c.URL.Path; {
	case strings.Contains(path, "/templates") && c.Method == http.MethodPatch:
		return unsupported("publishing a template", "a template belongs to one namespace")
	case strings.Contains(path, "/templates") && c.Method == http.MethodPost:
		return unsupported("building a template with Docker", "use Template.build, or e2b template create")
	case strings.HasPrefix(path, "/volume"):
		return unsupported("a volume", "use files, or a snapshot")
	case strings.HasPrefix(path, "/secrets"):
		return unsupported("a secret", "a capability can add a credential to requests, which the sandbox never sees")
	}
	return unsupported(c.Method+" "+strconv.Quote(c.URL.Path), "GET /openapi.yaml has the routes")
}

func createSandbox(c call, r createRequest) (any, error) {
	s, err := c.createOnce(c.Context(), c.Header.Get(idempotencyHeader), r)
	if err != nil {
		return nil, err
	}
	return created{c.access(s)}, nil
}

func killSandbox(c call) (any, error) { return nil, c.kill(c.Context(), c.id()) }

func getSandbox(c call) (any, error) {
	withFailed, err := wantsFailed(c.URL.Query())
	if err != nil {
		return nil, err
	}
	s, err := c.find(c.Context(), c.id())
	if err == nil && !withFailed {
		err = c.checkAlive(c.Context(), s)
	}
	if err != nil {
		return nil, err
	}
	view := c.access(s)
	if view.Status == api.StateFailed {
		view.Reason += c.remains(c.Context())(s)
	}
	return view, nil
}

type lifecycleRequest struct {
	Timeout *int32 `json:"timeout"`
	Memory  *bool  `json:"memory"`
}

func connectSandbox(c call, r lifecycleRequest) (any, error) {
	if isFalse(r.Memory) {
		return nil, errWithoutMemory
	}
	s, resumed, err := c.connect(c.Context(), c.id(), r.Timeout)
	if err != nil {
		return nil, err
	}
	if resumed {
		return created{c.access(s)}, nil
	}
	return c.access(s), nil
}

func pauseSandbox(c call, r lifecycleRequest) (any, error) {
	if isFalse(r.Memory) {
		return nil, errWithoutMemory
	}
	return nil, c.suspend(c.Context(), c.id())
}

type resumeRequest struct {
	lifecycleRequest
	AutoPause *bool `json:"autoPause"`
}

// resumeSandbox is E2B's older form of connectSandbox, which fails for a sandbox that runs.
func resumeSandbox(c call, r resumeRequest) (any, error) {
	if isFalse(r.Memory) {
		return nil, errWithoutMemory
	}
	if _, err := seconds("timeout", r.Timeout, 0); err != nil {
		return nil, err
	}
	s, err := c.change(c.Context(), c.id(), func(s *api.Sandbox) error {
		if !s.Spec.Suspended {
			return problem.WrongState.Errorf("the sandbox %q is not suspended", s.Name)
		}
		s.Spec.SuspendOnTimeout = *cmp.Or(r.AutoPause, &s.Spec.SuspendOnTimeout)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if s, _, err = c.connect(c.Context(), s.Name, r.Timeout); err != nil {
		return nil, err
	}
	return created{c.access(s)}, nil
}

type refreshRequest struct {
	Duration *int32 `json:"duration"`
}

// refreshSandbox keeps a running sandbox alive for some more time. It never brings the deadline forward.
func refreshSandbox(c call, r refreshRequest) (any, error) {
	const shortest = 15 // This is E2B's minimum and default.
	duration, err := seconds("duration", r.Duration, 0)
	if err != nil {
		return nil, err
	}
	s, err := c.get(c.Context(), c.id())
	if err != nil {
		return nil, err
	}
	if s.Spec.Suspended {
		return nil, errNotRunning(s)
	}
	_, err = c.prolong(c.Context(), s, max(duration, shortest))
	return nil, err
}

func setTimeout(c call, r lifecycleRequest) (any, error) {
	timeout, err := seconds("timeout", r.Timeout, 0)
	if err != nil {
		return nil, err
	}
	if timeout == 0 {
		return nil, problem.Invalid.Errorf("timeout is required")
	}
	return nil, c.extend(c.Context(), c.id(), timeout)
}

// newSnapshot is the body of POST /sandboxes/{id}/snapshots.
type newSnapshot struct {
	snapshotRequest
	Memory *bool `json:"memory"`
}

func createSnapshot(c call, r newSnapshot) (any, error) {
	if isFalse(r.Memory) {
		return nil, unsupported(`a snapshot with "memory": false`, "a snapshot always has the sandbox's processes")
	}
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		s, err := req.snapshot(c.Context(), r.snapshotRequest)
		if err != nil {
			return nil, err
		}
		return created{viewSnapshot(s)}, nil
	})
}

func rollBackSandbox(c call, r rollbackRequest) (any, error) {
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		return nil, req.rollback(c.Context(), r.SnapshotID)
	})
}

type networkRequest struct {
	network
	AllowInternetAccess *bool `json:"allow_internet_access"`
}

func putNetwork(c call, r networkRequest) (any, error) {
	return nil, c.regrant(c.Context(), c.id(), func(s *api.Sandbox, template *api.SandboxTemplate) error {
		return c.replaceNetwork(c.Context(), s, template, r)
	})
}

func grantCapability(c call) (any, error) {
	return nil, c.regrant(c.Context(), c.id(), func(s *api.Sandbox, template *api.SandboxTemplate) error {
		return c.addGrants(c.Context(), &s.Spec.Settings, template, []string{c.PathValue("name")})
	})
}

func revokeCapability(c call) (any, error) {
	return nil, c.regrant(c.Context(), c.id(), func(s *api.Sandbox, _ *api.SandboxTemplate) error {
		return revoke(s, c.PathValue("name"))
	})
}

func listDenials(c call) (any, error) { return c.denials(c.Context(), c.id()) }
