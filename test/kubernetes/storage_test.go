package kubernetes

import (
	"archive/tar"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	storeDir = "/var/lib/edera/store"
	gib      = 1 << 30
)

// storeSpace returns the size of the store and its free space, in bytes.
func (n namespace) storeSpace() (size, free int) {
	n.Helper()
	fields := strings.Fields(n.onNode("stat", "-f", "-c", "%S %b %a", storeDir))
	return n.number(fields[0]) * n.number(fields[1]), n.number(fields[0]) * n.number(fields[2])
}

// runWithScratch runs a pod with an emptyDir at /scratch, and a subPath of it at /part.
func (n namespace) runWithScratch(name, sizeLimit, resources, script string) {
	n.Helper()
	n.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {runtimeClassName: edera,
  restartPolicy: Never, terminationGracePeriodSeconds: 0, volumes: [{name: scratch, emptyDir: {sizeLimit: %s}}],
  initContainers: [{name: first, image: "edera.test/busybox:latest", imagePullPolicy: Never,
    command: [touch, /part/made], volumeMounts: [{name: scratch, mountPath: /part, subPath: part}]}],
  containers: [{name: main, image: "edera.test/busybox:latest", imagePullPolicy: Never, resources: {%s},
    command: [sh, -ec, %q],
    volumeMounts: [{name: scratch, mountPath: /scratch}, {name: scratch, mountPath: /part, subPath: part}]}]}}`,
		name, sizeLimit, resources, script))
}

func write(path string, mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/zero of=%s bs=1M count=%d conv=fsync; ", path, mebibytes)
}

func TestEphemeralStorageIsTheStore(t *testing.T) {
	n := newNamespace(t)
	size, _ := n.storeSpace()
	text := n.kubectl("get", "node/localhost", "-o", "jsonpath={.status.capacity.ephemeral-storage}")
	capacity := resource.MustParse(text)
	n.equal("the node's ephemeral storage", fmt.Sprint(capacity.Value()), fmt.Sprint(size))

	// The pod gets three times zone.disk. Allocating that takes no time, and nothing of the store.
	n.run("large", "edera", "requests: {ephemeral-storage: 30Gi}", "exec sleep inf")
	n.awaitReady()
	n.sh("large", "fallocate -l 30G /large && dd if=/dev/urandom of=/large bs=1M count=1 seek=30719 conv=fsync,notrunc")
	n.eventually("the kubelet to see the file", func() (string, bool) {
		containers := n.summaryOf("large").Containers
		return fmt.Sprint(containers), len(containers) == 1 && containers[0].Rootfs.UsedBytes/mib == 30*gib/mib
	})
}

func TestEphemeralStorageLimitsHold(t *testing.T) {
	n := newNamespace(t)
	const limit, rest = "limits: {ephemeral-storage: 32Mi}", "exec sleep inf"
	n.run("root", "edera", limit, write("/file", 40)+rest)
	n.runWithScratch("volume", "16Mi", "", write("/part/file", 20)+rest)
	n.runWithScratch("within", "16Mi", limit,
		"test -e /scratch/part/made; "+write("/file", 12)+write("/scratch/file", 8)+rest)

	n.awaitField("pod/root", ".status.message", "exceeds the total limit of containers 32Mi")
	n.awaitField("pod/volume", ".status.message", `Usage of EmptyDir volume "scratch" exceeds the limit "16Mi"`)
	n.eventually("the kubelet to see what the third pod has written", func() (string, bool) {
		pod := n.summaryOf("within")
		scratch := func(v diskUse) bool { return v.Name == "scratch" && v.UsedBytes/mib == 8 }
		root := len(pod.Containers) == 1 && pod.Containers[0].Rootfs.UsedBytes/mib == 12
		return fmt.Sprintf("%+v", pod), root && slices.ContainsFunc(pod.Volume, scratch)
	})
	n.equal("the pod within its limits", n.kubectl("get", "pod/within", "-o", "jsonpath={.status.phase}"), "Running")

	// Neither its root filesystem nor its volume is above a limit now, but their sum is.
	n.sh("within", write("/more", 16))
	n.awaitField("pod/within", ".status.message", "exceeds the total limit of containers 32Mi")
	n.kubectl("delete", "pods", "--all")
	n.eventually("the gauges to go", func() (string, bool) {
		left := n.onNode("sh", "-c", "ls "+storeDir+"/emptydirs; grep emptydirs /proc/self/mountinfo; true")
		return left, left == ""
	})
}

// archive returns a tar file with the given names and contents.
func (n namespace) archive(pairs ...string) string {
	n.Helper()
	var text strings.Builder
	w := tar.NewWriter(&text)
	for pair := range slices.Chunk(pairs, 2) {
		n.must("", w.WriteHeader(&tar.Header{Name: pair[0], Mode: 0o644, Size: int64(len(pair[1]))}))
		_, err := w.Write([]byte(pair[1]))
		n.must("", err)
	}
	n.must("", w.Close())
	return text.String()
}

// importImage gives the node a new image with one file, and converts it into the store.
func (n namespace) importImage(name string) {
	n.Helper()
	layer := n.archive("file", rand.Text())
	config := fmt.Sprintf(`{"architecture": "amd64", "os": "linux",
  "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`,
		sha256.Sum256([]byte(layer)))
	manifest := fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name)
	image := n.archive("layer.tar", layer, "config.json", config, "manifest.json", manifest)
	n.must(try(image, "devnode", "run",
		"ctr", "-n", "k8s.io", "images", "import", "--local", "--snapshotter", "edera", "-"))
}

