package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// interrupt starts a command of edera's, and returns when it is about to freeze its pod.
func interrupt(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	var progress buffer
	cmd := exec.CommandContext(ctx, "edera", args...)
	cmd.Stderr = &progress
	check(t, cmd.Start())
	progress.await(t, "saving the zone")
	return cmd
}

func TestFullStore(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	neighbour := runPod(t).start(t, idle)
	p.ask(t, "count")

	var st syscall.Statfs_t
	check(t, syscall.Statfs(storeDir, &st))
	const reserve = 1024 * mib
	host(t, "fallocate", "-l", fmt.Sprint(int64(st.Bavail)*st.Bsize-reserve+mib), storeDir+"/filler")
	defer os.Remove(storeDir + "/filler")

	fails(t, tryEdera("snapshot", "create", p.id, "full"), "store", "is full", "store.reserve")
	fails(t, tryEdera("suspend", p.id), "is full")
	fails(t, newPod(t).tryRun(ctx, t), "is full")
	equal(t, "the counter", p.ask(t, "count"), "2")
	neighbour.sh(t, "dd if=/dev/urandom of=/data bs=1M count=8 conv=fsync")
	equal(t, "the number of snapshots", len(snapshots(t)), 0)
}

func TestInterruptedSnapshots(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, app := runWorkload(t)
	p.ask(t, "count")
	name := p.snapshot(t)

	t.Log("edera-node is killed")
	cmd := interrupt(t, "snapshot", "create", p.id, snapshotName(t))
	host(t, "sv", "kill", "/etc/service/edera-node")
	check(t, cmd.Wait())
	equal(t, "the counter", p.ask(t, "count"), "2")

	t.Log("the client is killed")
	cmd = interrupt(t, "suspend", p.id)
	check(t, cmd.Process.Kill())
	fails(t, cmd.Wait(), "killed")
	equal(t, "an exec, which waits for the end of the snapshot", app.sh(t, "echo ok"), "ok")

	t.Log("the shim is killed while it replaces a snapshot")
	cmd = interrupt(t, "snapshot", "create", p.id, name)
	check(t, syscall.Kill(p.shimPid(t), syscall.SIGKILL))
	fails(t, cmd.Wait(), "exit status 1")
	p.awaitNotReady(t)
	equal(t, "the counter in the earlier snapshot", one(t, "restore", name).ask(t, "count"), "2")
}

// "make test-all" cuts the node's power between these two.
var reboot = flag.String("reboot", "", `"before" or "after"`)

func TestPowerCut(t *testing.T) {
	const name = "before-the-power-cut"
	onNode(t)
	switch *reboot {
	case "before":
		p := newPod(t)
		p.id = must(runtime.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: p.handler}))(t).GetPodSandboxId()
		p.startWorkload(t)
		p.ask(t, "write", "sum=", p.ask(t, "fill", 16))
		edera(t, "snapshot", "create", p.id, name)
		// The shim stands still in the middle of the next one.
		interrupt(t, "snapshot", "create", p.id, name)
		check(t, syscall.Kill(p.shimPid(t), syscall.SIGSTOP))
	case "after":
		eventually(t, "the disks and drafts of the last boot to be collected", func() bool {
			return host(t, "find", storeDir+"/zones", storeDir+"/drafts", "-mindepth", "1") == ""
		})
		for id := range strings.FieldsSeq(host(t, "crictl", "pods", "-q", "--name", "testpowercut")) {
			check(t, removePod(id))
		}
		leavesNothing(t)
		p := one(t, "restore", name)
		equal(t, "the heap", p.ask(t, "sum"), p.ask(t, "read", "sum"))
		edera(t, "snapshot", "rm", name)
	default:
		t.Skip(`needs a reboot: run "make test-all"`)
	}
}
