package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/nsenter"
	shim "github.com/edera-shim/edera/shim/client"
)

func restricted(grants ...string) podOption {
	return func(p *pod) {
		annotated("capabilities", strings.Join(grants, ","))(p)
		resolving(p)
	}
}

// shim is much quicker in the emulator than the command line, which does the same.
func (p *pod) shim(t testing.TB) shim.Client {
	return shim.Client{Pod: must(record.Find(must(record.List(must(config.Load())(t)))(t), p.id))(t)}
}

// granting has the pod hold some capabilities while test runs.
func (p *pod) granting(t testing.TB, names string, test func()) {
	t.Helper()
	check(t, p.shim(t).Hold(ctx, strings.Fields(names), func() error { test(); return nil }))
}

// gets takes a URL and then, after a comma, an address to dial in its place.
func (p *pod) gets(t testing.TB, url string, want ...string) {
	t.Helper()
	contains(t, "the answer from "+url, p.ask(t, "fetch", "GET,", url), want...)
}

func (p *pod) cannotGet(t testing.TB, urls ...string) {
	t.Helper()
	for _, url := range urls {
		if answer := p.ask(t, "fetch", "GET,", url); !strings.HasPrefix(answer, "failed: ") && !strings.HasPrefix(answer, "403 edera: ") {
			t.Errorf("%s has answered %q", url, answer)
		}
	}
}

func (p *pod) wasDenied(t testing.TB, attempts ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("the denials %q", attempts), func() bool {
		listed := map[string]bool{}
		for _, d := range must(p.shim(t).Denials(ctx))(t).GetDenials() {
			listed[d.GetKind()+" "+d.GetTarget()] = true
		}
		for _, attempt := range attempts {
			if !listed[attempt] {
				return false
			}
		}
		return true
	})
}

// A confined is a privileged pod with both families of addresses, and no grant.
type confined struct {
	*pod
	*outside
	root      *container
	four, six string
}

// The rules themselves are tested without Xen, in shim/egress. This test shows that they apply to a real zone.
func TestCapabilities(t *testing.T) {
	leavesNothing(t)
	useNetwork(t, pointToPoint)
	c := confined{outside: newOutside(t)}
	c.define(t,
		"by-cidr", "egress: [{cidrs: ["+siteA+", '"+siteA6+"'], ports: [80]}]",
		"by-name", "egress: [hosts: [a.test]]",
		"api", "http: [{hosts: [api.test], rules: [{methods: [GET], paths: [/v1/**, /endless]}], TOKEN}]",
		"internet", "egress: [internet: true]")
	c.pod = runPod(t, restricted(), privilegedPod)
	c.root = c.startWorkload(t, privileged, c.trusting(t))
	c.four, c.six = c.address(t), c.status(t).GetNetwork().GetAdditionalIps()[0].GetIp()

	t.Run("StartsClosed", c.startsClosed)
	t.Run("Granted", c.granted)
	t.Run("Revoke", c.revoke)
	t.Run("CommandLine", c.commandLine)
	t.Run("OwnFirewall", c.ownFirewall)
	t.Run("Root", c.rootGainsNothing) // It leaves the pod without IPv6.
	t.Run("KilledShim", c.killedShim) // Last: it ends the pod.
}

func (c confined) startsClosed(t *testing.T) {
	c.capture(t)
	c.cannotGet(t, "http://"+siteA, "http://["+siteA6+"]", "https://a.test")
	equal(t, "the packets that have got out", c.captured(t, c.four)+c.captured(t, c.six), 0)
	c.wasDenied(t, "tcp "+siteA+":80", "tcp ["+siteA6+"]:80", "dns a.test")
}

