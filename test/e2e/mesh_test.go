package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/tartest"
)

// These rules use each table, match and target that the init containers of Istio and Linkerd use.
// The proxy has the user and the group 1337.
const (
	outboundRules = `*raw
-A OUTPUT -p udp --dport 53 -m owner --gid-owner 1337 -j CT --zone 1
-A OUTPUT -p udp --dport 53 -m owner ! --gid-owner 1337 -j CT --zone 2
-A OUTPUT -p udp --sport 15053 -m owner --gid-owner 1337 -j CT --zone 2
COMMIT
*filter
-A INPUT -p 255 -j DROP
COMMIT
*nat
-N MESH
-A OUTPUT -j MESH -m comment --comment mesh
-A MESH -m owner --uid-owner 1337 -j RETURN
-A MESH -m owner --gid-owner 1337 -j RETURN
-A MESH -p tcp -m multiport --dports 4567,4568 -j RETURN
-A MESH -p udp --dport 53 -j REDIRECT --to-ports 15053
-A MESH -p tcp -j REDIRECT --to-ports 15001
`
	redirectRules = outboundRules + `-A PREROUTING -p tcp -j REDIRECT --to-ports 15006
COMMIT
`
	tproxyRules = outboundRules + `COMMIT
*mangle
-A PREROUTING -i lo -j RETURN
-A PREROUTING -m conntrack --ctstate INVALID -j DROP
-A PREROUTING -p tcp -m conntrack --ctstate RELATED,ESTABLISHED -j MARK --set-mark 1337
-A PREROUTING -p tcp -m mark ! --mark 1337 -j TPROXY --tproxy-mark 1337 --on-port 15006
-A PREROUTING -p tcp -m mark --mark 7 -j CONNMARK --save-mark
-A OUTPUT -p tcp -m connmark --mark 7 -j CONNMARK --restore-mark
COMMIT
`
	nativeRules = `table inet mesh {
	chain zones { type filter hook output priority -300; udp dport 53 ct zone set 2; udp sport 15053 ct zone set 2; }
	chain out {
		type nat hook output priority -100; skuid 1337 counter return; skgid 1337 return
		udp dport 53 redirect to :15053; tcp dport != { 4567, 4568 } redirect to :15001
	}
	chain in {
		type filter hook prerouting priority -150; iifname lo return
		ct state new meta l4proto tcp tproxy to :15006 meta mark set 1337 ct mark set meta mark
	}
}
`
	tproxyRoutes = `for v in -4 -6; do
		ip $v rule add fwmark 1337 lookup 133; ip $v route add local default dev lo table 133; done`

	meshImage = "edera.test/mesh:latest"
)

func importMeshImage(t *testing.T) {
	var extensions []tartest.Entry
	for _, path := range must(filepath.Glob("/usr/lib/x86_64-linux-gnu/xtables/lib[ix]*.so"))(t) {
		extensions = append(extensions, tartest.File(path[1:], readFile(t, path)))
	}
	programs := programLayer(t, "xtables-nft-multi", "xtables-legacy-multi", "nft", "ip")
	importImage(t, meshImage, "", programs, tartest.Layer(extensions...), probeLayer(t))
}

// netAdmin gives a container the capabilities of a mesh's init container, and no others.
func netAdmin(c *cri.ContainerConfig) {
	c.Linux.SecurityContext.Capabilities = &cri.Capability{
		DropCapabilities: []string{"ALL"}, AddCapabilities: []string{"NET_ADMIN", "NET_RAW"},
	}
}

func inProxyGroup(c *cri.ContainerConfig) {
	c.Linux.SecurityContext.RunAsUser = &cri.Int64Value{}
	c.Linux.SecurityContext.RunAsGroup = &cri.Int64Value{Value: 1337}
}

// restoring returns a script that replaces the rules of both families, with one kind of iptables.
func restoring(kind, rules string) string {
	return fmt.Sprintf(`for p in iptables ip6tables; do
		printf %%s '%s' | XTABLES_LOCKFILE=/dev/shm/lock xtables-%s-multi $p-restore; done`, rules, kind)
}

func greeting(t testing.TB, address string) string {
	t.Helper()
	conn := must((&net.Dialer{Timeout: time.Minute}).DialContext(ctx, "tcp", address))(t)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return strings.TrimSpace(string(must(io.ReadAll(conn))(t)))
}

func TestMeshInitContainer(t *testing.T) {
	long(t)
	leavesNothing(t)
	useNetwork(t, pointToPoint)
	importMeshImage(t)
	for _, kernel := range []string{config.StockKernel, config.TunedKernel} {
		t.Run(kernel, func(t *testing.T) {
			if _, err := os.Stat(filepath.Join(config.Default().Zone.KernelDir, kernel)); err != nil {
				t.Skip("the node lacks this kernel")
			}
			meshRulesRedirect(t, runPod(t, annotated("kernel-variant", kernel)))
		})
	}
}

