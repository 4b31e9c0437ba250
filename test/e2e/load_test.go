package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/tartest"
)

func TestRollback(t *testing.T) {
	leavesNothing(t)
	inBothModes(t, func(t *testing.T, mode string) {
		p, app := runWorkload(t, inMode(mode))
		address, sum := p.address(t), p.ask(t, "fill", 8)
		p.ask(t, "write", "note=first")
		equal(t, "the count", p.ask(t, "count"), "1")
		name := p.snapshot(t)

		for round := range 2 {
			equal(t, "the count", p.ask(t, "count"), "2")
			p.ask(t, "dirty")
			p.ask(t, "write", "note=second")
			p.ask(t, "print", "before", round)
			exec := make(chan int32)
			go func() {
				result, _ := app.tryExec("sh", "-c", "touch /sleeping; sleep 3600")
				exec <- result.GetExitCode()
			}()
			eventually(t, "the exec", func() bool { return p.ask(t, "read", "sleeping") == "" })
			app.awaitLog(t, fmt.Sprint("before", round))

			edera(t, "rollback", p.id, name)
			equal(t, "the exec's status", <-exec, 137)
			equal(t, "the address", p.address(t), address)
			equal(t, "the heap", p.ask(t, "sum"), sum)
			equal(t, "the file", app.sh(t, "cat /note"), "first")
			equal(t, "the restores that it has seen", p.ask(t, "restores"), "1")
			p.ask(t, "print", "after", round)
			app.awaitLog(t, fmt.Sprint("after", round))
			if mode == "pv" && round == 0 {
				awaitBlank(t, p.id) // The second rollback goes into it.
			}
		}
		equal(t, "the log", strings.Join(strings.Fields(app.log(t, "stdout")), " "), "serving before0 after0 before1 after1")
		p.ask(t, "exit", 3)
		equal(t, "the exit code", app.wait(t).GetExitCode(), 3)
	})
}

// awaitBlank waits until a pod has an empty domain for its next load.
func awaitBlank(t testing.TB, pod string) {
	blank := regexp.MustCompile(fmt.Sprintf(`(?m)^edera-%.13s-\d+ +\d+ +0 `, pod))
	eventually(t, "a blank domain", func() bool { return blank.MatchString(host(t, "xl", "list")) })
}

// shimUsage returns the anonymous memory of a pod's shim in KiB, and counts its descriptors: those
// of unnamed pipes, and the others.
func (p *pod) shimUsage(t testing.TB) (kib, pipes, others int) {
	pid := host(t, "sh", "-c", `cat /run/containerd/io.containerd.*/*/"$0"/shim.pid`, p.id)
	_, rest, _ := strings.Cut(readFile(t, "/proc/"+pid+"/status"), "RssAnon:")
	must(fmt.Sscan(rest, &kib))(t)
	for _, fd := range must(filepath.Glob("/proc/" + pid + "/fd/*"))(t) {
		target, err := os.Readlink(fd)
		switch {
		case err != nil: // It has just been closed.
		case strings.HasPrefix(target, "pipe:"):
			pipes++
		default:
			others++
		}
	}
	return kib, pipes, others
}

func TestHundredRollbacks(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	p, _ := runWorkload(t, identified)
	p.ask(t, "count")
	name := p.snapshot(t)
	type usage struct{ items, pipes, descriptors, shimKiB, xenMiB, storeMiB int }
	after := func(rollbacks int) usage {
		for range rollbacks {
			must(p.shim(t).Load(ctx, name, ""))(t)
			equal(t, "the count", p.ask(t, "count"), "2")
		}
		eventually(t, "the old zone to go", func() bool { return len(must(filepath.Glob(storeDir+"/zones/*"))(t)) == 1 })
		awaitBlank(t, p.id)
		time.Sleep(10 * time.Second)
		u := usage{items: len(inventory(t)), xenMiB: -xenFreeMiB(t), storeMiB: int(storeUsed(t) / mib)}
		u.shimKiB, u.pipes, u.descriptors = p.shimUsage(t)
		t.Logf("after %d more rollbacks: %+v", rollbacks, u)
		return u
	}
	first, last := after(10), after(100)
	equal(t, "what the node holds", last.items, first.items)
	equal(t, "the shim's descriptors", last.descriptors, first.descriptors)
	// libxl keeps both ends of a pipe for each of its calls that have ever run at once. A rollback has
	// at most three: the old zone's destruction, the blank's restore, and a call for the running zone.
	if growth := last.pipes - first.pipes; growth > 4 {
		t.Errorf("the shim has %d more ends of pipes", growth)
	}
	for what, growth := range map[string]int{
		"the shim": (last.shimKiB - first.shimKiB) / 1024, "Xen": last.xenMiB - first.xenMiB, "the store": last.storeMiB - first.storeMiB,
	} {
		if growth > 8 {
			t.Errorf("the memory or the space of %s has grown by %d MiB", what, growth)
		}
	}
}

