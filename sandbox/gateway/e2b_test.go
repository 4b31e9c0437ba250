package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// serve returns the host name of a port of a sandbox, at which a handler answers.
func (r *rig) serve(s sandboxView, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	r.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://127.0.0.1:") + "-" + s.SandboxID + ".sandboxes.test"
}

func TestAClosedNetworkAsPythonAsksForIt(t *testing.T) {
	r := newRig(t)
	s, _ := r.create(`{"network": {"denyOut": ["0.0.0.0/0"], "allowPublicTraffic": true}}`)
	r.equal("the grants", r.granted(s), "")
	r.equal("that its ports are said to be public", *s.Network.AllowPublicTraffic, false)
	r.expect(403, "is private", "GET /", "", "Host", r.serve(s, func(http.ResponseWriter, *http.Request) {}))
}

func TestEveryRouteSaysHowASandboxHasEnded(t *testing.T) {
	timed(t, "", func(r timedRig) {
		killed, path := r.create("")
		r.expect(204, "", "DELETE "+path, "")
		crashed, _ := r.create("")
		r.stop(crashed.SandboxID, false)
		expired, _ := r.create(`{"timeout": 1}`)
		r.after(time.Minute, expired.SandboxID, "gone")
		for id, cause := range map[string]string{
			killed.SandboxID: "it was killed", crashed.SandboxID: "crashed", expired.SandboxID: "timed out", "other": "never existed",
		} {
			ended := func(status int, route string, headers ...string) {
				resp := r.expect(status, cause, route, `{"timeout": 1}`, append(headers, keyHeader, r.key)...)
				r.equal("that E2B's words are in "+resp.text, status == 404 || strings.Contains(resp.text, "was not found"), true)
				r.equal("the header of "+route, fmt.Sprint(resp.header.Values(endedHeader)), "[true]")
			}
			for _, route := range []string{"GET %s", "POST %s/connect", "POST %s/pause", "POST %s/timeout", "POST %s/fork", "GET %s/metrics"} {
				ended(404, fmt.Sprintf(route, "/sandboxes/"+id))
			}
			ended(502, "GET /health", "E2b-Sandbox-Id", id)
			ended(502, "GET /files?path=a", "E2b-Sandbox-Id", id)
			ended(503, "POST /process.Process/List", "E2b-Sandbox-Id", id)
			ended(200, "POST /process.Process/Start", "E2b-Sandbox-Id", id, "Content-Type", "application/connect+json")
			ended(502, "GET /", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "80")
		}
	})
}

func TestOnlyTheGatewaySaysThatASandboxHasEnded(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	host := r.serve(s, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(endedHeader, "true") })
	responses := []response{
		r.expect(200, "", "GET /", "", "Host", host, keyHeader, r.key),
		r.expect(404, "no snapshot", "POST "+path+"/rollback", `{"snapshotID": "a"}`),
		r.expect(204, "", "POST "+path+"/pause", ""),
		r.expect(502, "suspended", "GET /files?path=a", "", s.headers()...),
	}
	for _, resp := range responses {
		r.equal("the header with "+resp.text, resp.header.Get(endedHeader), "")
	}
}

