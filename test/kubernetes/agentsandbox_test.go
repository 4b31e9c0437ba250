package kubernetes

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
)

const agentSandbox = "sigs.k8s.io/agent-sandbox"

// runAgentSandbox runs the Kubernetes SIG's controller, with its warm pools, until the test ends.
func (n namespace) runAgentSandbox() {
	n.Helper()
	const version = "@v1.0.13"
	bin := n.TempDir()
	var module struct{ Dir string }
	download := n.must(try("", "go", "-C", bin, "mod", "download", "-json", agentSandbox+version))
	n.must("", json.Unmarshal([]byte(download), &module))
	program := agentSandbox + "/cmd/agent-sandbox-controller" + version
	n.must(try("", "env", "GOBIN="+bin, "go", "install", "-ldflags=-s", program))
	definitions := module.Dir + "/k8s/crds"
	n.kubectl("apply", "--server-side", "-f", definitions)
	n.Cleanup(func() { n.kubectl("delete", "-f", definitions) })
	n.kubectl("wait", "--for=condition=Established", "--timeout", patience.String(), "-f", definitions)

	controller := exec.CommandContext(n.Context(), bin+"/agent-sandbox-controller",
		"--extensions", "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	controller.Stderr = os.Stderr
	n.must("", controller.Start())
	n.Cleanup(func() { _ = controller.Wait() }) // It has been killed.
}

// The Kubernetes SIG's controller makes ordinary pods, so it needs only the RuntimeClass.
func TestAgentSandboxOfTheSIG(t *testing.T) {
	n := newNamespace(t)
	n.runAgentSandbox()
	const sandbox = "sandboxes.agents.x-k8s.io/agent"
	n.apply(n.manifest("agent-sandbox"))
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), sandbox)
	n.inZone("agent")
	n.contains("the node's zones", n.onNode("edera", "ls", "-n", n.name), "agent")
	n.kubectl("patch", sandbox, "--type=merge", "-p", `{"spec": {"operatingMode": "Suspended"}}`)
	n.kubectl("wait", "--for=delete", "--timeout", patience.String(), "pod/agent")
}
