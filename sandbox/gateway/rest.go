package gateway

import (
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/workspace"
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

var routes = map[string]func(call) (any, error){
	"POST /sandboxes":                            withBody(createSandbox),
	"POST /v2/sandboxes":                         withBody(createSandbox),
	"GET /sandboxes":                             listSandboxes,
	"GET /v2/sandboxes":                          listSandboxes,
	"GET /sandboxes/{id}":                        getSandbox,
	"DELETE /sandboxes/{id}":                     killSandbox,
	"POST /sandboxes/{id}/connect":               withBody(connectSandbox),
	"POST /v2/sandboxes/{id}/connect":            withBody(connectSandbox),
	"POST /sandboxes/{id}/pause":                 withBody(pauseSandbox),
	"POST /sandboxes/{id}/timeout":               withBody(setTimeout),
	"POST /sandboxes/{id}/snapshots":             withBody(createSnapshot),
	"POST /sandboxes/{id}/fork":                  withBody(forkSandbox),
	"POST /sandboxes/{id}/rollback":              withBody(rollBackSandbox),
	"GET /sandboxes/{id}/metrics":                getMetrics,
	"PUT /sandboxes/{id}/network":                withBody(putNetwork),
	"PUT /sandboxes/{id}/capabilities/{name}":    grantCapability,
	"DELETE /sandboxes/{id}/capabilities/{name}": revokeCapability,
	"GET /sandboxes/{id}/denials":                listDenials,
	"GET /snapshots":                             listSnapshots,
	"DELETE /templates/{id}":                     deleteTemplate,
}

func (g *Gateway) controlRoutes() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(call) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			t, err := g.admit(r)
			if err == nil {
				defer t.leave()
				err = serve(call{t, r, w})
				if r.Method != http.MethodGet {
					g.listings.Remove(t.namespace)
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
	handle("/mcp", newMCP())
	handle("GET /openapi.yaml", func(c call) error {
		c.w.Header().Set("Content-Type", "application/yaml")
		_, _ = c.w.Write(openAPI) // The client has gone.
		return nil
	})
	handle("/", refuse)
	// Probes have no key, so this route needs none. It reveals nothing.
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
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
	case created:
		writeJSON(c.w, http.StatusCreated, result.body)
	default:
		writeJSON(c.w, http.StatusOK, result)
	}
	return nil
}

func refuse(c call) error {
	switch path := c.URL.Path; {
	case strings.Contains(path, "/templates"):
		return unsupported("building or managing templates through this API",
			`name an image in a SandboxTemplate, with "edera template apply" or kubectl`)
	case strings.HasPrefix(path, "/volume"):
		return unsupported("a volume", "use files, or a snapshot")
	case strings.HasPrefix(path, "/secrets"):
		return unsupported("a secret", "a capability can add a credential to requests, which the sandbox never sees")
	}
	return unsupported(c.Method+" "+strconv.Quote(c.URL.Path), "GET /openapi.yaml has the routes")
}

// withBody decodes the request's JSON for a route. It refuses an unknown field, because
// the client may have meant that field to restrict something.
func withBody[Body any](route func(call, Body) (any, error)) func(call) (any, error) {
	return func(c call) (any, error) {
		var body Body
		decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.Body, maxRequest))
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&body)
		if err == nil {
			if _, err = decoder.Token(); err == nil {
				err = errors.New("there is more after its JSON")
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, problem.Invalid.Errorf("the request's body: %w", err)
		}
		return route(c, body)
	}
}

func createSandbox(c call, r createRequest) (any, error) {
	s, err := c.create(c.Context(), r)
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

func createSnapshot(c call, r snapshotRequest) (any, error) {
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		s, err := req.snapshot(c.Context(), r)
		if err != nil {
			return nil, err
		}
		return created{viewSnapshot(s)}, nil
	})
}

func forkSandbox(c call, r forkRequest) (any, error) {
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		snapshot, children, err := req.fork(c.Context(), r)
		if r.Snapshot != nil && err == nil {
			c.w.Header().Set("Edera-Snapshot-Id", snapshot)
		}
		var views []childView
		for _, child := range children {
			if child.err != nil {
				views = append(views, childView{Error: describeError(child.err)})
			} else {
				views = append(views, childView{Sandbox: c.access(child.sandbox)})
			}
		}
		return created{views}, err
	})
}

func rollBackSandbox(c call, r rollbackRequest) (any, error) {
	return withRequest(c.Context(), c.tenant, c.id(), func(req *sandboxRequest) (any, error) {
		return nil, req.rollback(c.Context(), r.SnapshotID)
	})
}

// getMetrics returns one sample, taken now. It does not resume the sandbox or renew its timeout.
func getMetrics(c call) (any, error) {
	now := time.Now().UTC()
	bounds := map[string]int64{"start": 0, "end": math.MaxInt64}
	for name := range bounds {
		if text := c.URL.Query().Get(name); text != "" {
			var err error
			if bounds[name], err = strconv.ParseInt(text, 10, 64); err != nil {
				return nil, problem.Invalid.Errorf("%s is not a number of seconds", name)
			}
		}
	}
	s, err := c.get(c.Context(), c.id())
	if err != nil || !running(s) || now.Unix()+1 < bounds["start"] || now.Unix()-1 > bounds["end"] {
		return []metricView{}, err
	}
	u, err := workspace.Call(c.Context(), engine.Workspace(c.backend.Node, s), wire.Measure, &wire.Nothing{})
	percent := u.GetCpuPercent()
	if math.IsNaN(percent) {
		percent = 0
	}
	return []metricView{{
		Timestamp:     now,
		TimestampUnix: now.Unix(),
		CPUCount:      u.GetCpus(),
		CPUUsedPct:    min(max(percent, 0), 100),
		MemUsed:       u.GetMemory(),
		MemTotal:      u.GetMemoryLimit(),
		MemCache:      u.GetCache(),
		DiskUsed:      u.GetDisk(),
		DiskTotal:     u.GetDiskLimit(),
	}}, err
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

func listDenials(c call) (any, error) {
	s, err := c.get(c.Context(), c.id())
	if err != nil || !running(s) {
		return []nodeapi.Denial{}, err
	}
	node, err := c.backend.Node(c.Context(), s.Status.Node)
	if err != nil {
		return nil, err
	}
	return node.Denials(c.Context(), engine.PodOf(s))
}
