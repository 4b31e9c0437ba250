package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A fixture is a pod that many tests share, since a boot takes seconds.
type fixture struct {
	mode string
	*pod
	// shell is a busybox container that runs throughout.
	shell *container
	// oracle is a runc pod, whose behaviour the zone must match.
	oracle *pod
}

var pv = modes[:1]

// In the emulator "make test" has time for some of these in both modes, and for
// some in PV. "make test-all" runs them all.
var podTests = []struct {
	name string
	run  func(fixture, *testing.T)
	// quick has the modes that "make test" runs.
	quick []string
}{
	{"OwnDomainAndKernel", fixture.ownDomainAndKernel, modes},
	{"SharedByContainers", fixture.sharedByContainers, nil},
	{"PIDNamespaces", fixture.pidNamespaces, nil},
	{"OutputIsExact", fixture.outputIsExact, pv},
	{"Input", fixture.input, nil},
	{"Terminal", fixture.terminal, pv},
	{"Attach", fixture.attach, nil},
	{"Redial", fixture.redial, pv},
	{"ExitStatus", fixture.exitStatus, pv},
	{"InitAndRestart", fixture.initAndRestart, nil},
	{"SignalsAndEvents", fixture.signalsAndEvents, nil},
	{"PauseAndResume", fixture.pauseAndResume, nil},
	{"RefusedContainers", fixture.refusedContainers, nil},
	{"Users", fixture.users, nil},
	{"Layers", fixture.layers, nil},
	{"Network", fixture.network, pv},
	{"PortForward", fixture.portForward, pv},
	{"Volumes", fixture.volumes, pv},
	{"ConfigMapEvents", fixture.configMapEvents, nil},
	{"SubPaths", fixture.subPaths, nil},
	{"MemoryVolume", fixture.memoryVolume, nil},
	{"HostFiles", fixture.hostFiles, nil},
	{"HostChanges", fixture.hostChanges, nil},
	{"BlockVolumes", fixture.blockVolumes, nil},
	{"MemoryLimits", fixture.memoryLimits, pv},
	{"StatsAndUpdate", fixture.statsAndUpdate, nil},
}

func TestPod(t *testing.T) {
	leavesNothing(t)
	importTestImages(t)
	oracle := runPod(t, underRunc)
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			f := fixture{mode: mode, oracle: oracle, pod: runPod(t, inMode(mode), func(p *pod) {
				p.config.DnsConfig = &cri.DNSConfig{Servers: []string{"10.88.0.1"}, Searches: []string{"a.test", "b.test"}, Options: []string{"ndots:5"}}
				p.config.Linux.Sysctls = map[string]string{"net.core.somaxconn": "777"}
			})}
			f.shell = f.start(t, idle)
			for _, test := range podTests {
				t.Run(test.name, func(t *testing.T) {
					if !slices.Contains(test.quick, mode) {
						long(t)
					}
					test.run(f, t)
				})
			}
			t.Run("Destroyed", f.destroyed) // Last: it ends the pod.
		})
	}
}

func (f fixture) ownDomainAndKernel(t *testing.T) {
	z := f.zone(t)
	equal(t, "edera ls", fmt.Sprint(z.Namespace, z.Name, z.State, z.VirtBackend, z.VCPUs, z.Addresses),
		fmt.Sprint("default", f.config.GetMetadata().GetName(), "running", f.mode, 1, []string{f.address(t)}))
	equal(t, "the domain's id", host(t, "xl", "domid", f.domain()), strconv.Itoa(z.DomainID))
	equal(t, "the guest's type", f.shell.sh(t, "cat /sys/hypervisor/guest_type"), strings.ToUpper(f.mode))
	contains(t, "the kernel's name", f.shell.sh(t, "uname -r"), map[string]string{"stock": "cloud", "tuned": "edera"}[nodeConfig(t).Zone.Kernel])
	const bootID = "/proc/sys/kernel/random/boot_id"
	if f.shell.sh(t, "cat "+bootID) == strings.TrimSpace(readFile(t, bootID)) {
		t.Error("the pod runs on dom0's kernel")
	}
	if out, err := tryHost("pgrep", "-a", "qemu"); err == nil {
		t.Errorf("a device emulator runs in dom0: %s", out)
	}
	for _, ref := range []string{f.id[:8], "default/" + z.Name} {
		contains(t, "the console", host(t, "edera", "logs", ref), "Linux version", "edera-init:")
	}
}

