package controller

import (
	"crypto/x509"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

func (f fleet) awaitOutput(text string, args ...string) {
	f.Helper()
	f.eventually(fmt.Sprintf("%q from kubectl %q", text, args), func() bool {
		out, _ := f.tryKubectl("", args...)
		return strings.Contains(out, text)
	})
}

func TestPodsFitTheClustersAdmission(t *testing.T) {
	f := newFleet(t)
	f.startController(f.routeWebhook()...)
	t.Run("a strict namespace", func(t *testing.T) { fleet{f.in(t), f.authority}.testStrictNamespace() })
	t.Run("the webhook", func(t *testing.T) { fleet{f.in(t), f.authority}.testWebhook() })
}

func (f fleet) testStrictNamespace() {
	f.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: restricted}}}`)
	const hard = "{requests.cpu: 150m, limits.cpu: 8, requests.memory: 4Gi, limits.memory: 8Gi}"
	f.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: strict, name: compute}, spec: {hard: %s}}`, hard)
	// No controller manager counts the use here.
	free := func() {
		f.kubectl("-n", "strict", "patch", "quota/compute", "--subresource=status", "--type=merge", "-p",
			"status: {hard: "+hard+", used: {requests.cpu: 0, limits.cpu: 0, requests.memory: 0, limits.memory: 0}}")
	}
	free()
	const object = `{apiVersion: sandbox.edera.dev/v1alpha1, kind: %s, metadata: {namespace: strict, name: %s}, spec: {%s}}`
	status := func(sandbox string) []string {
		return []string{"-n", "strict", "get", "sandbox", sandbox, "-o", "jsonpath={.status}"}
	}
	f.apply(object, "SandboxTemplate", "base", `image: image,
  pod: {volumes: [{name: v, persistentVolumeClaim: {claimName: v}}], volumeMounts: [{name: v, mountPath: /v}]}`)
	f.apply(object, "Sandbox", "first", "template: base")
	f.awaitOutput("waiting for pod first-0", status("first")...)

	f.apply(object, "Sandbox", "second", "template: base")
	f.awaitOutput("exceeded quota", status("second")...)
	free()
	f.awaitOutput("waiting for pod second-0", status("second")...)

	f.apply(object, "SandboxTemplate", "nested", "image: image, privileged: true")
	f.apply(object, "Sandbox", "third", "template: nested")
	f.awaitOutput("a template with privileged needs a namespace whose Pod Security level is privileged", status("third")...)
}

// routeWebhook has the API server call the webhook on loopback. It returns the controller's flags for that.
func (f fleet) routeWebhook() []string {
	listener := assert.Must(new(net.ListenConfig).Listen(f.Context(), "tcp", "127.0.0.1:0"))(f)
	port := listener.Addr().(*net.TCPAddr).Port
	f.check(listener.Close())
	dir := f.TempDir()
	f.check(f.authority.WriteDir(dir, x509.Certificate{DNSNames: []string{"localhost"}}, time.Hour))
	for i := range 2 {
		f.kubectl("patch", "mutatingwebhookconfiguration/edera", "--type=json", "-p",
			fmt.Sprintf(`[{op: replace, path: /webhooks/%d/clientConfig, value: {url: "https://localhost:%d/steer"}}]`, i, port))
	}
	return []string{"--webhook-tls", dir, "--webhook-port", fmt.Sprint(port)}
}

func (f fleet) testWebhook() {
	const uid = "11111111-1111-1111-1111-111111111111"
	// A record lets each Snapshot be Saved without a node.
	saved := func(name, stored, spec string) {
		f.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: Snapshot, spec: {%s}, metadata: {name: %s, labels: {%s: "%s"},
  annotations: {sandbox.edera.dev/record: '{"version": 1, "namespace": "default", "name": "%[2]s", "phase": "Saved",
    "stored": {"name": "%[5]s", "nodes": ["home"], "taken": "2026-01-01T00:00:00.000000Z"}}'}}}`,
			spec, name, api.StateLabel, api.Digest("db-0"), stored)
		f.awaitOutput("Saved", "get", "snapshot", name, "-o", "jsonpath={.status.phase}")
	}
	saved("state", "pod-"+uid, "pod: db-0, stop: {podUID: "+uid+", node: home}")
	saved("before", "snapshot-1", "pod: web")

	nodesOf := func(name, annotation string) (string, error) {
		pod := fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}},
  spec: {runtimeClassName: edera, containers: [{name: app, image: image}]}}`, name, annotation)
		return f.tryKubectl(pod, "create", "--dry-run=server", "-f", "-", "-o", "jsonpath={..nodeSelectorTerms..values[*]}")
	}
	f.eventually("the API server to trust the webhook", func() bool {
		_, err := nodesOf("db-0", "dev.edera/on-stop: suspend")
		return err == nil
	})
	for _, c := range [][3]string{
		{"db-0", "dev.edera/on-stop: suspend", "home"},
		{"db-1", "dev.edera/on-stop: suspend", ""},
		{"db-0", "", ""},
		{"copy", "dev.edera/restore-from: before", "home"},
		{"copy", "dev.edera/restore-from: of-a-node", ""},
	} {
		assert.Equal(f, fmt.Sprintf("the nodes for %s with {%s}", c[0], c[1]), assert.Must(nodesOf(c[0], c[1]))(f), c[2])
	}
}
