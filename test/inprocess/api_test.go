package inprocess

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/sandbox/backend/local"
	"github.com/edera-shim/edera/sandbox/gateway"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

const template = `
apiVersion: sandbox.edera.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: base}
spec:
  image: edera.test/pulled:latest
  timeoutSeconds: 86400
  capabilities: {default: [database]}
  files: [{path: /from-template, content: given}]
`

// api is edera-gateway on a node, with a key.
type api struct {
	node
	key     string
	handler http.Handler
	stop    func()
}

// serveAPI sets a node up by the command line, as its admin would.
func serveAPI(n node) *api {
	n.Node.AddCapability("database", "10.20.0.0/24")
	_, err := n.command(n.t.Context(), template, "template", "apply", "-f", "-")
	assert.Check(n.t, err)
	a := &api{node: n, key: n.edera("key", "create", "test")}
	a.start()
	n.t.Cleanup(func() { a.stop() })
	return a
}

func (a *api) start() {
	backend := assert.Must(local.Open(a.Node.Machine, a.Node.Config()))(a.t)
	ctx, cancel := context.WithCancel(context.Background())
	ended := zt.Background(func() error { return backend.Run(ctx) })
	a.handler = gateway.New(backend, gateway.Options{StartTimeout: 5 * time.Minute})
	a.stop = func() {
		cancel()
		assert.Check(a.t, <-ended)
	}
}

// send takes "METHOD PATH", and the id of a sandbox for a request to its files.
func (a *api) send(route, body, sandbox string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request := httptest.NewRequestWithContext(a.t.Context(), method, path, strings.NewReader(body))
	request.Header.Set("X-API-Key", a.key)
	request.Header.Set("Content-Type", "application/json")
	if sandbox != "" {
		request.Header.Set("E2b-Sandbox-Id", sandbox)
		request.Header.Set("Content-Type", "application/octet-stream")
	}
	response := httptest.NewRecorder()
	a.handler.ServeHTTP(response, request)
	return response
}

// call wants a request to succeed, and returns the answer.
func (a *api) call(route, body, sandbox string) string {
	a.t.Helper()
	response := a.send(route, body, sandbox)
	if response.Code >= http.StatusBadRequest {
		a.t.Fatalf("%s gives %d %s", route, response.Code, response.Body)
	}
	return response.Body.String()
}

type sandboxView struct{ SandboxID, State string }

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	assert.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func (a *api) create(body string) string {
	a.t.Helper()
	return decode[sandboxView](a.t, a.call("POST /sandboxes", body, "")).SandboxID
}

func (a *api) state(id string) string {
	a.t.Helper()
	return decode[sandboxView](a.t, a.call("GET /sandboxes/"+id, "", "")).State
}

func (a *api) read(id, path string) string {
	a.t.Helper()
	return a.call("GET /files?path="+path, "", id)
}

// wantNothing waits for the engine to finish, and wants the node to be empty.
func (a *api) wantNothing() {
	a.t.Helper()
	time.Sleep(5 * time.Minute)
	assert.Equal(a.t, "the pods", a.PodIDs(), nil)
	assert.Equal(a.t, "the snapshots", a.snapshots(), nil)
}

func TestSandboxKeepsItsStateThroughASuspendAndAFork(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id := a.create(`{"templateID": "base"}`)
		assert.Equal(t, "the template's file", a.read(id, "/from-template"), "given")
		a.call("POST /files?path=/note", "written", id)
		n.Node.Guest(id).Remember("counter", "7")

		a.call("POST /sandboxes/"+id+"/pause", "", "")
		assert.Equal(t, "its state", a.state(id), "paused")
		assert.Equal(t, "the domains of a suspended sandbox", len(n.Node.Xen.Domains()), 0)
		a.stop()
		a.start()
		a.call("POST /sandboxes/"+id+"/connect", `{"timeout": 3600}`, "")

		forks := decode[[]struct{ Sandbox sandboxView }](t, a.call("POST /sandboxes/"+id+"/fork", `{"count": 2}`, ""))
		for _, id := range []string{forks[0].Sandbox.SandboxID, forks[1].Sandbox.SandboxID, id} {
			guest := n.Node.Guest(id)
			assert.Equal(t, "the counter in memory", guest.Recall("counter"), "7")
			assert.Equal(t, "the file", a.read(id, "/note"), "written")
			reach := []bool{guest.CanReach("10.20.0.1:1"), guest.CanReach("10.30.0.1:1")}
			assert.Equal(t, "whether it reaches what is granted, and what is not", reach, []bool{true, false})
			a.call("POST /files?path=/note", "changed", id)
			a.call("DELETE /sandboxes/"+id, "", "")
		}
		a.wantNothing()
	})
}

