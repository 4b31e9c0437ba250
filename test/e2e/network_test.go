package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// nodeAddress is dom0's on the pods' bridge.
const nodeAddress = "10.88.0.1"

func tryFetch(url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	resp, err := (&http.Client{Timeout: 3 * patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func fetch(t testing.TB, url string) string {
	t.Helper()
	return must(tryFetch(url))(t)
}

// serveHTTP serves until the end of the test, and returns the URL.
func serveHTTP(t testing.TB, listener net.Listener, handler http.Handler) string {
	server := &http.Server{ReadHeaderTimeout: patience, Handler: handler}
	go server.Serve(listener) //nolint:errcheck // Ends with Close.
	t.Cleanup(func() { server.Close() })
	return "http://" + listener.Addr().String()
}

// beforeBridge binds an address that dom0 may not have yet, because a bridge comes only with its first pod.
var beforeBridge = net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
	var refused error
	err := socket.Control(func(fd uintptr) {
		refused = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
	})
	return errors.Join(err, refused)
}}

func listen(t testing.TB, address string) net.Listener {
	t.Helper()
	return must(beforeBridge.Listen(ctx, "tcp", address))(t)
}

// serveOnNode starts a server in dom0 that answers with its client's address.
func serveOnNode(t testing.TB, address string) (url string) {
	t.Helper()
	return serveHTTP(t, listen(t, net.JoinHostPort(address, "0")), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, peer)
	}))
}

// serveText answers each request on the pods' network with a text, for the rest of the test.
func serveText(t testing.TB, text string) (url string) {
	return serveHTTP(t, listen(t, nodeAddress+":0"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, text)
	}))
}

// serve starts a container that answers on a port with text.
func (p *pod) serve(t testing.TB, port int, text string) *container {
	t.Helper()
	c := p.start(t, fmt.Sprintf("printf %s >/var/www/index.html; httpd -p %d -h /var/www && echo listening; %s", text, port, idle))
	c.awaitLog(t, "listening")
	return c
}

func (f fixture) network(t *testing.T) {
	address := f.address(t)
	contains(t, "the pod's addresses", f.shell.sh(t, "ip -o -4 address show eth0"), " "+address+"/16 ")
	contains(t, "the pod's routes", f.shell.sh(t, "ip route"), "default via "+nodeAddress)
	equal(t, "the pod's interfaces", f.shell.sh(t, "ls /sys/class/net | xargs"), "eth0 lo")
	equal(t, "the address that dom0 sees", f.shell.sh(t, "wget -qO- "+serveOnNode(t, nodeAddress)), address)

	defer f.serve(t, 80, "zone").remove(t)
	equal(t, "what dom0 fetches", fetch(t, "http://"+address), "zone")
	equal(t, "what another container fetches", f.shell.sh(t, "wget -qO- http://127.0.0.1"), "zone")

	port := 8000 + len(f.mode) // The two modes share the runc pod.
	peer := f.oracle.serve(t, port, "runc")
	defer peer.remove(t)
	equal(t, "what a runc pod fetches", peer.sh(t, "wget -qO- http://"+address), "zone")
	equal(t, "what the zone fetches from it", f.shell.sh(t, fmt.Sprintf("wget -qO- http://%s:%d", f.oracle.address(t), port)), "runc")
}

func (f fixture) portForward(t *testing.T) {
	c := f.start(t, "printf hello >/var/www/index.html; cd /var/www; httpd -p 127.0.0.1:81 && httpd -p 0.0.0.0:82 && httpd -p [::1]:83 && echo listening; "+idle)
	defer c.remove(t)
	c.awaitLog(t, "listening")
	var output buffer
	crictl := exec.CommandContext(t.Context(), "crictl", "port-forward", f.id, ":81", ":82", ":83")
	crictl.Stdout, crictl.Stderr = &output, &output
	check(t, crictl.Start())
	t.Cleanup(func() { _ = crictl.Wait() }) // It is killed.
	output.await(t, "-> 83")
	addresses := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(output.String(), -1)
	equal(t, "the number of ports", len(addresses), 3)
	for _, address := range addresses {
		equal(t, "the page", fetch(t, "http://"+address), "hello")
	}
}