func (f fixture) sharedByContainers(t *testing.T) {
	name := f.config.GetHostname()
	equal(t, "the host name", f.shell.sh(t, "hostname; cat /etc/hostname"), name+"\n"+name)
	equal(t, "resolv.conf", f.shell.sh(t, "cat /etc/resolv.conf"), "search a.test b.test\nnameserver 10.88.0.1\noptions ndots:5")
	contains(t, "/etc/hosts", f.shell.sh(t, "cat /etc/hosts"), "localhost")
	equal(t, "a sysctl", f.shell.sh(t, "cat /proc/sys/net/core/somaxconn"), "777")

	const namespaces = "for ns in net ipc uts; do readlink /proc/self/ns/$ns; done"
	f.shell.sh(t, "echo shared >/dev/shm/note; echo private >/note")
	equal(t, "what a second container sees", f.output(t, "cat /dev/shm/note; test ! -e /note; "+namespaces), "shared\n"+f.shell.sh(t, namespaces))
}

func (f fixture) pidNamespaces(t *testing.T) {
	first := f.start(t, "sleep 1001 & exec sleep 1002", sharingPIDs)
	equal(t, "what a private container sees", f.shell.sh(t, "ps | grep -c 'sleep 100[12]' || true"), "0")
	eventually(t, "both processes", func() bool { return first.sh(t, "ps | grep -c ' sleep 100[12]$' || true") == "2" })
	contains(t, "what a sharing container sees", f.output(t, "ps", sharingPIDs), "sleep 1001", "sleep 1002")
	contains(t, "what a container with a target sees", f.output(t, "ps", func(c *cri.ContainerConfig) {
		c.Linux.SecurityContext.NamespaceOptions = &cri.NamespaceOption{Pid: cri.NamespaceMode_TARGET, TargetId: f.shell.id}
	}), "sleep inf")
	first.remove(t)
	equal(t, "what is left of a container", f.output(t, "ps | grep -c 'sleep 100[12]' || true", sharingPIDs), "0")
}

func (f fixture) exitStatus(t *testing.T) {
	for script, want := range map[string]int32{"kill -9 $$": 137, "kill -15 $$": 143, "exit 255": 255} {
		equal(t, "the status of exec "+script, must(f.shell.tryExec("sh", "-c", script))(t).GetExitCode(), want)
		// The first process of a namespace cannot kill itself.
		equal(t, "the status of container "+script, f.start(t, script, sharingPIDs).wait(t).GetExitCode(), want)
	}
}

func (f fixture) initAndRestart(t *testing.T) {
	f.output(t, "echo 0 >/dev/shm/runs", named("init"))
	for attempt := range uint32(2) {
		c := f.start(t, "test ! -e /state && touch /state && n=$(($(cat /dev/shm/runs) + 1)) && echo $n >/dev/shm/runs && exit $((n + 10))",
			named("app"), func(c *cri.ContainerConfig) { c.Metadata.Attempt = attempt })
		equal(t, "the exit status", c.wait(t).GetExitCode(), int32(attempt)+11)
	}
}

func (f fixture) refusedContainers(t *testing.T) {
	const freeInodes = "stat -f -c %d /" // Of the pod's disk.
	inodesBefore, descriptorsBefore := f.shell.sh(t, freeInodes), f.descriptors(t)
	for range 3 {
		c, err := f.tryStart("", command("/no/such/program"))
		fails(t, err, "/no/such/program", "not found")
		c.remove(t)
		_, err = f.shell.tryExec("no-such-command")
		fails(t, err, "no-such-command", "not found")
	}
	c, err := f.tryStart("true", mounted(socket, "/data"))
	fails(t, err, "socket", "/data", "not supported")
	c.remove(t)
	equal(t, "the free inodes", f.shell.sh(t, freeInodes), inodesBefore)
	eventually(t, "the shim's descriptors to be closed", func() bool { return f.descriptors(t) <= descriptorsBefore })
}

func (p *pod) shimPid(t testing.TB) int {
	t.Helper()
	return must(strconv.Atoi(readFile(t, "/run/containerd/io.containerd.sandbox.controller.v1.shim/k8s.io/"+p.id+"/shim.pid")))(t)
}

func (f fixture) destroyed(t *testing.T) {
	job := f.start(t, "echo working; "+idle)
	job.awaitLog(t, "working")
	var pending sync.WaitGroup
	pending.Go(func() {
		if resp, err := job.tryExec("sh", "-c", "touch /started; sleep inf"); err == nil && resp.GetExitCode() == 0 {
			t.Error("an exec in a destroyed zone has succeeded")
		}
	})
	eventually(t, "the exec", func() bool { return must(job.tryExec("test", "-e", "/started"))(t).GetExitCode() == 0 })

	start := time.Now()
	host(t, "xl", "destroy", f.domain())
	equal(t, "the job's status", job.wait(t).GetExitCode(), 255)
	pending.Wait()
	t.Logf("the exit was reported %v after xl destroy began", time.Since(start).Round(100*time.Millisecond))
	f.awaitNotReady(t)
	contains(t, "the shim's log", readFile(t, "/var/log/containerd.log"), f.domain()+" was destroyed from outside")
	equal(t, "the zone's state", f.zone(t).State, "stopped")
}
