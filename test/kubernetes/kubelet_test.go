package kubernetes

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// awaitReady waits for all pods of the namespace.
func (n namespace) awaitReady() {
	n.Helper()
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "pods", "--all")
}

// domainOf returns the name of a pod's domain in Xen.
func (n namespace) domainOf(pod string) string {
	n.Helper()
	var zones []struct{ Name, Domain, State string }
	n.must("", json.Unmarshal([]byte(n.onNode("edera", "ls", "-n", n.name, "-o", "json")), &zones))
	for _, z := range zones {
		if z.Name == pod && z.State != "stopped" {
			return z.Domain
		}
	}
	n.Fatalf("the pod %s has no zone", pod)
	return ""
}

// diskUse is a filesystem or a volume in the kubelet's summary.
type diskUse struct {
	Name      string
	UsedBytes int
}

// podSummary is what the kubelet reports of one pod.
type podSummary struct {
	PodRef     struct{ Namespace, Name string }
	CPU        struct{ UsageCoreNanoSeconds int64 }
	Containers []struct{ Rootfs diskUse }
	Volume     []diskUse
}

// askKubelet goes to the kubelet directly, because the API server will not proxy to a node on loopback.
func (n namespace) askKubelet(path string) (string, error) {
	n.Helper()
	port := n.kubectl("get", "node/localhost", "-o", "jsonpath={.status.daemonEndpoints.kubeletEndpoint.Port}")
	server := "--server=https://127.0.0.1:" + port
	return try("", n.command("get", "--raw", path, server, "--insecure-skip-tls-verify")...)
}

// summaryOf returns the zero value while the kubelet's summary lacks the pod.
func (n namespace) summaryOf(pod string) podSummary {
	n.Helper()
	text := n.must(n.askKubelet("/stats/summary"))
	var summary struct{ Pods []podSummary }
	n.must("", json.Unmarshal([]byte(text), &summary))
	for _, p := range summary.Pods {
		if p.PodRef.Namespace == n.name && p.PodRef.Name == pod {
			return p
		}
	}
	return podSummary{}
}

func TestPausedZoneHoldsUpNoList(t *testing.T) {
	n := newNamespace(t)
	n.run("stopped", "edera", "", "exec sleep inf")
	n.run("other", "edera", "", "while sleep 1; do :; done")
	n.awaitReady()
	domain := n.domainOf("stopped")
	n.onNode("xl", "pause", domain)
	defer n.onNode("xl", "unpause", domain)

	// The limit only tells an answer from a wait for the zone, which would take two minutes.
	for _, list := range []string{"statsp", "stats", "metricsp"} {
		text := n.onNode("crictl", "--timeout", "1m", list, "-o", "json")
		n.contains("crictl "+list, text, `"other"`, `"stopped"`)
	}
	n.contains("edera ls", n.onNode("timeout", "60", "edera", "ls", "-n", n.name), "other", "paused")
	before := n.summaryOf("other").CPU.UsageCoreNanoSeconds
	n.eventually("the other pod's figures to go on", func() (string, bool) {
		now := n.summaryOf("other").CPU.UsageCoreNanoSeconds
		return fmt.Sprint(now), before > 0 && now > before
	})
	n.equal("the paused pod in the kubelet's summary", n.summaryOf("stopped").PodRef.Name, "stopped")
}

func TestZoneThatFallsSilentIsEnded(t *testing.T) {
	n := newNamespace(t)
	// Without the device of its control link, the zone can never answer again.
	const script = "sleep 5; echo vif-0 >/sys/bus/xen/drivers/vif/unbind; exec sleep inf"
	n.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: silent}, spec: {runtimeClassName: edera,
  restartPolicy: Never, containers: [{name: main, image: "edera.test/busybox:latest", imagePullPolicy: Never,
    securityContext: {privileged: true}, command: [sh, -ec, %q]}]}}`, script))
	n.awaitReady()
	domain := n.domainOf("silent")
	n.awaitField("pod/silent", ".status.phase", "Failed")
	log := n.onNode("grep", "the zone has ended.*"+domain, "/var/log/containerd.log")
	n.contains("containerd's log", log, "the zone hung")
}

func TestPodWithAnEarlierAttemptOutlivesContainerd(t *testing.T) {
	const restarts = ".status.containerStatuses[0].restartCount"
	n := newNamespace(t)
	n.apply(`{apiVersion: v1, kind: Pod, metadata: {name: again}, spec: {runtimeClassName: edera,
  terminationGracePeriodSeconds: 0,
  containers: [{name: main, image: "edera.test/busybox:latest", imagePullPolicy: Never, command: [sleep, inf]}]}}`)
	n.awaitReady()
	n.onNode("xl", "destroy", n.domainOf("again"))
	n.awaitField("pod/again", restarts, "1")
	n.awaitReady()
	domain := n.domainOf("again")

	n.onNode("sv", "restart", "/etc/service/containerd")
	var pods struct {
		Items []struct {
			Metadata  struct{ Attempt int }
			CreatedAt int64 `json:",string"`
		}
	}
	n.eventually("containerd", func() (string, bool) {
		text, err := try("", "devnode", "run",
			"crictl", "-r", "unix:///run/edera/kubelet.sock", "pods", "--namespace", n.name, "-o", "json")
		return fmt.Sprint(text, err), err == nil && json.Unmarshal([]byte(text), &pods) == nil
	})
	created := map[int]int64{}
	for _, pod := range pods.Items {
		created[pod.Metadata.Attempt] = pod.CreatedAt
	}
	if created[0] <= 0 || created[1] <= created[0] {
		t.Errorf("the kubelet is told that the pod's attempts were created at %v", created)
	}

	// A kubelet that starts reads the state of every pod afresh. It has done so once it has run a new one.
	n.restartKubelet()
	n.run("later", "edera", "", "exec sleep inf")
	n.awaitReady()
	n.equal("the pod's domain", n.domainOf("again"), domain)
	n.equal("the restarts", n.kubectl("get", "pod/again", "-o", "jsonpath={"+restarts+"}"), "1")
}

func (n namespace) restartKubelet() {
	n.Helper()
	n.onNode("sv", "-w", "60", "restart", "/etc/service/kubelet")
	n.eventually("the kubelet", func() (string, bool) {
		text, err := n.askKubelet("/healthz")
		return fmt.Sprint(text, err), strings.HasPrefix(text, "ok")
	})
}
