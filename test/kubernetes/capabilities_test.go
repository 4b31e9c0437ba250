package kubernetes

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

// The node serves these two addresses, and the capability "index" allows only the first.
const indexURL, otherURL = "http://10.0.2.15:8801/", "http://10.0.2.15:8802/"

const token = "the-tenants-token"

// addCapability creates the capability "index", which also has a credential.
func (n namespace) addCapability() {
	n.Helper()
	n.kubectl("create", "secret", "generic", "login", "--from-literal=token="+token)
	n.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: Capability, metadata: {name: index}, spec: {
  egress: [{cidrs: [10.0.2.15], ports: [8801]}],
  http: [{hosts: [api.test], credential: {secretKeyRef: {name: login, key: token}}}]}}`)
}

// nodeHasToken reports whether the credential is on the node's disk.
func (n namespace) nodeHasToken() bool {
	n.Helper()
	stored := n.onNode("sh", "-c", `cat "/var/lib/edera/capabilities/$0.json" 2>/dev/null || true`, n.name)
	return strings.Contains(stored, base64.StdEncoding.EncodeToString([]byte(token)))
}

// probeScript prints, for each of the two addresses, whether it accepts a connection.
var probeScript = fmt.Sprintf(
	`for url in %s %s; do wget -O /dev/null $url 2>&1 | grep -q "can't connect" && printf n || printf y; done`,
	indexURL, otherURL)

func TestNodeThatIsCutOffLetsADeletedCapabilityLapse(t *testing.T) {
	n := newNamespace(t)
	n.addCapability()
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "capability/index")
	if n.nodeHasToken() {
		t.Error("the node has the credential before any of its pods needs it")
	}
	n.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: user, annotations: {dev.edera/capabilities: index}},
  spec: {runtimeClassName: edera, terminationGracePeriodSeconds: 1, containers: [{name: main,
  image: "edera.test/busybox:latest", imagePullPolicy: Never, command: [sh, -c, %q]}]}}`, probeScript+"; echo .; sleep inf"))
	n.await(".", "logs", "user")
	n.equal("what the pod reaches at its start", n.kubectl("logs", "user"), "yn.")
	node := "node/" + n.kubectl("get", "pod/user", "-o", "jsonpath={.spec.nodeName}")
	_, container, _ := strings.Cut(n.kubectl("get", "pod/user", "-o", "jsonpath={..containerID}"), "://")
	reached := func() string { return n.onNode("crictl", "exec", container, "sh", "-c", probeScript) }

	t.Cleanup(func() {
		n.onNode("sh", "-c", "mv /etc/edera/tls.away /etc/edera/tls; sv up /etc/service/kubelet")
		n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), node)
	})
	n.onNode("sv", "down", "/etc/service/kubelet")
	n.kubectl("wait", "--for=condition=Ready=Unknown", "--timeout", patience.String(), node)
	// Without its certificate, the node cannot be called either.
	n.onNode("mv", "/etc/edera/tls", "/etc/edera/tls.away")
	n.kubectl("delete", "--wait=false", "capability/index")
	n.awaitField("capability/index", ".status.conditions[0].reason", "StillOnNodes")
	n.equal("what the pod reaches while the lease runs", reached(), "yn")

	n.kubectl("wait", "--for=delete", "--timeout", patience.String(), "capability/index")
	if n.nodeHasToken() {
		t.Error("the capability is reported gone, and the node has its credential")
	}
	n.equal("what the pod reaches afterwards", reached(), "nn")
}
