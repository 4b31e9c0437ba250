package controller

import (
	"context"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/pki"
)

// lasting serves a test's clean-up, when its own context has ended.
var lasting = context.Background()

// An ailment is a change to a healthy cluster, and all that the doctor must find after it.
type ailment struct {
	name          string
	objects, want []string
}

func of(texts ...string) []string { return texts }

func cilium(data string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: cilium-config}, " +
		"data: {" + data + "}}"
}

func class(fields string) string {
	return "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: edera}, " + fields + "}"
}

func labelDefault(labels string) string {
	return "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {" + labels + "}}}"
}

func quota(hard, used string) string {
	return "{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: default, name: q}, " +
		"spec: {hard: {" + hard + "}}, status: {hard: {" + hard + "}, used: {" + used + "}}}"
}

func pod(name, labels, spec string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: " + name + ", " +
		"labels: {" + labels + "}}, spec: {containers: [{name: c, image: i}], " + spec + "}}"
}

var ailments = []ailment{
	{
		"old node",
		of(node(`metadata: {name: one},
  status: {nodeInfo: {kubeletVersion: v1.31.9, containerRuntimeVersion: "containerd://2.2.5"}}`)),
		of("fault node versions: one: containerd 2.2.5|2.3 or later", "fault node versions: one: the kubelet v1.31.9"),
	},
	{
		"node without the handler",
		of(node(`metadata: {name: one}, status: {runtimeHandlers: [name: runc]}`)),
		of("fault nodes: one|lacks the handler"),
	},
	{
		"untrusted nodes",
		of(node(`metadata: {name: two, labels: {sandbox.edera.dev/runtime: "true"}}`),
			node(`metadata: {name: three}, status: {runtimeHandlers: [name: edera]}`), node(`metadata: {name: plain}`)),
		of("warning nodes: three, two: |kubectl label node NAME node-restriction.kubernetes.io/edera=true"),
	},
	{
		"another taint",
		of(node(`metadata: {name: one}, spec: {taints: [{key: gpu, effect: NoSchedule}]}`)),
		of("fault nodes: no node takes zones: one has the taint gpu:NoSchedule"),
	},
	{
		"closed port",
		of(node(`metadata: {name: one, annotations: {sandbox.edera.dev/address: "` + nodeHost + `:1"}}`)),
		of("fault node api: one: nothing listens|node_api.listen"),
	},
	{
		"bare class",
		of(class("overhead: null, scheduling: null")),
		of("fault runtime class|does not select", "warning runtime class|does not tolerate",
			"warning runtime class|overhead", "fault nodes|has the taint sandbox.edera.dev/zones"),
	},
	{
		"controller of another release, which is down",
		of(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: edera-controller, namespace: edera},
  spec: {template: {spec: {containers: [{name: controller, image: "edera-controller:v1.3.0"}]}}},
  status: {availableReplicas: 0}}`),
		of("fault controller: no replica|kubectl -n edera", "warning node api: one|1.2.0, and the controller v1.3.0"),
	},
	{
		"controller without rights",
		of(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: edera-controller},
  rules: []}`),
		of("fault admission|serviceaccount:edera:edera-controller|helm upgrade"),
	},
	{"Cilium alone", of(cilium(`kube-proxy-replacement: "true"`)), of("fault cni|socketLB.hostNamespaceOnly=true")},
	{"Cilium set right", of(cilium(`kube-proxy-replacement: "true", bpf-lb-sock-hostns-only: "true"`)), nil},
	{"Cilium beside kube-proxy", of(cilium(`kube-proxy-replacement: "false", bpf-lb-sock: "false"`)), nil},
	{
		"ambient mode",
		of(labelDefault("istio.io/dataplane-mode: ambient"),
			pod("zone", "", "runtimeClassName: edera"), pod("runc", "", ""),
			pod("out", "istio.io/dataplane-mode: none", "runtimeClassName: edera")),
		of("fault mesh: pod default/zone: Istio's ambient"),
	},
	{
		"template in ambient mode",
		of(template("pod: {labels: {istio.io/dataplane-mode: ambient}}")),
		of("fault admission: template default/base: Istio's ambient"),
	},
	{
		"Linkerd's CNI plugin",
		of(`{apiVersion: apps/v1, kind: DaemonSet,
  metadata: {name: cni, namespace: edera, labels: {k8s-app: linkerd-cni}},
  spec: {selector: {matchLabels: {a: b}},
    template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}`),
		of("warning mesh: DaemonSet edera/cni|cniEnabled=false"),
	},
	{
		"Pod Security",
		of(labelDefault("pod-security.kubernetes.io/enforce: baseline"), template("privileged: true")),
		of("fault admission: template default/base: violates PodSecurity|pod-security.kubernetes.io/enforce"),
	},
	{
		"strict namespace",
		of(labelDefault("pod-security.kubernetes.io/enforce: restricted"), quota("limits.cpu: 9", "limits.cpu: 0")),
		nil,
	},
	{"full quota", of(quota("pods: 1", "pods: 1")), of("warning admission|exceeded quota|Raise")},
	{
		"LimitRange",
		of(`{apiVersion: v1, kind: LimitRange, metadata: {namespace: default, name: l},
  spec: {limits: [{type: Container, max: {memory: 1Gi}}]}}`, template("memory: {limit: 2Gi}")),
		of("fault admission|maximum memory usage|LimitRange"),
	},
	{
		"large template",
		of(template("cpus: 8")),
		of("warning admission|no node fits the pod: one offers 4 of cpu and the pod requests 8"),
	},
}

func (p *patient) ailmentsWithServers(t *testing.T) []ailment {
	const sidecar = `[{"op": "add", "path": "/spec/initContainers",
  "value": [{"name": "istio-validation", "image": "i"}]}]`
	const noClass = `[{"op": "remove", "path": "/spec/runtimeClassName"}, {"op": "remove", "path": "/spec/overhead"}]`
	stranger := assert.Must(pki.New("stranger"))(t)
	return []ailment{
		{"refusing webhook", of(webhook(t, "")), of(`fault admission|webhook "hook.edera.test" denied`)},
		{
			"injecting webhook",
			of(webhook(t, sidecar)),
			of("fault admission|pilot.cni.enabled", "warning admission|adds istio-validation"),
		},
		{"webhook that drops the class", of(webhook(t, noClass)), of("fault admission|would not run in a zone")},
		{
			"expired certificate",
			of(secret(t, p.authority, "edera-node", "edera-node", -time.Second)),
			of("fault certificates: Secret edera/edera-node-tls|expired"),
		},
		{
			"certificate of another name",
			of(secret(t, p.authority, "edera-control", "edera-node", time.Hour)),
			of("fault certificates: Secret edera/edera-control-tls|not edera-control"),
		},
		{
			"two authorities",
			of(secret(t, stranger, "edera-node", "edera-node", 24*time.Hour)),
			of("fault certificates|do not trust each other"),
		},
	}
}
