package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	bootapi "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The unit tests of shim/plan and shim/zone have each refusal. This shows that
// one reaches CRI's client, and that containerd then cleans up.
func TestRefusedPods(t *testing.T) {
	leavesNothing(t)
	// The same pod is tried twice, as the kubelet would retry it.
	p := newPod(t, annotated("initial-memory-request", "64Gi"))
	for range 2 {
		namesBothSizes(t, p.tryRun(ctx, t), "65536 MiB")
	}
	t.Run("host network", func(t *testing.T) {
		long(t)
		p := newPod(t)
		p.config.Linux.SecurityContext.NamespaceOptions = &cri.NamespaceOption{Network: cri.NamespaceMode_NODE}
		fails(t, p.tryRun(ctx, t), "hostNetwork")
	})
}

func TestKernelPanic(t *testing.T) {
	long(t)
	leavesNothing(t)
	bystander := runPod(t)
	server := bystander.serve(t, 80, "alive")
	inBothModes(t, func(t *testing.T, mode string) {
		p := runPod(t, inMode(mode), privilegedPod)
		root := p.start(t, idle, privileged)
		equal(t, "what one zone fetches from another", root.sh(t, "wget -qO- http://"+bystander.address(t)), "alive")
		if mode == "pv" {
			sendsOnlyAsItself(t, root)
		}
		if resp, err := root.tryExec("sh", "-c", "echo c >/proc/sysrq-trigger"); err == nil && resp.GetExitCode() == 0 {
			t.Error("the exec that crashed the kernel has succeeded")
		}
		equal(t, "the exit status", root.wait(t).GetExitCode(), 255)
		p.awaitNotReady(t)
		contains(t, "the console", host(t, "edera", "logs", p.id), "Kernel panic")
		status := must(runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id, Verbose: true}))(t)
		contains(t, "the pod's status", status.GetInfo()["zone"], "crashed", "Kernel panic")

		equal(t, "what the bystander serves", fetch(t, "http://"+bystander.address(t)), "alive")
		equal(t, "an exec in the bystander", server.sh(t, "echo ok"), "ok")
	})
}

// awaitDomain waits until the pod's domain exists, and returns its shim.
func (p *pod) awaitDomain(t testing.TB) (shim int) {
	t.Helper()
	eventually(t, "the domain", func() bool {
		for line := range strings.Lines(host(t, "edera", "ls")) {
			if fields := strings.Fields(line); fields[2] == p.config.GetMetadata().GetName() && fields[3] == "running" {
				bundles := must(filepath.Glob("/run/containerd/io.containerd.sandbox.controller.v1.shim/k8s.io/" + fields[0] + "*"))(t)
				shim = (&pod{id: filepath.Base(bundles[0])}).shimPid(t)
			}
		}
		return shim != 0
	})
	return shim
}

// probeKernel installs a kernel variant whose init is the probe, and so never
// answers a shim. It returns the variant's directory.
func probeKernel(t testing.TB) string {
	kernel := filepath.Join("/usr/lib/edera/kernels", "probe")
	check(t, os.MkdirAll(kernel, 0o755))
	t.Cleanup(func() { os.RemoveAll(kernel) })
	check(t, os.Symlink(filepath.Join("..", nodeConfig(t).Zone.Kernel, "vmlinux"), filepath.Join(kernel, "vmlinux")))
	host(t, "sh", "-ec", `cd "$0"; cp /usr/lib/edera-e2e/probe init; echo init | busybox cpio -o -H newc >initramfs`, kernel)
	return kernel
}

func TestAbandonedBoot(t *testing.T) {
	long(t)
	verify := leavesNothing(t)
	stuck := annotated("kernel-variant", filepath.Base(probeKernel(t)))
	for name, abandon := range map[string]func(cancel func(), shim int){
		"the client gives up": func(cancel func(), _ int) { cancel() },
		"the shim is killed":  func(_ func(), shim int) { check(t, syscall.Kill(shim, syscall.SIGKILL)) },
	} {
		t.Log(name)
		ctx, cancel := context.WithCancel(ctx)
		p, result := newPod(t, stuck), make(chan error)
		go func() { result <- p.tryRun(ctx, t) }()
		abandon(cancel, p.awaitDomain(t))
		fails(t, <-result)
		cancel()
		verify()
	}
}

func TestShimKilledWhileRunning(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t)
	c := p.start(t, idle)
	check(t, syscall.Kill(p.shimPid(t), syscall.SIGKILL))
	equal(t, "the exit status", c.wait(t).GetExitCode(), 255)
	p.awaitNotReady(t)
}

