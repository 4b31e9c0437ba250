package kubernetes

import "testing"

// A claim cannot override an annotation of its template, so the warm pod has started with an open network.
func TestClaimFromAWarmPoolIsRestricted(t *testing.T) {
	n := newNamespace(t)
	n.runAgentSandbox()
	n.kubectl("apply", "-f", "../../packaging/kubernetes/templates/admission.yaml")
	n.addCapability()
	n.apply(n.manifest("warm-pool"))
	n.awaitField("sandboxwarmpool/warm", ".status.readyReplicas", "1")
	pod := n.kubectl("get", "pods", "-o", "jsonpath={.items[0].metadata.name}")
	n.equal("what the warm pod reaches", n.sh(pod, "echo kept >/dev/shm/mark; "+probeScript), "yy")

	n.apply(`{apiVersion: extensions.agents.x-k8s.io/v1beta1, kind: SandboxClaim, metadata: {name: claim},
  spec: {warmPoolRef: {name: warm}, additionalPodMetadata: {annotations: {dev.edera/capabilities: index}}}}`)
	const granted = `.metadata.annotations.sandbox\.edera\.dev/granted`
	n.awaitField("pod/"+pod, granted, "index")
	n.equal("what the claimed pod reaches", n.sh(pod, probeScript), "yn")
	n.equal("its memory", n.sh(pod, "cat /dev/shm/mark"), "kept")
	n.contains("its proxy's certificate", n.sh(pod, `cat "$NODE_EXTRA_CA_CERTS"`), "BEGIN CERTIFICATE")

	_, err := try("", n.command("annotate", "pod/"+pod, "dev.edera/cpu=2")...)
	if err == nil {
		t.Error("an annotation that cannot apply is accepted")
	}
	n.kubectl("delete", "sandboxwarmpool/warm", "sandboxclaim/claim")
	n.eventually("the node to lose the credential", func() (string, bool) { return "it has it", !n.nodeHasToken() })
}
