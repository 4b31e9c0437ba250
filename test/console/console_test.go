// Package console runs the console's tests in Chromium, against a real gateway with a fake node.
// The tests themselves are in sandbox/console/test.
package console

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/nodeapi"
	wire "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/client"
	"github.com/edera-shim/edera/sandbox/enginetest"
	"github.com/edera-shim/edera/sandbox/gateway/gatewaytest"
)

var withBrowser = flag.Bool("browser", false, `run the tests that need Chromium and Node.js, as "make test-console" does`)

// controls lets a script make things happen that a user cannot.
func controls(t testing.TB, g *gatewaytest.Gateway) http.Handler {
	mux := http.NewServeMux()
	var tenants atomic.Int32
	mux.HandleFunc("POST /tenant", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, g.Tenant(t, fmt.Sprint("team-", tenants.Add(1))))
	})
	mux.HandleFunc("POST /deny", func(_ http.ResponseWriter, r *http.Request) {
		denial := nodeapi.Denial{Kind: "dns", Target: r.FormValue("target"), Reason: "no capability allows it", Count: 1}
		g.World.Locked(func() {
			for _, pod := range g.World.Pods {
				pod.Denials = append(pod.Denials, denial)
			}
		})
	})
	mux.HandleFunc("POST /crash", func(_ http.ResponseWriter, r *http.Request) {
		var list api.SandboxList
		assert.Check(t, g.List(r.Context(), "", &list))
		for _, s := range list.Items {
			if s.Name == r.FormValue("id") {
				g.Crash(&s)
			}
		}
	})
	mux.HandleFunc("POST /run", func(_ http.ResponseWriter, r *http.Request) {
		inside := assert.Must(client.New(g.URL, r.FormValue("key")))(t).Inside(r.FormValue("id"), "")
		command := &wire.StartRequest{Process: &wire.Program{Cmd: "sh", Args: []string{"-c", r.FormValue("script")}}}
		assert.Must(inside.Run(r.Context(), command, func(*wire.Event) error { return nil }))(t)
	})
	return mux
}

func start(t testing.TB) (_ *gatewaytest.Gateway, key string) {
	if !*withBrowser {
		t.Skip(`run "make test-console"`)
	}
	for _, name := range []string{"EDERA_API_URL", "EDERA_API_KEY"} {
		assert.Check(t, os.Unsetenv(name)) // The script would get the caller's, since that comes first.
	}
	log.L.Logger.SetLevel(log.WarnLevel)
	g := gatewaytest.Start(t)
	return g, g.Tenant(t, "team")
}

// runScript runs a file of node:test.
func runScript(t testing.TB, g *gatewaytest.Gateway, key, script string) {
	server := httptest.NewServer(controls(t, g))
	defer server.Close()
	node := assert.Must(exec.LookPath("node"))(t)
	child := assert.Must(enginetest.Reaper().Start([]string{node, "--test", "--test-reporter=spec", "test/" + script}, &syscall.ProcAttr{
		Dir:   "../../sandbox/console",
		Env:   append(os.Environ(), "EDERA_API_URL="+g.URL, "EDERA_API_KEY="+key, "FAKE_NODE_URL="+server.URL),
		Files: []uintptr{0, 1, 2},
	}))(t)
	assert.Equal(t, "the status of "+script, child.Wait(), 0)
}

func TestJourney(t *testing.T) {
	g, key := start(t)
	runScript(t, g, key, "journey.test.js")
}

// This is how the chart serves. The previews are then of one site, so a browser sends their cookies for each other's pages.
func TestJourneyWithTLSAndADomain(t *testing.T) {
	g, key := start(t)
	t.Setenv("NODE_EXTRA_CA_CERTS", g.UseTLS(t))
	runScript(t, g, key, "journey.test.js")
}

func TestPages(t *testing.T) {
	g, key := start(t)
	runScript(t, g, key, "pages.test.js")
}

func BenchmarkList(b *testing.B) {
	g, key := start(b)
	c := assert.Must(client.New(g.URL, key))(b)
	parent := assert.Must(c.Create(b.Context(), client.Create{Timeout: 3600, Metadata: map[string]string{"task": "search"}}))(b)
	for left := int32(999); left > 0; left -= 100 {
		assert.Check(b, c.Fork(b.Context(), parent.ID, client.Fork{Count: min(left, 100)}, func(client.SandboxInfo) {}))
	}
	runScript(b, g, key, "list.bench.js")
}