func TestRollbackThatFailsLeavesThePod(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	name := p.snapshot(t)
	p.ask(t, "count")
	memory := must(os.OpenFile(filepath.Join(storeDir, "snapshots/default", name, "memory"), os.O_WRONLY, 0))(t)
	defer memory.Close()
	must(memory.WriteAt([]byte("damage"), 20*mib))(t)
	err := tryEdera("rollback", p.id, name)
	contains(t, "the error", fmt.Sprint(err), "checksum")
	equal(t, "the count", p.ask(t, "count"), "2")
}

// awaitStandby waits until a namespace has that many standby pods that are ready, and no others.
func (a sandboxAPI) awaitStandby(count int) (pods []record.Record) {
	a.Helper()
	eventually(a, fmt.Sprint(count, " standby pods"), func() bool {
		pods = a.records(func(r record.Record) bool { return r.Standby })
		if len(pods) != count {
			time.Sleep(time.Second) // Reading the records takes dom0's CPU from the refill.
			return false
		}
		for _, r := range pods {
			filter := &cri.ContainerFilter{
				PodSandboxId: r.ID, State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING},
			}
			if len(must(runtime.ListContainers(ctx, &cri.ListContainersRequest{Filter: filter}))(a).GetContainers()) == 0 {
				return false
			}
		}
		return true
	})
	for _, r := range pods {
		awaitBlank(a, r.ID)
	}
	return pods
}

// packetsFrom returns how many packets dom0 has taken from a pod's zone on the pod's link.
func packetsFrom(t testing.TB, r record.Record) int {
	p := &pod{id: r.ID}
	nic := fmt.Sprintf("vif%d.1", p.zone(t).DomainID)
	script := `for ns in $(ls /run/netns); do ip netns exec $ns cat /sys/class/net/"$0"/statistics/rx_packets 2>/dev/null; done; true`
	return must(strconv.Atoi(host(t, "sh", "-c", script, nic)))(t)
}

func TestSandboxesFromStandbyPods(t *testing.T) {
	long(t)
	leavesNothing(t)
	const namespace, image = "standby", "edera.test/standby:latest"
	importImage(t, image, "", tartest.Layer(tartest.File("usr/bin/svid", readFile(t, suitesDir+"/svid")).Mode(0o755)))
	server := strings.TrimPrefix(serveText(t, "reached"), "http://")
	_, port, _ := strings.Cut(server, ":")
	apply(t, "{apiVersion: sandbox.edera.dev/v1alpha1, kind: Capability, metadata: {namespace: "+namespace+", name: server}, "+
		"spec: {egress: [{cidrs: ["+nodeAddress+"], ports: ["+port+"]}]}}")
	defer edera(t, "-n", namespace, "capability", "rm", "server")
	api := newSandboxAPI(t, namespace, "image: '"+image+"', standby: 2, capabilities: {allowed: [server]}")

	// identify returns what must differ between any two sandboxes.
	seen := map[string]string{}
	identify := func(s sandbox, granted bool) {
		_, r := s.pod()
		equal(t, "whether it has had a standby pod", r.StandbyName != "", true)
		equal(t, "its host name", s.run(`echo $(hostname) $(cat /etc/hostname) $HOSTNAME`), s.id+" "+s.id+" "+s.id)
		svid := s.run("svid >/dev/null 2>&1 & until wget -qO- 127.0.0.1/svid/ 2>/dev/null; do sleep 1; done; kill $!")
		equal(t, "its SPIFFE ID", strings.Fields(svid)[0], "spiffe://edera.local/ns/standby/sandbox/"+r.Sandbox)
		answer := s.run("wget -T 5 -qO- " + server + " || true")
		equal(t, "whether it has the grant", answer == "reached", granted)
		for _, own := range []string{r.Sandbox, s.run("head -c 16 /dev/urandom | od -An -tx1")} {
			if other, ok := seen[own]; ok && other != s.id {
				t.Errorf("the sandboxes %s and %s both have %q", other, s.id, own)
			}
			seen[own] = s.id
		}
	}
	silent := func() {
		for _, r := range api.awaitStandby(2) {
			equal(t, "the packets of a standby pod", packetsFrom(t, r), 0)
		}
	}
	silent()
	first, second := api.start("base", "server"), api.start("base")
	identify(first, true)
	identify(second, false)
	second.kill()

	first.run("echo kept >/dev/shm/note")
	silent()
	for _, child := range first.fork(2) {
		equal(t, "the child's note", child.run("cat /dev/shm/note"), "kept")
		identify(child, false)
		child.kill()
	}
	_, before := first.pod()
	first.post("pause", "")
	silent()
	first.post("connect", "")
	_, after := first.pod()
	equal(t, "the sandbox id after a resume", after.Sandbox, before.Sandbox)
	identify(first, true)

	snapshot := first.snapshot()
	first.run("echo lost >/dev/shm/note")
	first.call(http.MethodDelete, "/sandboxes/"+first.id+"/capabilities/server", "")
	first.rollback(snapshot)
	equal(t, "the note after a rollback", first.run("cat /dev/shm/note"), "kept")
	identify(first, false)
	first.call(http.MethodDelete, "/templates/"+snapshot, "")
	first.kill()
}
