package kubernetes

import "testing"

func TestSandboxInAStrictNamespace(t *testing.T) {
	n := newNamespace(t)
	n.kubectl("label", "namespace", n.name, "pod-security.kubernetes.io/enforce=restricted")
	n.kubectl("create", "quota", "compute", "--hard=pods=1,requests.cpu=2,limits.cpu=2,requests.memory=2Gi,limits.memory=4Gi")
	n.kubectl("create", "configmap", "settings", "--from-literal=model=large")
	n.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: base}, spec: {
  image: "edera.test/busybox:latest", virtBackend: pvh,
  pod: {volumes: [{name: settings, configMap: {name: settings}}], volumeMounts: [{name: settings, mountPath: /settings}]}}}`)
	sandbox := func(name string) {
		n.apply(`{apiVersion: sandbox.edera.dev/v1alpha1, kind: Sandbox, metadata: {name: ` + name + `}, spec: {template: base}}`)
	}
	sandbox("first")
	n.awaitField("sbx/first", ".status.phase", "Running")
	n.equal("the user", n.sh("first-0", "touch /etc/mine && chown 1000 /etc/mine && id -u"), "0")
	n.equal("the volume", n.sh("first-0", "cat /settings/model; touch /settings/new 2>/dev/null || echo ' is read-only'"), "large is read-only")

	sandbox("second")
	n.awaitField("sbx/second", ".status.conditions[*].message", "exceeded quota")
	n.kubectl("delete", "sbx/first")
	n.awaitField("sbx/second", ".status.phase", "Running")

	// Without the controller's help, Kubernetes would wait for half of the pod's grace period.
	n.kubectl("delete", "namespace", n.name, "--timeout", patience.String())
}