func TestSandboxTimesOut(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		killed := a.create(`{"templateID": "base", "timeout": 600}`)
		suspended := a.create(`{"templateID": "base", "timeout": 600, "autoPause": true}`)
		time.Sleep(590 * time.Second)
		assert.Equal(t, "the domains before the timeout", len(n.Node.Xen.Domains()), 2)
		time.Sleep(time.Minute)
		assert.Equal(t, "the domains after the timeout", len(n.Node.Xen.Domains()), 0)
		assert.Equal(t, "the answer about the killed one", a.send("GET /sandboxes/"+killed, "", "").Code, http.StatusNotFound)
		assert.Equal(t, "the state of the suspended one", a.state(suspended), "paused")
		a.call("DELETE /sandboxes/"+suspended, "", "")
		a.wantNothing()
	})
}

func TestSandboxThatCannotStartLeavesNothing(t *testing.T) {
	for _, step := range []string{"cri.PullImage", "xen.Create", "agent.SetupPod", "cri.CreateContainer", "agent.Start", "workspace.Ping"} {
		t.Run(step, func(t *testing.T) {
			run(t, func(t *testing.T, n node) {
				a := serveAPI(n)
				n.Node.Faults.Fail(step)
				response := a.send("POST /sandboxes", `{"templateID": "base"}`, "")
				assert.Equal(t, "the status", response.Code, http.StatusInternalServerError)
				assert.Contains(t, "the answer", response.Body.String(), step)
				a.wantNothing()
			})
		})
	}
}

func TestSandboxOutlivesAFailedSuspendAndAFailedResume(t *testing.T) {
	ct.Run(t, func(t *testing.T, c *ct.Containerd) {
		a := serveAPI(node{c, t})
		id := a.create(`{"templateID": "base"}`)
		a.call("POST /files?path=/note", "written", id)
		pause, connect := "POST /sandboxes/"+id+"/pause", "POST /sandboxes/"+id+"/connect"

		c.Node.Faults.Fail("xen.WriteMemory")
		assert.Contains(t, "the answer to the suspend", a.send(pause, "", "").Body.String(), "xen.WriteMemory")
		assert.Equal(t, "the file after that", a.read(id, "/note"), "written")
		a.call(pause, "", "")

		// The engine retries at once, so the first caller may or may not hear of the failure.
		c.Node.Faults.Fail("xen.Restore")
		a.send(connect, `{"timeout": 3600}`, "")
		assert.Equal(t, "the failures that were not reached", c.Node.Faults.Clear(), nil)
		time.Sleep(time.Minute)
		a.call(connect, `{"timeout": 3600}`, "")
		assert.Equal(t, "the file", a.read(id, "/note"), "written")
		a.call("DELETE /sandboxes/"+id, "", "")
		a.wantNothing()
	})
}

func TestSandboxWhoseWorkspaceIsSilentIsNotHandedOut(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		n.Node.Faults.Stall("workspace.Ping")
		zt.TimesOut(t, 2*time.Minute, func() {
			assert.Equal(t, "the status", a.send("POST /sandboxes", `{"templateID": "base"}`, "").Code, http.StatusGatewayTimeout)
		})
		a.wantNothing()
	})
}

// The gateway waits an hour for a suspend, and so does each step of the engine.
func TestSandboxOutlivesASuspendThatHangs(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id := a.create(`{"templateID": "base"}`)
		a.call("POST /files?path=/note", "written", id)
		release := n.Node.Faults.Stall("xen.WriteMemory")
		zt.TimesOut(t, time.Hour, func() {
			assert.Equal(t, "whether it is refused", a.send("POST /sandboxes/"+id+"/pause", "", "").Code >= 500, true)
		})
		time.Sleep(time.Minute)
		release()
		time.Sleep(time.Minute)
		a.call("POST /sandboxes/"+id+"/connect", `{"timeout": 3600}`, "")
		assert.Equal(t, "the file", a.read(id, "/note"), "written")
		a.call("DELETE /sandboxes/"+id, "", "")
		a.wantNothing()
	})
}