// granted checks what the shim gives the filter: the pod's addresses, its name
// server, the authority that its containers trust, and the node's addresses.
func (c confined) granted(t *testing.T) {
	c.granting(t, "internet api", func() {
		c.gets(t, "http://["+siteA6+"]", "200", "for "+c.six)
		c.gets(t, "https://api.test/v1/x", "200 api.test for "+c.four+", token true")
		c.cannotGet(t, serveOnNode(t, nodeOutside))
	})
	c.cannotGet(t, "http://"+siteA)
	hostname := fetch(t, "http://["+c.six+"]/read/etc/hostname")
	contains(t, "what the node fetches over IPv6", hostname, c.config.GetHostname())
}

func (c confined) revoke(t *testing.T) {
	urls := map[string]string{"by-cidr": "http://" + siteA, "by-name": "https://a.test", "api": "https://api.test"}
	state := func(name string) string { return c.ask(t, "downloaded", "GET,", urls[name], "/endless") }
	for name, url := range urls {
		must(c.shim(t).Grant(ctx, name))(t)
		equal(t, "the status of a download", c.ask(t, "download", "GET,", url, "/endless"), fmt.Sprint(http.StatusOK))
	}
	for _, name := range []string{"by-cidr", "api", "by-name"} {
		equal(t, "the download under "+name, state(name), "running")
		must(c.shim(t).Revoke(ctx, name))(t)
		eventually(t, "the download under "+name+" to be cut", func() bool { return state(name) == "cut" })
	}
}

func (c confined) commandLine(t *testing.T) {
	long(t)
	get := "wget -qO- http://" + siteA
	_, err := tryHost("sh", "-c", `echo "$1; exit 7" | edera grant "$0" by-cidr -i -- sh | grep -q "token false" || exit 1
		edera grant "$0" by-cidr -- sh -c "exit 7"`, c.id, get)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
		t.Errorf("the commands have ended with %v, want status 7", err)
	}
	c.cannotGet(t, "http://"+siteA)

	held := exec.CommandContext(t.Context(), "edera", "grant", c.id, "by-cidr", "--", "sleep", "inf")
	check(t, held.Start())
	holds := func() int { return len(must(c.shim(t).Grants(ctx))(t).GetHeld()) }
	eventually(t, "the hold", func() bool { return holds() == 1 })
	check(t, held.Process.Kill())
	fails(t, held.Wait(), "killed")
	eventually(t, "the hold to end with its client", func() bool { return holds() == 0 })

	fails(t, tryEdera("grant", c.id, "absent"), "default/absent", "not found")
	const changing = "{apiVersion: sandbox.edera.dev/v1alpha1, kind: Capability, metadata: {name: changing}, spec: {egress: [cidrs: [%s]]}}"
	apply(t, fmt.Sprintf(changing, siteA))
	edera(t, "grant", c.id, "changing")
	contains(t, "the pod's capabilities", edera(t, "capability", "ls", c.id), "changing", siteA)
	apply(t, fmt.Sprintf(changing, siteB))
	c.cannotGet(t, "http://"+siteA)
	c.gets(t, "http://"+siteB, "200")
	edera(t, "capability", "rm", "changing")
	c.cannotGet(t, "http://"+siteB)
	edera(t, "revoke", c.id, "changing")

	var denials []struct {
		Target string
		Count  int
	}
	check(t, json.Unmarshal([]byte(edera(t, "capability", "denials", c.id, "-o", "json")), &denials))
	if first := denials[0]; first.Target != siteA+":80" || first.Count < 3 {
		t.Errorf("the first denial is %+v", first)
	}
	contains(t, "the shim's log", readFile(t, "/var/log/containerd.log"), `msg="denied: no capability grants it"`)
}

