package kubernetes

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

const mib = 1 << 20

func (n namespace) run(name, class, resources, script string) {
	n.Helper()
	n.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {runtimeClassName: %s, restartPolicy: Never, terminationGracePeriodSeconds: 0,
  tolerations: [{key: sandbox.edera.dev/zones, value: "true", effect: NoSchedule}],
  containers: [{name: main, image: "edera.test/busybox:latest", imagePullPolicy: Never, resources: {%s}, command: [sh, -c, %q]}]}}`, name, class, resources, script))
}

func (n namespace) number(text string) int {
	value, err := strconv.Atoi(text)
	n.must("", err)
	return value
}

func TestCapacityIsXens(t *testing.T) {
	n := newNamespace(t)
	n.equal("the node's CPUs", n.kubectl("get", "node/localhost", "-o", "jsonpath={.status.allocatable.cpu}"), "2")
	memory := resource.MustParse(n.kubectl("get", "node/localhost", "-o", "jsonpath={.status.allocatable.memory}"))
	allocatable := int(memory.Value() / mib)
	// Spares give way.
	spares := n.number(n.onNode("sh", "-c", `xl list | awk '/^edera-spare/ { sum += $3 } END { print sum + 0 }'`))
	if free := spares + n.number(n.onNode("xl", "info", "free_memory")); allocatable > free || allocatable < free*32/33-256 {
		t.Errorf("%d MiB are allocatable, and Xen has %d free", allocatable, free)
	}

	// Each asks for more than dom0 has, and their limits add up to more than the node has.
	// The scheduler adds the RuntimeClass's overhead to each request.
	overhead := resource.MustParse(n.kubectl("get", "runtimeclass/edera", "-o", "jsonpath={.overhead.podFixed.memory}"))
	request := allocatable/2 - int(overhead.Value()/mib) - 16
	resources := fmt.Sprintf("requests: {memory: %dMi}, limits: {memory: %dMi}", request, allocatable)
	for _, name := range []string{"first", "second"} {
		n.run(name, "edera", resources, "exec sleep inf")
	}
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "pods", "--all")
	n.run("third", "edera", "requests: {memory: 64Mi}", "exec sleep inf")
	n.awaitField("pod/third", ".status.conditions[0].message", "Insufficient memory")
	n.awaitField("pod/third", ".status.phase", "Pending")
}

func TestRuncPodCannotExhaustDom0(t *testing.T) {
	n := newNamespace(t)
	n.run("greedy", "null", "limits: {memory: 4Gi}", "exec dd if=/dev/zero of=/dev/null bs=2000M count=1")
	n.awaitField("pod/greedy", ".status.containerStatuses[0].state.terminated.reason", "OOMKilled")
	if kills := n.onNode("dmesg"); !strings.Contains(kills, "oom_memcg=/pods,") || strings.Contains(kills, "global_oom") {
		t.Errorf("the kill was not that of the pods' cgroup: %s", kills[max(0, len(kills)-4000):])
	}
}

func TestStatsShowTheZonesUse(t *testing.T) {
	n := newNamespace(t)
	n.run("busy", "edera", "", "dd if=/dev/zero bs=64M count=1 | { head -c1 >/dev/null; echo holding; sleep inf; }")
	n.await("holding", "logs", "busy")
	type use struct {
		CPU    struct{ UsageCoreNanoSeconds int64 }
		Memory struct{ WorkingSetBytes int64 }
	}
	right := func(u use) bool {
		return u.CPU.UsageCoreNanoSeconds > 0 && u.Memory.WorkingSetBytes >= 64*mib && u.Memory.WorkingSetBytes < 96*mib
	}
	n.eventually("the kubelet's summary", func() (string, bool) {
		// The API server will not proxy to a node on loopback.
		port := n.kubectl("get", "node/localhost", "-o", "jsonpath={.status.daemonEndpoints.kubeletEndpoint.Port}")
		text := n.kubectl("get", "--raw", "/stats/summary", "--server", "https://127.0.0.1:"+port, "--insecure-skip-tls-verify")
		var summary struct {
			Pods []struct {
				use
				PodRef     struct{ Namespace string }
				Containers []use
			}
		}
		n.must("", json.Unmarshal([]byte(text), &summary))
		for _, pod := range summary.Pods {
			if pod.PodRef.Namespace == n.name && len(pod.Containers) == 1 {
				return fmt.Sprintf("%+v", pod), right(pod.use) && right(pod.Containers[0])
			}
		}
		return text, false
	})
}
