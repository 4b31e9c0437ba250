package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/containerd/log"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func TestEachChangeHasAnAuditLine(t *testing.T) {
	r := newRig(t)
	logger, hook := logtest.NewNullLogger()
	g := New(r, Options{StartTimeout: time.Minute})
	server := httptest.NewUnstartedServer(g)
	server.Config.BaseContext = func(net.Listener) context.Context { return log.WithLogger(t.Context(), logrus.NewEntry(logger)) }
	server.Start()
	defer server.Close()
	r.url = server.URL

	s, path := r.create(`{"autoPause": true, "autoResume": {"enabled": true}, "envVars": {"A": "secret"}}`)
	r.expect(200, "", "GET "+path, "")
	r.expect(403, "", "PUT "+path+"/capabilities/a%0Ab", "")
	r.connectMCP(r.url+"/mcp").call("suspend_sandbox", object{"sandbox": s.SandboxID})
	r.expect(200, "", "POST /files?path=secret", "secret", s.headers()...)
	r.expect(200, "", "GET /files?path=secret", "", s.headers()...)

	var lines []string
	for _, e := range hook.AllEntries() {
		delete(e.Data, "client")
		lines = append(lines, strings.ReplaceAll(fmt.Sprint(e.Message, " ", e.Data), s.SandboxID, "ID"))
	}
	r.equal("the log", strings.Join(lines, "\n"), strings.Join([]string{
		"audit map[action:POST /v2/sandboxes key:team/key made:Sandbox/ID outcome:done target:/v2/sandboxes]",
		"audit map[action:PUT /sandboxes/{id}/capabilities/{name} key:team/key outcome:permission_denied target:/sandboxes/ID/capabilities/a; b]",
		"audit map[action:mcp suspend_sandbox key:team/key outcome:done target:ID]",
		"audit map[action:wake by:token key:team/key outcome:asked target:ID]",
		"audit map[action:POST /files by:token key:team/key outcome:asked target:ID]",
	}, "\n"))
}

func TestTheDashboardsMetricsAreServed(t *testing.T) {
	timed(t, "", func(r timedRig) {
		r.timed.takes(3 * time.Second)
		s, path := r.create("")
		r.expect(501, "", "GET /of/a/client", "")
		r.expect(200, "", "POST /process.Process/List", "{}", s.headers()...)
		r.failing("save", "")
		r.expect(429, "", "POST "+path+"/pause", "")
		r.after(time.Minute, s.SandboxID, api.Running)

		recorder := httptest.NewRecorder()
		promhttp.HandlerFor(r.metrics, promhttp.HandlerOpts{}).ServeHTTP(recorder, httptest.NewRequestWithContext(r.Context(), "GET", "/", nil))
		served := recorder.Body.String()
		assert.Contains(r.T, "the metrics", served,
			`edera_gateway_requests_total{code="201",route="POST /v2/sandboxes"} 1`,
			`edera_gateway_requests_total{code="501",route="other"} 1`,
			`edera_gateway_requests_total{code="200",route="/process.Process/List"} 1`,
			"edera_gateway_open_requests 0",
			`edera_sandboxes{state="running"} 1`,
			`edera_engine_phase_seconds_sum{kind="Sandbox",phase="Pending"} 3`,
			`edera_engine_step_failures_total{kind="Sandbox",reason="resource_exhausted"} 1`)
		dashboard := assert.Must(os.ReadFile("../../packaging/kubernetes/dashboard.json"))(r.T)
		assert.Contains(r.T, "the metrics", served, regexp.MustCompile(`edera_(gateway|engine|sandboxes)\w*`).FindAllString(string(dashboard), -1)...)
	})
}
