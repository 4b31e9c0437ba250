package kubernetes

import (
	"testing"

	"github.com/edera-shim/edera/internal/assert"
)

// newNamespaceForTwoNodes is newNamespace for a test that replaces the node. The other tests expect the
// first node, so the cluster is made anew afterwards.
func newNamespaceForTwoNodes(t *testing.T) namespace {
	if *cluster {
		t.Cleanup(func() { assert.Must(try("", "sh", "-ec", "devnode down --kubernetes; devnode up --kubernetes"))(t) })
	}
	return newNamespace(t)
}

// replaceNode discards the node that has the given name, and joins a fresh one.
func (n namespace) replaceNode(name string) {
	n.Helper()
	n.must(try("", "devnode", "replace"))
	n.kubectl("delete", "node", name)
}

func TestDrainedPodKeepsItsMemoryOnAnotherNode(t *testing.T) {
	n := newNamespaceForTwoNodes(t)
	n.must(try("", "devnode", "registry", "on"))
	n.apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}, annotations: {dev.edera/on-stop: suspend}},
    spec: {runtimeClassName: edera, terminationGracePeriodSeconds: 600,
      containers: [{name: main, image: "edera.test/busybox:latest", imagePullPolicy: Never, command: [sleep, inf]}]}}}}`)
	n.awaitField("pod/db-0", ".status.phase", "Running")
	n.sh("db-0", "echo in memory >/dev/shm/mark; echo on disk >/mark")
	first := n.kubectl("get", "pod/db-0", "-o", "jsonpath={.spec.nodeName}")

	// The node goes as soon as the drain has returned, as it does under an autoscaler.
	n.kubectl("drain", first, "--timeout", patience.String())
	n.replaceNode(first)

	n.awaitField("pod/db-0", ".status.phase", "Running")
	if second := n.kubectl("get", "pod/db-0", "-o", "jsonpath={.spec.nodeName}"); second == first {
		t.Errorf("both pods have run on %s", first)
	}
	n.equal("the pod's files", n.sh("db-0", "cat /dev/shm/mark /mark"), "in memory\non disk")
	n.awaitNoState()
}