// A shim that containerd does not know of stands for one whose clean-up has been killed too.
func TestShimThatContainerdHasForgotten(t *testing.T) {
	long(t)
	leavesNothing(t)
	id := uniqueName(t)
	start := exec.CommandContext(t.Context(), "containerd-shim-edera-v2", "-namespace", "default", "-id", id, "-address", socket, "start")
	start.Dir = t.TempDir()
	start.Stdin = bytes.NewReader(must(proto.Marshal(&bootapi.BootstrapParams{InstanceID: id, Namespace: "default", ContainerdGrpcAddress: socket}))(t))
	// The shim waits for a reader of its log.
	check(t, syscall.Mkfifo(start.Dir+"/log", 0o600))
	must(start.Output())(t)
	must(os.Stat(strings.TrimPrefix(readFile(t, start.Dir+"/address"), "unix://")))(t)
	check(t, syscall.Kill(must(strconv.Atoi(readFile(t, start.Dir+"/shim.pid")))(t), syscall.SIGKILL))
}

func ctrRun(t testing.TB, args ...string) (string, error) {
	t.Helper()
	return tryHost(append([]string{"ctr", "run", "--rm", "--runtime", "io.containerd.edera.v2"}, args...)...)
}

// isLTS reports whether the node runs containerd 2.3.
func isLTS(t testing.TB) bool {
	t.Helper()
	return strings.HasPrefix(must(runtime.Version(ctx, &cri.VersionRequest{}))(t).GetRuntimeVersion(), "v2.3.")
}

func TestCtrRun(t *testing.T) {
	leavesNothing(t)
	snapshotters := []string{"edera", "overlayfs"}
	if isLTS(t) {
		// Its ctr cannot read EROFS, so it would mount a root filesystem of ours to look up the user's groups.
		snapshotters = snapshotters[1:]
	}
	for _, snapshotter := range snapshotters {
		t.Run(snapshotter, func(t *testing.T) {
			if snapshotter != snapshotters[0] {
				long(t)
			}
			t.Parallel()
			out, err := ctrRun(t, "--snapshotter", snapshotter, "--annotation", "dev.edera/initial-memory-request=200", busybox, uniqueName(t),
				"sh", "-c", "echo written >/file; cat /file /sys/hypervisor/guest_type /sys/bus/xen_memory/devices/*/target_kb; exit 3")
			equal(t, "the output", out, fmt.Sprint("written\nPV\n", 200<<10))
			if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 {
				t.Errorf("ctr ended with %v, want status 3", err)
			}
		})
	}
	t.Run("slow reader", func(t *testing.T) {
		long(t)
		t.Parallel()
		stdout, stderr := &buffer{pause: 50 * time.Millisecond}, &buffer{pause: 50 * time.Millisecond}
		ctr := exec.CommandContext(t.Context(), "ctr", "run", "--rm", "--runtime", "io.containerd.edera.v2", "--snapshotter", "edera",
			busybox, uniqueName(t), "sh", "-c", chatter)
		ctr.Stdout, ctr.Stderr = stdout, stderr
		check(t, ctr.Run())
		sameText(t, "stdout", stdout.String(), sequence(200000))
		sameText(t, "stderr", stderr.String(), sequence(200000))
	})
	t.Run("refused", func(t *testing.T) {
		t.Parallel()
		_, err := ctrRun(t, "--snapshotter", snapshotters[0], "--net-host", busybox, uniqueName(t), "true")
		fails(t, err, "host's network")
	})
	t.Run("missing executable", func(t *testing.T) {
		long(t)
		t.Parallel()
		_, err := ctrRun(t, "--snapshotter", "edera", busybox, uniqueName(t), "/no/such/program")
		fails(t, err, "/no/such/program", "not found")
	})
}

// The real shim, under a wrapper that hides Xen from it.
func TestMachineWithoutXen(t *testing.T) {
	long(t)
	leavesNothing(t)
	wrapper := filepath.Join(t.TempDir(), "containerd-shim-noxen-v2")
	check(t, os.WriteFile(wrapper, []byte(`#!/bin/sh
exec unshare -m sh -c 'mount -t tmpfs none /sys/hypervisor && exec containerd-shim-edera-v2 "$@"' - "$@"
`), 0o755))
	for range 2 {
		_, err := tryHost("ctr", "run", "--rm", "--runtime", wrapper, "--snapshotter", "edera", busybox, uniqueName(t), "true")
		fails(t, err, "does not run Xen")
	}
}
