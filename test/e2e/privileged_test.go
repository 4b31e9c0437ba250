package e2e

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/tartest"
)

var library = regexp.MustCompile(`/\S+`)

// programLayer has programs of dom0 in /usr/bin, with their libraries.
func programLayer(t testing.TB, programs ...string) []byte {
	var entries []tartest.Entry
	seen := map[string]bool{}
	for _, program := range programs {
		path := must(exec.LookPath(program))(t)
		entries = append(entries, tartest.File("usr/bin/"+program, readFile(t, path)).Mode(0o755))
		for _, file := range library.FindAllString(host(t, "ldd", path), -1) {
			if !seen[file] {
				seen[file] = true
				entries = append(entries, tartest.File("usr"+strings.TrimPrefix(file, "/usr"), readFile(t, file)).Mode(0o755))
			}
		}
	}
	return tartest.Layer(entries...)
}

// The cgroup is split first, as the entry points of Docker's and kind's images do.
const innerContainer = `set -e
	mkdir /sys/fs/cgroup/init; xargs -n1 </sys/fs/cgroup/cgroup.procs >/sys/fs/cgroup/init/cgroup.procs 2>/dev/null || true
	cd /work; mkdir lower upper work rootfs; cp -a /usr /bin /lib /lib64 lower
	mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay rootfs
	runc spec; sed -i 's/"terminal": true/"terminal": false/; s/^\t*"sh"$/"sh", "-c", "hostname; echo $$"/' config.json
	runc run inner`

func TestPrivilegedContainer(t *testing.T) {
	long(t)
	leavesNothing(t)
	const image = "edera.test/privileged:latest"
	importImage(t, image, "", programLayer(t, "nft", "runc"))
	p := runPod(t, privilegedPod)
	c := p.start(t, idle, from(image), privileged, mounted(p.dir(t).emptyDir(t, "work"), "/work"))
	// The links of zones are left out, because a spare may boot at any moment.
	onHost := func() string {
		return host(t, "sh", "-c", `nft list tables
			ip -o link | cut -d: -f2 | grep -v '^ vif'
			ip netns list -q 2>/dev/null
			grep -c overlay /proc/mounts || true`)
	}
	before := onHost()

	c.sh(t, `set -e; ip link add br7 type bridge; ip link add inner type veth; ip link set inner master br7
		nft add table ip mine; nft add chain ip mine out '{ type nat hook postrouting priority 100; }'; nft add rule ip mine out oifname eth0 masquerade
		truncate -s 1M /work/disk; losetup -f /work/disk; : </dev/net/tun`)
	contains(t, "the zone's rules", c.sh(t, "nft list ruleset; ip link"), "masquerade", "master br7")
	equal(t, "the output of a container within", c.sh(t, innerContainer), "runc\n1")
	equal(t, "the host's rules, links and mounts", onHost(), before)
	equal(t, "the host's disks in the container", c.sh(t, "grep -c ' vd' /proc/partitions || true"), "0")
}

func TestGreedyWorkloadLeavesTheAgentAlone(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t, podLimit(128*mib))
	hog := p.start(t, `for i in $(seq 20); do while :; do :; done & done; echo started; while :; do (`+touch(200)+`); done`, func(c *cri.ContainerConfig) {
		c.Linux.Resources = &cri.LinuxContainerResources{CpuShares: 262144}
	})
	hog.awaitLog(t, "started")
	eventually(t, "an OOM kill", func() bool {
		return hog.stats(t).GetMemory() != nil && strings.Contains(hog.log(t, "stderr"), "Killed")
	})
	must(runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: hog.id}))(t)
	equal(t, "the next container", p.output(t, "echo alive"), "alive")
}
