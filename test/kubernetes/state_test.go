package kubernetes

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// addClaim makes the claim "data", whose volume is a directory of the node. It returns that directory.
func (n namespace) addClaim() string {
	dir := "/var/tmp/" + n.name
	n.apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: %[1]s,
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %[2]s, type: DirectoryOrCreate}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: %[1]s,
  accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, n.name, dir))
	n.Cleanup(func() {
		n.kubectl("delete", "--wait=false", "persistentvolume/"+n.name)
		n.onNode("rm", "-rf", dir)
	})
	return dir
}

// keeperTemplate returns the pod template in testdata/keeper.yaml, on one line.
func (n namespace) keeperTemplate() string {
	text, err := yaml.YAMLToJSON([]byte(n.manifest("keeper")))
	return n.must(string(text), err)
}

// count returns the number that the keeper's counter has reached, and wants it never to have begun again.
func (n namespace) count(dir string) int {
	n.Helper()
	numbers := strings.Fields(n.onNode("sh", "-c", `cat "$0/numbers" 2>/dev/null || true`, dir))
	for i, number := range numbers {
		if number != strconv.Itoa(i+1) {
			n.Fatalf("the counter has written %v", numbers)
		}
	}
	return len(numbers)
}

func (n namespace) awaitCount(dir string, above int) {
	n.Helper()
	n.eventually("the counter to go on", func() (string, bool) {
		now := n.count(dir)
		return fmt.Sprint(now), now > above
	})
}

// awaitNoState waits until neither the cluster nor the node has a snapshot of the namespace.
func (n namespace) awaitNoState() {
	n.Helper()
	n.eventually("the state to go", func() (string, bool) {
		left := n.kubectl("get", "snapshots", "-o", "name") + n.onNode("edera", "-n", n.name, "snapshot", "ls", "-o", "json")
		return left, !strings.Contains(left, "snapshot") && !strings.Contains(left, "pod-")
	})
}

func TestAgentSandboxKeepsItsMemory(t *testing.T) {
	n := newNamespace(t)
	n.runAgentSandbox()
	dir := n.addClaim()
	const sandbox = "sandboxes.agents.x-k8s.io/agent"
	n.apply(`{apiVersion: agents.x-k8s.io/v1beta1, kind: Sandbox, metadata: {name: agent},
  spec: {podTemplate: ` + n.keeperTemplate() + `}}`)
	n.awaitCount(dir, 1)
	setMode := func(mode string) {
		n.kubectl("patch", sandbox, "--type=merge", "-p", `{"spec": {"operatingMode": "`+mode+`"}}`)
	}
	setMode("Suspended")
	n.kubectl("wait", "--for=delete", "--timeout", patience.String(), "pod/agent")
	const phaseAndOwner = "jsonpath={.items[*].status.phase} {.items[*].metadata.ownerReferences[0].kind}"
	n.equal("the state", n.kubectl("get", "snapshots", "-o", phaseAndOwner), "Saved Sandbox")
	suspendedAt := n.count(dir)

	setMode("Running")
	n.awaitCount(dir, suspendedAt+1)
	n.equal("the program's log", n.onNode("cat", dir+"/log"), "started")
	n.awaitNoState()

	// The state goes with its owner.
	setMode("Suspended")
	n.kubectl("wait", "--for=delete", "--timeout", patience.String(), "pod/agent")
	n.kubectl("delete", sandbox)
	n.awaitNoState()
}

func TestStatefulSetKeepsItsMemory(t *testing.T) {
	n := newNamespace(t)
	dir := n.addClaim()
	n.apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db},
  spec: {selector: {matchLabels: {app: keeper}}, template: ` + n.keeperTemplate() + `}}`)
	n.awaitCount(dir, 1)
	n.kubectl("delete", "pod/db-0")
	n.awaitCount(dir, n.count(dir)+1)
	n.awaitNoState()

	// A probe's kill is no stop.
	n.onNode("touch", dir+"/sick")
	n.awaitField("pod/db-0", ".status.containerStatuses[0].restartCount", "1")
	n.await("started\nterminated\nstarted", "exec", "db-0", "--", "cat", "/data/log")
	n.awaitNoState()

	n.kubectl("delete", "pod/db-0", "--grace-period=1")
	n.await("its memory is lost", "get", "events", "--field-selector", "reason=StateNotSaved,type=Warning")
	n.kubectl("delete", "statefulset/db")
	n.kubectl("delete", "pods", "--all", "--grace-period=1")
	n.awaitNoState()
}

func TestKubectlSnapshotsAndForksAPod(t *testing.T) {
	n := newNamespace(t)
	n.apply(n.manifest("counter"))
	n.await("counting", "logs", "parent", "-c", "app")
	state := func(pod string) string {
		return n.kubectl("exec", pod, "-c", "app", "--", "cat", "/state/id", "/state/init")
	}
	want := state("parent")

	n.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: Fork, metadata: {name: branch}, spec: {pod: parent, count: 2}}`)
	n.awaitField("fork/branch", ".status.phase", "Succeeded")
	for _, child := range []string{"branch-1", "branch-2"} {
		n.equal("the state of "+child, state(child), want)
		n.equal("its name", n.kubectl("exec", child, "-c", "app", "--", "hostname"), child)
	}
	n.kubectl("delete", "fork/branch", "pod/branch-1", "pod/branch-2")

	n.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: Snapshot, metadata: {name: before}, spec: {pod: parent}}`)
	n.awaitField("snapshot/before", ".status.phase", "Saved")
	n.kubectl("delete", "pod/parent")
	n.apply(strings.Replace(n.manifest("counter"), "name: parent", "{name: again, annotations: {dev.edera/restore-from: before}}", 1))
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "pod/again")
	n.equal("the state of the restored pod", state("again"), want)
	n.kubectl("delete", "snapshot/before")
	n.awaitNoState()
}
