package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// A workload is the program in ./workload, running in a pod or a sandbox.
type workload struct {
	node *node
	// get requests a path from its server.
	get func(path string) (string, error)
}

// state is what a workload remembers: two values in memory, and a file.
type state struct {
	Process string
	Count   int
	Notes   string
}

// next is what a workload that has kept this state reports when it counts again.
func (s state) next() state {
	return state{Process: s.Process, Count: s.Count + 1, Notes: fmt.Sprintf("%s%d,", s.Notes, s.Count+1)}
}

// identity is a workload's SPIFFE ID, with its X.509 and JWT bundles.
type identity struct{ ID, Trust string }

func ask[T any](t *testing.T, w workload, path string) (answer T) {
	t.Helper()
	text, err := w.get(path)
	check(t, err)
	check(t, json.Unmarshal([]byte(text), &answer))
	return answer
}

func (w workload) await(t *testing.T) {
	t.Helper()
	w.node.eventually(t, "the workload", func() error {
		_, err := w.get("/health")
		return err
	})
}

func (w workload) count(t *testing.T) state {
	t.Helper()
	return ask[state](t, w, "/count")
}

func (w workload) identity(t *testing.T) identity {
	t.Helper()
	return ask[identity](t, w, "/identity")
}

func (w workload) fetch(t *testing.T, target string) string {
	t.Helper()
	return ask[string](t, w, "/fetch?url="+url.QueryEscape(target))
}

// secondPort is the URL that only the capability "second-port" leads to.
const secondPort = "http://192.168.77.2:81/"

// checkAccess checks that the workload has the capability "api", and no more.
func (w workload) checkAccess(t *testing.T) {
	t.Helper()
	allowed := w.fetch(t, "http://api.upgrade.test/public/a")
	assert.Equal(t, "an allowed request", allowed, `200 credential "Bearer stored-secret"`)
	contains(t, "another path", w.fetch(t, "http://api.upgrade.test/private"), "403 ")
	contains(t, "another name", w.fetch(t, "http://other.upgrade.test/public/a"), "no such host")
	contains(t, "another port", w.fetch(t, secondPort), "failed: dial")
}

func (w workload) checkSecondPort(t *testing.T) {
	t.Helper()
	assert.Equal(t, "the granted port", w.fetch(t, secondPort), `200 credential ""`)
}

// memory is what the test knows of a workload at one instant.
type memory struct {
	state    state
	identity identity
}

// record gives a new workload some state, and returns it.
func (w workload) record(t *testing.T) memory {
	t.Helper()
	first := w.count(t)
	m := memory{state: w.count(t), identity: w.identity(t)}
	assert.Equal(t, "the state", m.state, state{Process: first.Process, Count: 2, Notes: "1,2,"})
	contains(t, "the SPIFFE ID", m.identity.ID, "spiffe://upgrade.test/ns/upgrade/sandbox/")
	contains(t, "the X.509 bundle", m.identity.Trust, "BEGIN CERTIFICATE")
	contains(t, "the JWT bundle", m.identity.Trust, `"kid"`)
	w.checkAccess(t)
	return m
}

// checkSame checks that this is the recorded workload, with its state, identity and access.
func (w workload) checkSame(t *testing.T, m memory) {
	t.Helper()
	assert.Equal(t, "the state", w.count(t), m.state.next())
	assert.Equal(t, "the identity", w.identity(t), m.identity)
	w.checkAccess(t)
}

// checkChild is like checkSame, but a child has an ID of its own from the same authority.
func (w workload) checkChild(t *testing.T, parent memory) {
	t.Helper()
	assert.Equal(t, "the state", w.count(t), parent.state.next())
	own := w.identity(t)
	assert.Equal(t, "the trust bundles", own.Trust, parent.identity.Trust)
	if own.ID == parent.identity.ID {
		t.Errorf("the child has its parent's ID, %s", own.ID)
	}
	w.checkAccess(t)
}

// A pod is one of CRI's that runs the workload.
type pod struct {
	workload
	id string
}

func (n *node) startPod(t *testing.T, name string) pod {
	t.Helper()
	return n.pod(t, n.sh(t, ". /var/tmp/testdata/start-pod.sh", name))
}

// pod waits until the workload of a pod answers dom0.
func (n *node) pod(t *testing.T, id string) pod {
	t.Helper()
	address := n.sh(t, `crictl inspectp -o go-template --template '{{.status.network.ip}}' "$1"`, id)
	get := func(path string) (string, error) {
		return n.try(devnode("run", "curl", "-sS", "--fail-with-body", "http://"+address+":8080"+path))
	}
	p := pod{workload: workload{node: n, get: get}, id: id}
	p.await(t)
	return p
}

func (p pod) remove(t *testing.T) {
	t.Helper()
	p.node.sh(t, `crictl rmp --force "$1"`, p.id)
}

// A sandbox is one of the gateway's that runs the workload.
type sandbox struct {
	workload
	id string
}

// sandbox waits until the workload of a sandbox answers through the gateway.
func (n *node) sandbox(t *testing.T, key, id string) sandbox {
	t.Helper()
	get := func(path string) (string, error) {
		headers := map[string]string{"X-API-Key": key, "E2b-Sandbox-Id": id, "E2b-Sandbox-Port": "8080"}
		status, body, err := n.askGateway(path, headers)
		if err == nil && status != http.StatusOK {
			err = fmt.Errorf("GET %s of %s: status %d: %s", path, id, status, body)
		}
		return body, err
	}
	s := sandbox{workload: workload{node: n, get: get}, id: id}
	s.await(t)
	return s
}

func (n *node) askGateway(path string, headers map[string]string) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.gateway+path, nil)
	if err != nil {
		return 0, "", err
	}
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	// Unlike the default transport, this one uses no proxy.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}