// sendsOnlyAsItself has root in the zone send from another address.
func sendsOnlyAsItself(t *testing.T, root *container) {
	conn := must(new(net.ListenConfig).ListenPacket(ctx, "ip4:icmp", nodeAddress))(t)
	defer conn.Close()
	root.sh(t, fmt.Sprintf(`ip address add 10.88.200.200/32 dev eth0
		ping -c1 -W1 -I 10.88.200.200 %[1]s; ping -c1 -W60 -I %[2]s %[1]s`, nodeAddress, root.pod.address(t)))
	check(t, conn.SetReadDeadline(time.Now().Add(patience)))
	_, sender, err := conn.ReadFrom(make([]byte, 1500))
	check(t, err)
	equal(t, "the first sender to get through", sender.String(), root.pod.address(t))
}

// The namespace is made by hand, in the style of Calico, and has both families. This
// shows that a real zone can use such routes, and that the shim restores the namespace.
func TestRoutedNamespace(t *testing.T) {
	long(t)
	leavesNothing(t)
	ns := uniqueName(t)
	host(t, "ip", "netns", "add", ns)
	defer host(t, "ip", "netns", "del", ns)
	host(t, "sh", "-ec", `
		ip link add vtest mtu 1400 type veth peer eth0 mtu 1400 netns $0
		ip link set vtest address ee:ee:ee:ee:ee:ee up
		ip address add 10.99.0.1/32 dev vtest; ip route add 10.99.0.2/32 dev vtest
		ip address add fd99::1/64 dev vtest nodad
		ip -n $0 link set eth0 up
		ip -n $0 address add 10.99.0.2/32 dev eth0; ip -n $0 address add fd99::2/64 dev eth0 nodad
		ip -n $0 route add 169.254.1.1 dev eth0 scope link; ip -n $0 route add default via 169.254.1.1
		ip -n $0 link add tunl0 type dummy
		ip -n $0 neigh add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0`, ns)
	// Only the kernel can give a local route its metric of 0.
	state := func() string {
		return host(t, "sh", "-c", "ip -n $0 route show table all | grep -v fe80: | sed '/^local/s/metric [0-9]*//' | sort; ip -n $0 rule", ns)
	}
	before := state()

	script := fmt.Sprintf("httpd -p [fd99::2]:80 && cat /sys/class/net/eth0/mtu; wget -qO- %s; echo; wget -qO- %s", serveOnNode(t, "10.99.0.1"), serveOnNode(t, "fd99::1"))
	out := must(ctrRun(t, "--snapshotter", "edera", "--with-ns", "network:/run/netns/"+ns, busybox, uniqueName(t), "sh", "-c", script))(t)
	equal(t, "the MTU and the addresses that dom0 sees", out, "1400\n10.99.0.2\nfd99::2")
	equal(t, "the namespace afterwards", state(), before)
}

const pointToPoint = `{"cniVersion": "1.0.0", "name": "dual", "plugins": [{"type": "ptp", "mtu": 1450, "ipam": {
	"type": "host-local", "dataDir": "/run/cni/networks", "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
	"ranges": [[{"subnet": "10.77.0.0/24"}], [{"subnet": "fd77::/64"}]]}}]}`

// useNetwork gives new pods a network named "dual" in place of the node's own, until the end of the test.
func useNetwork(t testing.TB, config string) {
	const path = "/etc/cni/net.d/00-test.conflist"
	await := func(want bool) {
		eventually(t, "containerd to read the network", func() bool {
			info := must(runtime.Status(ctx, &cri.StatusRequest{Verbose: true}))(t).GetInfo()
			return strings.Contains(info["cniconfig"], `"Name":"dual"`) == want
		})
	}
	t.Cleanup(func() { os.Remove(path); await(false) })
	check(t, os.WriteFile(path, []byte(config), 0o644))
	await(true)
}

func TestDualStackPlugin(t *testing.T) {
	long(t)
	leavesNothing(t)
	useNetwork(t, pointToPoint)
	p := runPod(t)
	four, six := p.address(t), p.status(t).GetNetwork().GetAdditionalIps()[0].GetIp()
	c := p.start(t, fmt.Sprintf("printf zone >/var/www/index.html; cd /var/www; httpd -p %s:80 && httpd -p [%s]:80 && echo listening; %s", four, six, idle))
	c.awaitLog(t, "listening")
	equal(t, "what dom0 fetches", fetch(t, "http://"+four)+fetch(t, "http://["+six+"]"), "zonezone")
	equal(t, "the addresses that dom0 sees", c.sh(t, "wget -qO- "+serveOnNode(t, "10.77.0.1")+"; echo; wget -qO- "+serveOnNode(t, "fd77::1")), four+"\n"+six)
	contains(t, "the link and its routes", c.sh(t, "ip link show eth0; ip route; ip -6 route"), "mtu 1450", "10.77.0.0/24 via 10.77.0.1", "default via fd77::1")
}