func (c confined) rootGainsNothing(t *testing.T) {
	c.capture(t)
	const text, forged = "smuggled", "10.77.0.200"
	c.granting(t, "by-name by-cidr", func() {
		for _, address := range []string{siteB, siteB6, siteC} {
			equal(t, "the raw packets", c.ask(t, "smuggle", text, ",", address), "sent")
		}
		equal(t, "another name", c.ask(t, "lookup", text, ".test"), "no such host")
		equal(t, "another name at another server", c.ask(t, "lookup", text, ".test,", siteB), "no such host")
		equal(t, "a granted name at another server", c.ask(t, "lookup", "a.test,", siteB), "1")
		c.cannotGet(t, "https://"+text+".test,"+siteA, "http://"+text+".test,"+siteB)
		c.gets(t, "https://a.test,"+siteB, "200") // From site A, as the count of packets shows.

		// From a neighbour's address, from the address that is to get the answer, and from another MAC.
		c.root.sh(t, fmt.Sprintf(`set -e; ip address add %s dev eth0; ip address add %s dev eth0
			ip route add %s dev eth0 src %[1]s; ip route add %[4]s dev eth0 src %[2]s`, forged, siteC, siteA, nameServer))
		c.ask(t, "smuggle", text, ",", siteA)
		c.ask(t, "smuggle", text, ",", nameServer)
		c.root.sh(t, fmt.Sprintf(`set -e; ip address del %s dev eth0; ip address del %s dev eth0; mac=$(cat /sys/class/net/eth0/address)
			use() { ip link set eth0 down; ip link set eth0 address $1 up; ip route add default dev eth0; }
			use 02:00:00:00:00:01; probe smuggle %s,%s; use $mac`, forged, siteC, text, siteB))
		c.gets(t, "http://"+siteA, "200")
	})
	for _, what := range []string{text, forged, siteB, siteB6, siteC} {
		equal(t, "the packets that have got out with "+what, c.captured(t, what), 0)
	}
	c.wasDenied(t, "udp "+siteB+":80", "icmp "+siteB6, "ip-47 "+siteB, "udp "+siteA+":80 from "+forged, "udp "+nameServer+":53 from "+siteC)
}

func (c confined) ownFirewall(t *testing.T) {
	long(t)
	const image = "edera.test/nft:latest"
	importImage(t, image, "", programLayer(t, "nft"))
	c.output(t, "nft flush ruleset; nft add table inet mine; nft add chain inet mine out '{ type route hook output priority 0; }'; "+
		"nft add rule inet mine out meta mark set 0xede7a accept", from(image), privileged)
	c.cannotGet(t, "http://"+siteA, "http://["+siteA6+"]")
}

func (c confined) killedShim(t *testing.T) {
	c.capture(t)
	must(c.shim(t).Grant(ctx, "internet"))(t)
	c.ask(t, "chatter", siteB, ":9")
	eventually(t, "the chatter", func() bool { return c.captured(t, "chatter") > 0 })
	pid, nic := c.shimPid(t), fmt.Sprintf("vif%d.1:", c.zone(t).DomainID)
	ns := must(os.Open(must(filepath.Glob("/run/netns/cni-*"))(t)[0]))(t) // It is the only pod.
	defer ns.Close()
	sentByZone := func() (packets int) {
		check(t, nsenter.Do(func() error {
			text, err := os.ReadFile("/proc/thread-self/net/dev")
			_, counters, _ := strings.Cut(string(text), nic)
			_, failure := fmt.Sscan(counters, new(int), &packets)
			return errors.Join(err, failure)
		}, ns))
		return packets
	}

	// Either of these would destroy the zone within seconds.
	host(t, "sv", "pause", "/etc/service/containerd", "/etc/service/edera-node")
	defer c.awaitNotReady(t) // Until containerd has noticed, the pod cannot be removed.
	defer host(t, "sv", "cont", "/etc/service/containerd", "/etc/service/edera-node")
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	eventually(t, "the shim to be gone", func() bool { return syscall.Kill(pid, 0) != nil })
	before, sent := c.captured(t, "chatter"), sentByZone()
	eventually(t, "the zone to send more", func() bool { return sentByZone() > sent+40 })
	equal(t, "the packets that have got out since", c.captured(t, "chatter")-before, 0)
}
