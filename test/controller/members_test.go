package controller

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
	"github.com/edera-shim/edera/node/nodeapi"
	"github.com/edera-shim/edera/node/service"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/shim/identity"
)

// A fleet is an installation whose controller runs with the chart's rights, and calls nodes on loopback.
type fleet struct {
	installation
	authority *pki.Authority
}

func newFleet(t *testing.T) fleet {
	f := fleet{newInstallation(t), assert.Must(pki.New("test"))(t)}
	f.install(chartDir)
	f.check(f.authority.WriteDir(f.dir, x509.Certificate{DNSNames: []string{nodeapi.ClientName}}, time.Hour))
	return f
}

// startController runs a controller until stop is called or the test ends.
func (f fleet) startController(args ...string) (stop func()) {
	args = append(args,
		"--kubeconfig", f.kubeconfigOf("edera-controller"), "--node-tls", f.dir, "--leader-namespace=edera")
	ctx, cancel := context.WithCancel(f.Context())
	cmd := exec.CommandContext(ctx, f.dir+"/edera-controller", args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Stderr = f.t.Output()
	f.check(cmd.Start())
	stop = sync.OnceFunc(func() {
		cancel()
		_ = cmd.Wait() // This reports the end of the context.
	})
	f.Cleanup(stop)
	return stop
}

// A member is the real node API, catalog and authority of a node that runs no zone.
// It claims that each declaration is in force.
type member struct {
	*service.Member
	name        string
	catalog     capability.Catalog
	credentials string

	mu   sync.Mutex
	last nodeapi.Mirror
	// calls counts the calls of Mirror.
	calls int
}

func (m *member) Mirror(ctx context.Context, r nodeapi.Mirror, sent time.Time) (nodeapi.Mirrored, error) {
	answer, err := m.Member.Mirror(ctx, r, sent)
	for _, d := range r.Declared {
		answer.InForce = append(answer.InForce, d.UID)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last = r
	m.calls++
	return answer, err
}

func (m *member) latest() (last nodeapi.Mirror, calls int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last, m.calls
}

// join starts a node, and registers it with a label.
func (f fleet) join(name, label string) *member {
	c := config.Default()
	c.RootDir, c.StateDir = f.TempDir(), f.TempDir()
	ctx := f.Context()
	own := &service.Service{Machine: host.Native(), Config: c}
	m := &member{
		Member:      service.NewMember(ctx, own, &identity.Authority{Dir: c.IdentityDir()}),
		name:        name,
		catalog:     capability.Catalog{Dir: c.CapabilityDir()},
		credentials: f.TempDir() + "/tls",
	}
	f.check(f.authority.WriteDir(m.credentials, x509.Certificate{DNSNames: []string{nodeapi.ServerName}}, time.Hour))
	f.check(os.WriteFile(m.credentials+"/node-name", []byte(name), 0o600))
	listener := assert.Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))(f)
	var running sync.WaitGroup
	running.Go(m.Run)
	running.Go(func() { _ = nodeapi.Serve(ctx, listener, nodeapi.Credentials(m.credentials), m) }) // It ends with ctx.
	f.Cleanup(running.Wait)
	f.check(f.client.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{label: "true"},
			Annotations: map[string]string{api.AddressAnnotation: listener.Addr().String()},
		},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "True"}}},
	}))
	return m
}

func (f fleet) silenceKubelet(m *member) {
	const patch = `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`
	f.kubectl("patch", "node", m.name, "--subresource=status", "-p", patch)
}

// cutOff keeps all calls from a node, until restore is called.
func (f fleet) cutOff(m *member) (restore func()) {
	f.check(os.Rename(m.credentials, m.credentials+".away"))
	return func() { f.check(os.Rename(m.credentials+".away", m.credentials)) }
}

// holdings lists a node's capabilities of the namespace "default", and the values of its secrets.
func (f fleet) holdings(m *member) (list []string) {
	n := assert.Must(m.catalog.Load("default"))(f)
	for name := range n.Capabilities {
		list = append(list, name)
	}
	for _, data := range n.Secrets {
		for _, value := range data {
			list = append(list, string(value))
		}
	}
	slices.Sort(list)
	return list
}

func (f fleet) awaitHoldings(m *member, want ...string) {
	f.Helper()
	f.eventually(fmt.Sprintf("%s to have %q", m.name, want), func() bool { return slices.Equal(f.holdings(m), want) })
}

// awaitCalls waits until a node has been called a few more times.
func (f fleet) awaitCalls(m *member, more int) {
	f.Helper()
	_, before := m.latest()
	f.eventually("calls to "+m.name, func() bool {
		_, calls := m.latest()
		return calls >= before+more
	})
}
