package kubernetes

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func (n namespace) manifest(name string) string {
	text, err := os.ReadFile("testdata/" + name + ".yaml")
	return n.must(string(text), err)
}

func TestDeploymentBehindAService(t *testing.T) {
	n := newNamespace(t)
	n.apply(n.manifest("web"))
	n.kubectl("rollout", "status", "deployment/web")
	pod := n.kubectl("get", "pods", "-o", "jsonpath={.items[0].metadata.name}")
	n.inZone(pod)
	n.equal("the projected volumes", n.sh(pod, "cd /projected; cat password name; stat -Lc ' %a %g' password; cat /var/run/secrets/kubernetes.io/serviceaccount/namespace"),
		"secret"+pod+" 440 2000\n"+n.name)
	n.contains("/etc/hosts", n.sh(pod, "cat /etc/hosts"), pod, "alias.test")
	n.equal("a sysctl", n.sh(pod, "cat /proc/sys/net/ipv4/tcp_syncookies"), "0")
	n.equal("the host port", n.onNode("curl", "-sS", "http://10.0.2.15:18080"), "first")
	n.equal("a forwarded port on 0.0.0.0", n.forwarded(pod, "8080"), "first")
	n.equal("a forwarded port on 127.0.0.1", n.forwarded(pod, "8081"), "first")

	n.apply(n.manifest("client"))
	n.kubectl("wait", "--for=condition=Complete", "--timeout", patience.String(), "job/client")
	n.equal("what a Job fetches by the Service's name", n.kubectl("logs", "job/client"), "first")

	n.kubectl("patch", "configmap/pages", "-p", `{"data": {"index.html": "second", "ready": null}}`)
	n.kubectl("annotate", "pod", pod, "hurry=yes") // The kubelet would otherwise look in a minute.
	n.awaitField("pod/"+pod, `.status.conditions[?(@.type=="Ready")].status`, "False")
	n.equal("the volume after an update", n.sh(pod, "ls /www; cat /www/index.html"), "index.html\nsecond")

	n.kubectl("debug", pod, "--image", "edera.test/busybox:latest", "--image-pull-policy", "Never", "--profile", "general",
		"--target", "web", "--container", "debug", "--", "ps")
	n.await("httpd -f", "logs", pod, "-c", "debug")

	n.sh(pod, "rm /state/alive")
	n.awaitField("pod/"+pod, ".status.containerStatuses[0].restartCount", "1")
	n.await("2", "exec", pod, "--", "grep", "-c", "started", "/state/log")
}

func (n namespace) forwarded(pod, port string) string {
	argv := n.command("port-forward", pod, ":"+port)
	cmd := exec.CommandContext(n.Context(), argv[0], argv[1:]...)
	output, _ := cmd.StdoutPipe() // Fails only after Start.
	n.must("", cmd.Start())
	n.Cleanup(func() { _ = cmd.Wait() }) // It is killed.
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(n.must(bufio.NewReader(output).ReadString('\n')))
	request, _ := http.NewRequestWithContext(n.Context(), http.MethodGet, "http://"+address, nil)
	resp, err := (&http.Client{Timeout: patience}).Do(request)
	n.must("", err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	return n.must(string(page), err)
}

func TestVolumesAndTerminationMessage(t *testing.T) {
	n := newNamespace(t)
	n.Cleanup(func() { n.onNode("rm", "-rf", "/var/tmp/edera-host-path") })
	n.apply(n.manifest("volumes"))
	n.awaitField("pod/volumes", ".status.phase", "Failed")
	n.equal("the termination message", n.kubectl("get", "pod/volumes", "-o", `jsonpath={.status.containerStatuses[?(@.name=="first")].state.terminated.message}`), "why")
	n.contains("what the first has seen", n.kubectl("logs", "volumes", "-c", "first"), "init\nsecond\n65536\n", "No space left")
	n.equal("what the second has seen", n.kubectl("logs", "volumes", "-c", "second"), "init\nfirst")
	n.equal("the file on the host", n.onNode("cat", "/var/tmp/edera-host-path/f"), "init")
}

func TestRestoreByAnnotation(t *testing.T) {
	n := newNamespace(t)
	parent := n.manifest("counter")
	n.apply(parent)
	n.await("counting", "logs", "parent")
	identity := n.sh("parent", "echo before >/state/note; cat /state/init /state/id")
	n.onNode("edera", "-n", n.name, "snapshot", "create", "parent", "warm")
	n.Cleanup(func() { n.onNode("edera", "-n", n.name, "snapshot", "rm", "warm") })
	n.sh("parent", "echo after >/state/note")

	n.apply(strings.Replace(parent, "name: parent", "name: child\n  annotations: {dev.edera/restore-from: warm}", 1))
	n.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "pod/child")
	n.equal("the runs of the init container, and the process", n.sh("child", "cat /state/init /state/id"), identity)
	n.equal("the child's emptyDir and downward API", n.sh("child", "cat /state/note /about/name"), "before\nchild")
	n.contains("the child's /etc/hosts", n.sh("child", "cat /etc/hosts"), n.kubectl("get", "pod/child", "-o", "jsonpath={.status.podIP}")+"\tchild")
	const token = "cat /var/run/secrets/kubernetes.io/serviceaccount/token"
	if n.sh("child", token) == n.sh("parent", token) {
		t.Error("the child has its parent's token")
	}
	n.await("tick", "logs", "child")

	// The kubelet makes the sandbox again, which must not take the pod back in time.
	n.onNode("sh", "-c", `xl destroy "edera-$(crictl pods -q --namespace "$0" --name child | cut -c1-13)"`, n.name)
	n.await("would undo all that it has done", "events", "--for", "pod/child")
}

// inZone wants a pod to run on another kernel than dom0's.
func (n namespace) inZone(pod string) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	n.equal("whether the pod's kernel is dom0's", fmt.Sprint(n.sh(pod, bootID) == n.onNode("sh", "-c", bootID)), "false")
}