func TestErrorsHaveTheWordsThatE2BsClientsLookFor(t *testing.T) {
	r := newRig(t)
	s, path := r.create("")
	r.expect(401, `{"code":401,"message":"signature is already expired"}`, "GET /files?signature=a&signature_expiration=1", "", keyHeader, "")
	hangUp := r.serve(s, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	r.expect(502, "port is not open", "GET /", "", "Host", hangUp, keyHeader, r.key)
	r.expect(204, "", "POST "+path+"/pause", "")
	r.expect(502, "was not found", "GET /health", "", s.headers()...)
}

func TestBrowsersMayCall(t *testing.T) {
	r := newRig(t)
	s, _ := r.create("")
	host := r.serve(s, func(w http.ResponseWriter, request *http.Request) {
		r.equal("the method that has reached the sandbox", request.Method, http.MethodGet)
		if origin := request.URL.Query().Get("origin"); origin != "" {
			w.Header().Set(allowOrigin, origin)
		}
	})
	page := []string{"Origin", "https://page.test"}
	preflight := append(page, "Access-Control-Request-Method", "PUT", "Access-Control-Request-Headers", "authorization,x-api-key")
	for path, host := range map[string]string{"/v2/sandboxes": "", "/files": "", "/process.Process/Start": "", "/mcp": host} {
		header := r.expect(204, "", "OPTIONS "+path, "", append(preflight, "Host", host)...).header
		allowed := fmt.Sprintln(header.Get(allowOrigin), header.Get("Access-Control-Allow-Methods"), header.Get("Access-Control-Allow-Headers"))
		r.equal("what is allowed for "+path, allowed, "* PUT authorization,x-api-key\n")
	}
	origins := func(resp response) string { return strings.Join(resp.header.Values(allowOrigin), ",") }
	r.equal("the origins of an error", origins(r.expect(401, "", "GET /v2/sandboxes", "", page...)), "*")
	r.equal("those of a command", origins(r.expect(200, "", "POST /process.Process/List", "{}", s.headers(page...)...)), "*")
	port := append(page, "Host", host, trafficHeader, s.TrafficAccessToken)
	r.equal("those of a port", origins(r.expect(200, "", "GET /", "", port...)), "*")
	r.equal("those of a port with its own", origins(r.expect(200, "", "GET /?origin=mine", "", port...)), "mine")
	r.equal("those of MCP", origins(r.send("OPTIONS /mcp", nil, preflight...)), "")
}

func TestSnapshotsHaveTagsAndATeam(t *testing.T) {
	r := newRig(t)
	_, path := r.create("")
	take := func(name string) string {
		return decoded[snapshotView](r, r.expect(201, "", "POST "+path+"/snapshots", fmt.Sprintf(`{"name": %q}`, name))).SnapshotID
	}
	take("app")
	plain, tagged, unnamed := take("team/app:default"), take("app:v1"), take("")
	r.awaitContents(1, 3)
	for name, want := range map[string]string{
		"app": tagged + plain, "team/app": tagged + plain, "app:default": plain, "team/app:v1": tagged,
		unnamed + ":default": unnamed, "app:v2": "", "other/app": "", ":default": "",
	} {
		got := ""
		for _, s := range decoded[[]snapshotView](r, r.expect(200, "", "GET /snapshots?name="+name, "")) {
			got += s.SnapshotID
		}
		r.equal("the snapshots called "+name, got, want)
	}
	for name, want := range map[string]string{"app": plain, "team/app:default": plain, "team/app:v1": tagged, unnamed + ":default": unnamed} {
		s, _ := r.create(fmt.Sprintf(`{"templateID": %q}`, name))
		stored := &api.Sandbox{}
		r.check(r.Get(t.Context(), "team", s.SandboxID, stored))
		r.equal("the source for "+name, stored.Spec.Snapshot, want)
	}
	r.expect(404, "", "POST "+path+"/rollback", `{"snapshotID": "team/"}`)
	r.expect(400, "not a name", "POST "+path+"/snapshots", `{"name": "team/"}`)
	r.expect(400, "name of a template", "POST "+path+"/snapshots", `{"name": "team/base:default"}`)
	r.expect(204, "", "DELETE /templates/"+url.PathEscape("team/app:v1"), "")
	r.expect(200, plain, "GET /snapshots?name=app", "")
}

func TestListingsAreInOrderWithinASecond(t *testing.T) {
	timed(t, "", func(r timedRig) {
		var made []sandboxView
		for range 6 {
			s, _ := r.create("")
			made = append(made, s)
			time.Sleep(time.Millisecond)
		}
		r.expect(204, "", "POST /sandboxes/"+made[0].SandboxID+"/pause", "")
		token := ""
		for _, s := range made {
			resp := r.expect(200, s.SandboxID, "GET /v2/sandboxes?order=asc&limit=1&nextToken="+token, "")
			r.equal("the running sandboxes", resp.header.Get(totalHeader), "5")
			token = resp.header.Get("X-Next-Token")
		}
		r.equal("those from the fifth on", len(r.listed("startedAfter="+made[4].StartedAt.Format(time.RFC3339Nano))), 2)
		r.equal("those of the template", len(r.listed("template=team/base:default")), 6)
	})
}

func TestResumeAndRefresh(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, path := r.create(`{"timeout": 10}`)
		r.expect(204, "", "POST "+path+"/refreshes", "")
		r.after(14*time.Second, s.SandboxID, api.Running)
		r.expect(204, "", "POST "+path+"/refreshes", `{"duration": 100}`)
		r.expect(204, "", "POST "+path+"/refreshes", `{"duration": 20}`)
		r.after(99*time.Second, s.SandboxID, api.Running)
		r.expect(409, "not suspended", "POST "+path+"/resume", "")
		r.expect(204, "", "POST "+path+"/pause", "")
		r.expect(200, `"pauseMode":"full"`, "GET "+path, "")
		r.expect(409, "is suspended", "POST "+path+"/refreshes", "")
		r.expect(201, s.EnvdAccessToken, "POST "+path+"/resume", `{"timeout": 5, "autoPause": true}`)
		r.after(7*time.Second, s.SandboxID, api.Suspended)
	})
}

func TestASandboxIsNotHealthyOnceItsTimeoutHasPassed(t *testing.T) {
	timed(t, "", func(r timedRig) {
		s, _ := r.create(`{"timeout": 5}`)
		slowly := func() { time.Sleep(time.Second / 2) }
		r.timed.onGet.Store(&slowly)
		time.Sleep(time.Until(s.EndAt))
		r.expect(502, "timed out", "GET /health", "", s.headers()...)
		r.after(time.Minute, s.SandboxID, "gone")
	})
}

func TestMetricsOfSeveralSandboxes(t *testing.T) {
	timed(t, "", func(r timedRig) {
		first, _ := r.create("")
		second, _ := r.create(`{"name": "second"}`)
		paused, path := r.create(`{"autoPause": true, "autoResume": {"enabled": true}}`)
		r.create("")
		r.expect(204, "", "POST "+path+"/pause", "")
		ids := strings.Join([]string{first.SandboxID, "second", paused.SandboxID, "absent"}, ",")
		samples := decoded[metricsView](r.rig, r.expect(200, "", "GET /sandboxes/metrics?sandbox_ids="+ids, "")).Sandboxes
		r.equal("the samples", len(samples), 2)
		r.equal("the time of the named one's", samples[second.SandboxID].TimestampUnix, time.Now().Unix())
		r.after(0, paused.SandboxID, api.Suspended)
		r.expect(400, "from 1 to 100", "GET /sandboxes/metrics", "")
		r.expect(400, "from 1 to 100", "GET /sandboxes/metrics?sandbox_ids="+strings.Repeat("a,", 101), "")
	})
}
