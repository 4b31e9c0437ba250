package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	initScript    = "echo ran >>/dev/shm/init"
	sidecarScript = "echo started; while :; do echo tick >>/dev/shm/ticks; sleep 1; done"
)

// A pod of three containers is saved, and restored as a kubelet would do it.
func TestRestoreByAnnotation(t *testing.T) {
	leavesNothing(t)
	inBothModes(t, func(t *testing.T, mode string) {
		parent := runPod(t, inMode(mode))
		parent.output(t, initScript, named("init"))
		app := parent.startWorkload(t)
		parent.start(t, sidecarScript, named("sidecar")).awaitLog(t, "started")

		listener := listen(t, nodeAddress+":0")
		defer listener.Close()
		parent.ask(t, "connect", listener.Addr())
		peer := must(listener.Accept())(t)
		defer peer.Close()
		sum := parent.ask(t, "fill", 16)
		parent.ask(t, "keep", "kept")
		parent.ask(t, "write", "unsynced=before")
		parent.ask(t, "write", "dev/shm/note=in tmpfs")
		equal(t, "the counter", parent.ask(t, "count"), "1")
		pending := new(session).start(t, app, "exec sleep 1004")

		name := parent.snapshot(t)
		parent.ask(t, "write", "unsynced=after")
		equal(t, "the parent's counter", parent.ask(t, "count"), "2")

		child := runPod(t, annotated("restore-from", name), func(p *pod) { p.config.DnsConfig = &cri.DNSConfig{Servers: []string{"10.88.0.53"}} })
		equal(t, "the child's type", child.zone(t).VirtBackend, mode)
		restoreContainers(t, child)

		equal(t, "the child's counter", child.ask(t, "count"), "2")
		equal(t, "its heap", child.ask(t, "sum"), sum)
		equal(t, "its shared and locked memory", child.ask(t, "kept", "kept"), "true true")
		equal(t, "its files", child.ask(t, "read", "unsynced")+", "+child.ask(t, "read", "dev/shm/note"), "before, in tmpfs")
		equal(t, "the runs of its init container", child.ask(t, "read", "dev/shm/init"), "ran")
		equal(t, "its connections", child.ask(t, "connections"), "loopback works, outside failed")
		equal(t, "its host name", child.ask(t, "read", "proc/sys/kernel/hostname"), child.config.GetHostname())
		equal(t, "its DNS", child.ask(t, "read", "etc/resolv.conf"), "nameserver 10.88.0.53")
		equal(t, "the restores that it has noticed", child.ask(t, "restores"), "1")
		contains(t, "/run/edera/restored", child.ask(t, "read", "run/edera/restored"), `"restores":1`, child.id, name)
		// Its clock would otherwise be behind by all the time since the snapshot.
		before := time.Now().Unix()
		if now := must(strconv.ParseInt(child.ask(t, "now"), 10, 64))(t); now < before-5 || now > time.Now().Unix()+5 {
			t.Errorf("its clock is off by %d s", now-before)
		}
		restored := child.app(t)
		equal(t, "its addresses and the parent's execs", restored.sh(t, "ip -o -4 address show eth0 | awk '{ print $4 }'; ps | grep -c 'sleep 100[4]' || true"),
			child.address(t)+"/16\n0")
		child.ask(t, "print", "child")
		restored.awaitLog(t, "child")
		equal(t, "its log", restored.log(t, "stdout"), "child\n")

		must(io.WriteString(peer, "undisturbed\n"))(t)
		eventually(t, "the parent's read", func() bool { return parent.ask(t, "connections") == "loopback works, outside undisturbed" })
		equal(t, "the parent's heap, file and restores", fmt.Sprint(parent.ask(t, "sum") == sum, parent.ask(t, "read", "unsynced"), parent.ask(t, "restores")), "trueafter0")
		equal(t, "the status of the parent's exec", string(must(pending.Status(ctx))(t).Status), "running")

		if mode == "pv" && !testing.Short() {
			child.ask(t, "exit", 3)
			equal(t, "the status of a restored container", restored.wait(t).GetExitCode(), 3)
			child.startWorkload(t, func(c *cri.ContainerConfig) { c.Metadata.Attempt = 1 })
			equal(t, "the counter after a restart", child.ask(t, "count"), "1")
		}
	})
}

func restoreContainers(t *testing.T, child *pod) {
	child.output(t, initScript, named("init"))
	child.start(t, "", serving)
	ticks := func() string { return child.ask(t, "read", "dev/shm/ticks") }
	frozen := ticks()
	time.Sleep(2 * time.Second)
	equal(t, "the ticks of a container that has not been started", ticks(), frozen)
	child.start(t, sidecarScript, named("sidecar"))
	eventually(t, "the sidecar to go on", func() bool { return ticks() != frozen })
}

// shim/zone tests each refusal. Here libxl itself reads the damaged memory, while the shim checks it.
func TestDamagedMemoryIsRefused(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	name := p.snapshot(t)
	p.remove(t)
	flipByte(t, filepath.Join(storeDir, "snapshots/default", name, "memory"), 20*mib)
	fails(t, newPod(t, annotated("restore-from", name)).tryRun(ctx, t), "damaged", "checksum")
}

func flipByte(t testing.TB, path string, offset int64) {
	t.Helper()
	f := must(os.OpenFile(path, os.O_RDWR, 0))(t)
	defer f.Close()
	b := make([]byte, 1)
	must(f.ReadAt(b, offset))(t)
	must(f.WriteAt([]byte{b[0] ^ 1}, offset))(t)
}