func meshRulesRedirect(t *testing.T, p *pod) {
	four, six := p.address(t)+":80", "["+p.status(t).GetNetwork().GetAdditionalIps()[0].GetIp()+"]:80"
	equal(t, "the modules for netfilter in a pod without a mesh",
		p.output(t, "grep -cE '^(nf|x_tables|xt_|ip6?_?table)' /proc/modules || true"), "0")
	proxy := p.start(t, "exec probe sidecar", from(meshImage), netAdmin, inProxyGroup)
	proxy.awaitLog(t, "listening")
	admin := p.start(t, idle, from(meshImage), netAdmin)
	node := serveOnNode(t, "10.77.0.1")

	const flush = "*raw\nCOMMIT\n*mangle\nCOMMIT\n*nat\nCOMMIT\n"
	for _, c := range []struct{ name, install, remove string }{
		{"nft-redirect", restoring("nft", redirectRules), restoring("nft", flush)},
		{"legacy-redirect", restoring("legacy", redirectRules), restoring("legacy", flush)},
		{"native", tproxyRoutes + "; nft '" + nativeRules + "'", "nft delete table inet mesh"},
		{"nft-tproxy", restoring("nft", tproxyRules), restoring("nft", flush)},
		{"legacy-tproxy", restoring("legacy", tproxyRules), restoring("legacy", flush)},
	} {
		t.Run(c.name, func(t *testing.T) {
			// The targets are the node's own addresses, at ports where nothing listens.
			got := admin.sh(t, "set -e; "+c.install+
				"; probe greet tcp,10.77.0.1:9 tcp,[fd77::1]:9 udp,10.77.0.1:53 udp,[fd77::1]:53")
			defer admin.sh(t, "set -e; "+c.remove)
			equal(t, "what the pod reaches", got, "outbound 10.77.0.1:9\noutbound [fd77::1]:9\ndns\ndns")
			equal(t, "what the node reaches over IPv4", greeting(t, four), "inbound "+four)
			equal(t, "what the node reaches over IPv6", greeting(t, six), "inbound "+six)
			equal(t, "the address that the proxy comes from", proxy.sh(t, "wget -qO- "+node), p.address(t))
		})
	}
}

// usePlugin gives new pods the network pointToPoint, and runs a script after each ADD or DEL of it.
func usePlugin(t testing.TB, script string) {
	const path = "/usr/lib/cni/scripted"
	text := "#!/bin/sh -e\n/usr/lib/cni/ptp\nexec >&2\n" + script
	check(t, os.WriteFile(path, []byte(text), 0o755))
	t.Cleanup(func() { os.Remove(path) })
	useNetwork(t, strings.Replace(pointToPoint, `"ptp"`, `"scripted"`, 1))
}

// The rules have the shape of those that Istio's CNI plugin puts into a pod's namespace on the node.
const pluginRules = `*nat
-N ISTIO_INBOUND
-A ISTIO_INBOUND -p tcp -j REDIRECT --to-ports 15006
-A PREROUTING -j ISTIO_INBOUND
-A OUTPUT -p tcp -m owner ! --uid-owner 1337 -j REDIRECT --to-ports 15001
COMMIT
`

func TestMeshPluginIsRefused(t *testing.T) {
	long(t)
	leavesNothing(t)
	dir := t.TempDir()
	usePlugin(t, fmt.Sprintf(`cd %s; [ $CNI_COMMAND = ADD ] || exit 0; echo $CNI_NETNS >namespace
		[ ! -e rules ] || nsenter --net=$CNI_NETNS iptables-nft-restore rules`, dir))
	p := runPod(t)
	p.startWorkload(t)
	node := serveOnNode(t, "10.77.0.1")
	namespace := strings.TrimSpace(readFile(t, dir+"/namespace"))
	restore := func(rules string) {
		host(t, "sh", "-ec", `printf %s "$1" | nsenter --net=$0 iptables-legacy-restore`, namespace, rules)
	}

	restore(pluginRules)
	eventually(t, "the shim to name the mesh", func() bool {
		return strings.Contains(host(t, "nsenter", "--net="+namespace, "nft", "list", "tables"), "edera-cut-off")
	})
	contains(t, "the shim's log", readFile(t, "/var/log/containerd.log"),
		"Istio's CNI plugin, in the table nat of iptables-legacy")
	_, err := tryFetch("http://" + p.address(t))
	fails(t, err, "connection refused")
	contains(t, "the pod's attempt", p.app(t).sh(t, "wget -qO- "+node+" 2>&1 || true"), "Connection refused")

	restore("*nat\nCOMMIT\n")
	eventually(t, "the pod's network to return", func() bool {
		_, err := tryFetch("http://" + p.address(t) + "/now/")
		return err == nil
	})

	check(t, os.WriteFile(dir+"/rules", []byte(pluginRules), 0o644))
	fails(t, newPod(t).tryRun(ctx, t), "the redirect of Istio's CNI plugin")
}

const secondNetwork = `{"cniVersion": "1.0.0", "name": "second", "type": "ptp", "mtu": 9000, "ipam": {
	"type": "host-local", "dataDir": "/run/cni/networks",
	"ranges": [[{"subnet": "10.76.0.0/24"}], [{"subnet": "fd76::/64"}]]}}`

// The plugin adds net1 as Multus does, by calling another.
func TestSecondInterface(t *testing.T) {
	long(t)
	leavesNothing(t)
	usePlugin(t, "echo '"+secondNetwork+"' | CNI_IFNAME=net1 /usr/lib/cni/ptp >/dev/null")
	works := func(p *pod) {
		t.Helper()
		addresses := p.zone(t).Addresses
		equal(t, "the number of addresses", len(addresses), 4)
		equal(t, "the first", addresses[0], p.address(t))
		for i, gateway := range []string{"10.77.0.1", "fd77::1", "10.76.0.1", "fd76::1"} {
			p.gets(t, serveOnNode(t, gateway), "200 "+addresses[i])
		}
		equal(t, "the host name by the second network",
			fetch(t, "http://"+addresses[2]+"/read/proc/sys/kernel/hostname"), p.config.GetHostname())
	}
	parent := runPod(t)
	parent.startWorkload(t)
	works(parent)
	name := parent.snapshot(t)
	child := runPod(t, annotated("restore-from", name))
	child.start(t, "", serving)
	works(child)

	confined := runPod(t, restricted())
	confined.startWorkload(t)
	url := serveOnNode(t, "10.76.0.1")
	confined.cannotGet(t, url)
	confined.wasDenied(t, "tcp "+strings.TrimPrefix(url, "http://"))
}
