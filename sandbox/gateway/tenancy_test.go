package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

func (s sandboxView) headers(more ...string) []string {
	return append([]string{"E2b-Sandbox-Id", s.SandboxID, accessHeader, s.EnvdAccessToken}, more...)
}

func TestEveryRouteNeedsItsOwnKey(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	r.expect(201, "", "POST "+path+"/snapshots", `{"name": "`+s.SandboxID+`"}`)
	other := r.tenant("other", func(*api.APIKeySpec) {})
	for route := range routes {
		concrete := strings.NewReplacer("{id}", s.SandboxID, "{name}", "github", "{port}", "80").Replace(route)
		for _, key := range []string{"", "e2b_00", r.key[:len(r.key)-2], s.EnvdAccessToken} {
			r.expect(401, "edera key create", concrete, "", keyHeader, key)
		}
		if body := map[bool]string{true: `{"timeout": 1}`}[strings.HasSuffix(route, "timeout")]; concrete != route {
			r.expect(404, `"code":404`, concrete, body, keyHeader, other)
		} else if route == "GET /sandboxes/metrics" {
			r.expect(200, `{"sandboxes":{}}`, route+"?sandbox_ids="+s.SandboxID, "", keyHeader, other)
		} else if route == "GET /overview" {
			r.expect(200, `"sandboxes":[],"snapshots":[]`, route, "", keyHeader, other)
		} else if strings.HasPrefix(route, "GET") {
			r.expect(200, "[]", route, "", keyHeader, other)
		}
	}
	for _, route := range []string{"POST /mcp", "GET /openapi.yaml", "GET /volumes", "GET /files?path=x", "GET /files?path=x&signature=v1_x"} {
		r.expect(401, "", route, "", keyHeader, "")
	}
	r.expect(404, "no template or snapshot", "POST /sandboxes", `{"templateID": "`+s.SandboxID+`"}`, keyHeader, other)
	r.expect(502, "no sandbox", "GET /files?path=x", "", keyHeader, other, "E2b-Sandbox-Id", s.SandboxID)

	sibling, _ := r.create("")
	r.expect(204, "", "GET /health", "", s.headers()...)
	r.expect(401, "", "GET /health", "", s.headers(accessHeader, sibling.EnvdAccessToken)...)
	r.expect(401, "", "GET /health", "", s.headers(accessHeader, s.TrafficAccessToken)...)
	key, err := resource.Get[api.APIKey](t.Context(), r, "team", "key")
	r.check(err)
	r.check(r.Delete(t.Context(), key))
	r.expect(401, "", "GET /health", "", s.headers()...)
}

func TestLimits(t *testing.T) {
	r := newRig(t)
	r.key = r.tenant("small", func(k *api.APIKeySpec) { k.MaxSandboxes, k.MaxForkCount, k.MaxSnapshotBytes = 3, 4, "1Mi" })
	_, path := r.create("")
	r.expect(400, "from 1 to 4", "POST "+path+"/fork", `{"count": 5}`)
	r.expect(429, "may have 3", "POST "+path+"/fork", `{"count": 3}`)
	r.expect(201, "", "POST "+path+"/fork", `{"count": 2, "snapshot": {"name": "kept"}}`)
	r.expect(429, "may have 3", "POST /sandboxes", "")
	r.expect(429, "delete some first", "POST "+path+"/snapshots", "")
	r.expect(429, "delete some first", "POST "+path+"/pause", "")
	r.expect(204, "", "DELETE /templates/kept", "")
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(413, "above the limit", "POST /sandboxes", `{"templateID": "`+strings.Repeat("x", maxRequest)+`"}`)
}

func TestGrantsStayWithinTheTemplate(t *testing.T) {
	r := newRig(t)
	for body, want := range map[string]string{
		``: "index", `{"allow_internet_access": true}`: "index", `{"allow_internet_access": false}`: "", `{"capabilities": ["github"]}`: "github index",
		`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["API.github.test"]}}`: "github@api.github.test",
	} {
		s, _ := r.create(body)
		r.equal("the grants for "+body, r.granted(s), want)
	}
	for body, want := range map[string]string{
		`{"capabilities": ["database"]}`: "403 does not allow", `{"capabilities": ["absent"]}`: "400 lacks it",
		`{"network": {"allowOut": ["github.test"]}}`: "403 no capability of the template", `{"network": {"allowOut": ["0.0.0.0/0"]}}`: "403 covers",
		`{"network": {"allowOut": ["a,b"]}}`: "400 not a host name", `{"network": {"denyOut": ["192.0.2.1"]}}`: "501 denyOut",
		`{"network": {"dnsServers": ["192.0.2.1"]}}`: "501 dnsServers", `{"mcp": {}}`: "501 mcp", `{"firewall": {}}`: "501 firewall",
		`{"envVars": {"A=B": ""}}`: "400 not a valid variable name", `{"timeout": -1}`: "400 timeout must be", `{} {}`: "400 not one JSON value",
	} {
		var status int
		_, _ = fmt.Sscan(want, &status)
		r.expect(status, want[4:], "POST /sandboxes", body)
	}

	s, path := r.create(`{"capabilities": ["github"], "network": {"allowOut": ["a.index.test"]}}`)
	child := decoded[[]childView](r, r.expect(201, "", "POST "+path+"/fork", ""))[0].Sandbox
	r.equal("a child's grants", r.granted(*child), "index index@a.index.test")
	r.expect(204, "", "DELETE "+path+"/capabilities/index", "")
	r.expect(404, "has no capability", "DELETE "+path+"/capabilities/index", "")
	r.expect(403, "does not allow", "PUT "+path+"/capabilities/database", "")
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(201, "", "POST "+path+"/connect", "")
	r.equal("the grants after a revoke and a resume", r.granted(s), "github")
	r.expect(204, "", "PUT "+path+"/network", "{}")
	r.equal("the grants with the defaults again", r.granted(s), "github index")
}

func TestPortsGetNoCredential(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprintf(w, "%s %q", request.URL, request.Header.Get(keyHeader)+request.Header.Get(trafficHeader))
	}))
	host := strings.TrimPrefix(server.URL, "http://127.0.0.1:") + "-" + s.SandboxID + ".sandboxes.test"
	r.expect(200, `/sandboxes?a=b ""`, "GET /sandboxes?a=b", "", "Host", host, trafficHeader, s.TrafficAccessToken)
	r.expect(200, `/ ""`, "GET /", "", "Host", host+":8800", keyHeader, r.key)
	r.expect(403, "is private", "GET /", "", "Host", host)
	r.expect(403, "is private", "GET /", "", "Host", host, trafficHeader, s.EnvdAccessToken)
	r.expect(400, "not a port", "GET /", "", s.headers("E2b-Sandbox-Port", "0")...)
	server.Close()
	r.expect(502, "nothing answers", "GET /", "", "Host", host, keyHeader, r.key)
}
