// Package gatewaytest runs a real gateway and engine on loopback, for tests of their clients.
// Its node is an enginetest.World, so the commands of its sandboxes run on this machine.
package gatewaytest

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/enginetest"
	"github.com/edera-shim/edera/sandbox/gateway"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Gateway is a running gateway, and its backend.
type Gateway struct {
	resource.Files
	World *enginetest.World
	URL   string
	// Home is the working directory of all sandboxes.
	Home string

	queue engine.Queue
	ends  sync.Map
}

// Start runs a gateway until the test ends.
func Start(t testing.TB) *Gateway {
	g := &Gateway{Home: t.TempDir(), queue: engine.NewQueue()}
	g.World = enginetest.New(g.Home)
	g.Files = resource.Files{Dir: t.TempDir(), Changed: g.queue.Add}
	var running sync.WaitGroup
	running.Go(func() {
		g.queue.Run(t.Context(), &engine.Engine{Resources: g.Files, Pods: g.World, Node: g.Node, Notify: g.notify})
	})
	t.Cleanup(running.Wait)
	server := httptest.NewServer(gateway.New(g, gateway.Options{StartTimeout: time.Minute}))
	t.Cleanup(server.Close)
	g.URL = server.URL
	return g
}

// UseTLS changes URL to one with HTTPS and HTTP/2, whose previews are under boxes.test.
// It returns a PEM file with the authority that a client must trust.
func (g *Gateway) UseTLS(t testing.TB) string {
	server := httptest.NewUnstartedServer(nil)
	domain := fmt.Sprint("boxes.test:", server.Listener.Addr().(*net.TCPAddr).Port)
	server.Config.Handler = gateway.New(g, gateway.Options{Domain: domain, StartTimeout: time.Minute})
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	g.URL = server.URL

	authority := filepath.Join(t.TempDir(), "ca.crt")
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	assert.Check(t, os.WriteFile(authority, text, 0o600))
	return authority
}

// Tenant makes a namespace, and returns its key. Its template base grants the capability
// index, and allows github. Each capability covers the names under NAME.test.
func (g *Gateway) Tenant(t testing.TB, namespace string) string {
	key := &api.APIKey{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "key"},
		Spec:       api.APIKeySpec{MaxSandboxes: 2000, MaxForkCount: 100, MaxSnapshotBytes: "1Gi", MaxUploadBytes: "64Mi"},
	}
	text := apikey.New(key)
	template := &api.SandboxTemplate{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "base"},
		Spec: api.SandboxTemplateSpec{
			Machine:      api.Machine{Image: "image"},
			Capabilities: api.GrantPolicy{Default: []string{"index"}, Allowed: []string{"github"}},
			Allowed:      api.Allowed{Builds: true},
		},
	}
	assert.Check(t, g.Create(t.Context(), key), g.Create(t.Context(), template))
	return text
}

// Crash ends a sandbox's pod, as a panic of its kernel would.
func (g *Gateway) Crash(s *api.Sandbox) {
	g.World.Locked(func() { g.World.Pods[s.PodName()].Ended = true })
	g.queue.Add(s)
}

func (g *Gateway) notify(o api.Object, _ bool, reason, message string) {
	if reason == api.Ended {
		g.ends.Store(o.GetNamespace()+"/"+o.GetName(), message)
	}
}

// EndOf implements gateway.Backend.
func (g *Gateway) EndOf(_ context.Context, namespace, name string) string {
	kept, _ := g.ends.Load(namespace + "/" + name)
	cause, _ := kept.(string)
	return cause
}

// Node implements gateway.Backend.
func (g *Gateway) Node(context.Context, string) (nodeapi.Node, error) { return g.World, nil }

// Capability implements gateway.Backend.
func (*Gateway) Capability(_ context.Context, _, name string) (capability.Spec, error) {
	return capability.Spec{Egress: []capability.Egress{{Hosts: []capability.Host{capability.Host("*." + name + ".test")}}}}, nil
}
