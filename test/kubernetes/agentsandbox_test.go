package kubernetes

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

const agentSandbox = "sigs.k8s.io/agent-sandbox"

// The Kubernetes SIG's controller makes ordinary pods, so it needs only the RuntimeClass.
func TestAgentSandboxOfTheSIG(t *testing.T) {
	n, bin := newNamespace(t), t.TempDir()
	const version = "@v1.0.13"
	var module struct{ Dir string }
	n.must("", json.Unmarshal([]byte(n.must(try("", "go", "-C", bin, "mod", "download", "-json", agentSandbox+version))), &module))
	n.must(try("", "env", "GOBIN="+bin, "go", "install", "-ldflags=-s", agentSandbox+"/cmd/agent-sandbox-controller"+version))
	definition := module.Dir + "/k8s/crds/agents.x-k8s.io_sandboxes.yaml"
	n.kubectl("apply", "--server-side", "-f", definition)
	t.Cleanup(func() { n.kubectl("delete", "-f", definition) })
	n.awaitField("crd/sandboxes.agents.x-k8s.io", `.status.conditions[?(@.type=="Established")].status`, "True")

	controller := exec.CommandContext(t.Context(), bin+"/agent-sandbox-controller", "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	controller.Stderr = os.Stderr
	n.must("", controller.Start())
	t.Cleanup(func() { _ = controller.Wait() }) // It has been killed.

	const sandbox = "sandboxes.agents.x-k8s.io/agent"
	n.apply(n.manifest("agent-sandbox"))
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), sandbox)
	n.inZone("agent")
	n.contains("the node's zones", n.onNode("edera", "ls", "-n", n.name), "agent")
	n.kubectl("patch", sandbox, "--type=merge", "-p", `{"spec": {"operatingMode": "Suspended"}}`)
	n.kubectl("wait", "--for=delete", "--timeout", patience.String(), "pod/agent")
}