// pinImages keeps the kubelet from collecting the node's present images until the test ends.
func (n namespace) pinImages() {
	n.Helper()
	const label = "io.cri-containerd.pinned"
	names := n.onNode("ctr", "-n", "k8s.io", "images", "ls", "-q", `name~="/",labels."`+label+`"!=pinned`)
	set := func(value string) {
		const script = `label=$1; shift; for name; do ctr -n k8s.io images label "$name" "$label"; done`
		n.onNode(append([]string{"sh", "-ec", script, "sh", label + "=" + value}, strings.Fields(names)...)...)
	}
	n.Cleanup(func() { set("") })
	set("pinned")
	// The node cannot pull its images again, so the test must not go on unless they are safe.
	n.eventually("CRI to see the pins", func() (string, bool) {
		images := n.onNode("crictl", "images", "-o", "json")
		return images, strings.Contains(images, `"pinned": true`) && !strings.Contains(images, `"pinned": false`)
	})
}

// restartKubeletCutOff keeps the new kubelet from the API server for several of its checks of the filesystems.
func (n namespace) restartKubeletCutOff() {
	n.Helper()
	server, err := url.Parse(n.kubectl("config", "view", "--minify", "-o", "jsonpath={..server}"))
	n.must("", err)
	rule := []string{"OUTPUT", "-o", "lo", "-p", "tcp", "--dport", server.Port(), "-j", "REJECT"}
	n.onNode(append([]string{"iptables", "-I"}, rule...)...)
	defer n.onNode(append([]string{"iptables", "-D"}, rule...)...)
	n.onNode("sv", "-w", "60", "restart", "/etc/service/kubelet")
	time.Sleep(time.Minute)
}

func TestFullStoreIsPressureButEvictsNothing(t *testing.T) {
	const filler, unused = storeDir + "/test-filler", "edera.test/unused:latest"
	const pressure = `.status.conditions[?(@.type=="DiskPressure")].status`
	n := newNamespace(t)
	n.run("worker", "edera", "", "echo work >/work; exec sleep inf")
	n.awaitReady()
	n.pinImages()
	n.importImage(unused)

	// The pod must outlive a start of the kubelet on a full store. The restarts also spare the test two
	// waits: for the image to be old enough, and for the condition to lapse.
	t.Cleanup(func() {
		n.onNode("rm", "-f", filler)
		n.restartKubelet()
		n.awaitField("node/localhost", pressure, "False")
	})
	size, free := n.storeSpace()
	n.onNode("fallocate", "-l", fmt.Sprint(free-size/14), filler)
	n.restartKubeletCutOff()
	n.awaitField("node/localhost", pressure, "True")
	n.awaitField("node/localhost", ".spec.taints[*].key", "node.kubernetes.io/disk-pressure")
	n.eventually("the unused image to be collected", func() (string, bool) {
		images := n.onNode("ctr", "-n", "k8s.io", "images", "ls", "-q")
		return images, !strings.Contains(images, unused)
	})
	n.equal("the pod's work", n.sh("worker", "cat /work"), "work")
}
