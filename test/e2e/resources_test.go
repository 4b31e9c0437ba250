package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// touch is a script that writes to that many MiB of anonymous memory.
func touch(mebibytes int) string {
	return fmt.Sprintf("exec dd if=/dev/zero of=/dev/null bs=%dM count=1", mebibytes)
}

func (f fixture) memoryLimits(t *testing.T) {
	eventsOf := f.events(t)
	greedy := f.start(t, touch(256), limit(64*mib))
	status := greedy.wait(t)
	equal(t, "the status above the limit", fmt.Sprint(status.GetExitCode(), " ", status.GetReason()), "137 OOMKilled")
	contains(t, "the events", eventsOf(greedy), "oom exit")
	equal(t, "the sidecar", f.shell.sh(t, "echo alive"), "alive")

	f.output(t, touch(480), limit(512*mib))
}

func (c *container) stats(t testing.TB) *cri.ContainerStats {
	t.Helper()
	return must(runtime.ContainerStats(ctx, &cri.ContainerStatsRequest{ContainerId: c.id}))(t).GetStats()
}

func (f fixture) statsAndUpdate(t *testing.T) {
	busy := f.start(t, "dd if=/dev/zero bs=200M count=1 | { head -c1 >/dev/null; echo holding; while :; do :; done; }", limit(256*mib))
	defer busy.remove(t)
	busy.awaitLog(t, "holding")
	if used := busy.stats(t).GetMemory().GetWorkingSetBytes().GetValue(); used < 200*mib || used > 216*mib {
		t.Errorf("a container that holds 200 MiB is said to use %d MiB", used/mib)
	}
	if used := f.shell.stats(t).GetMemory().GetRssBytes().GetValue(); used == 0 || used > 16*mib {
		t.Errorf("a sleeping container is said to use %d bytes", used)
	}
	cpu := func(c *container) uint64 { return c.stats(t).GetCpu().GetUsageCoreNanoSeconds().GetValue() }
	busyBefore, idleBefore := cpu(busy), cpu(f.shell)
	eventually(t, "a second of CPU time", func() bool { return cpu(busy) > busyBefore+1e9 })
	equal(t, "the CPU time of a sleeping container", cpu(f.shell), idleBefore)
	// containerd 2.3 does not ask the shim for a pod's totals.
	if !isLTS(t) {
		stats := must(runtime.PodSandboxStats(ctx, &cri.PodSandboxStatsRequest{PodSandboxId: f.id}))(t).GetStats()
		if used := stats.GetLinux().GetMemory().GetUsageBytes().GetValue(); used < 200*mib {
			t.Errorf("the pod is said to use %d MiB", used/mib)
		}
	}

	must(runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{
		ContainerId: busy.id, Linux: &cri.LinuxContainerResources{MemoryLimitInBytes: 768 * mib, CpuQuota: 50000, CpuPeriod: 100000},
	}))(t)
	equal(t, "the new limits", busy.sh(t, "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max"), fmt.Sprint(768*mib, "\n50000 100000"))
	busy.sh(t, touch(96)) // Above the old limit.
}

func TestSizing(t *testing.T) {
	long(t)
	leavesNothing(t)
	withoutPool(t)
	p := runPod(t, annotated("resource-policy", "static"), func(p *pod) {
		p.config.Linux.Resources = &cri.LinuxContainerResources{MemoryLimitInBytes: 256 * mib, CpuQuota: 150000, CpuPeriod: 100000}
	})
	z := p.zone(t)
	equal(t, "the vCPUs for a limit of 1.5", z.VCPUs, 2)
	equal(t, "the MiB for a limit of 256", z.MemoryBytes/mib, 256+8+128)
	equal(t, "the CPUs that a container sees", p.output(t, "nproc"), "2")
	equal(t, "the status above the pod's limit", p.start(t, touch(300)).wait(t).GetReason(), "OOMKilled")

	must(runtime.UpdatePodSandboxResources(ctx, &cri.UpdatePodSandboxResourcesRequest{
		PodSandboxId: p.id, Resources: &cri.LinuxContainerResources{MemoryLimitInBytes: 512 * mib},
	}))(t)
	equal(t, "the MiB for a limit of 512", p.zone(t).MemoryBytes/mib, 512+16+128)
	p.output(t, touch(300))

	// More than Xen has, but not more than the tuned kernel could grow to.
	_, err := runtime.UpdatePodSandboxResources(ctx, &cri.UpdatePodSandboxResourcesRequest{
		PodSandboxId: p.id, Resources: &cri.LinuxContainerResources{MemoryLimitInBytes: 32768 * mib},
	})
	namesBothSizes(t, err, "32768 MiB")
	equal(t, "the MiB after a refused update", p.zone(t).MemoryBytes/mib, 512+16+128)
}

func xenFreeMiB(t testing.TB) int {
	t.Helper()
	return must(strconv.Atoi(host(t, "xl", "info", "free_memory")))(t)
}

// namesBothSizes wants an error with what was asked for and what Xen has free.
func namesBothSizes(t *testing.T, err error, asked string) {
	t.Helper()
	fails(t, err, "not enough memory", asked)
	match := regexp.MustCompile(`Xen has (\d+) MiB free`).FindStringSubmatch(err.Error())
	if match == nil {
		t.Fatalf("the error does not say what is free: %v", err)
	}
	// Each domain may take another MiB for its rings.
	if said, free := must(strconv.Atoi(strings.TrimSpace(match[1])))(t), xenFreeMiB(t); said > free+1 || said < free-8 {
		t.Errorf("the error says that %d MiB are free, and xl %d", said, free)
	}
}

func TestDiskIsBounded(t *testing.T) {
	long(t)
	leavesNothing(t)
	reconfigure(t, "zone", `disk = "96Mi"`) // The emulator would take an hour to fill the default.
	greedy, neighbour := runPod(t).start(t, idle), runPod(t).start(t, idle)
	contains(t, "the end of dd", greedy.sh(t, "dd if=/dev/urandom of=/big bs=1M 2>&1 || true"), "No space left")
	if size := must(strconv.Atoi(greedy.sh(t, "stat -c %s /big")))(t); size < 80*mib || size > 96*mib {
		t.Errorf("a disk of 96 MiB has taken %d MiB", size/mib)
	}
	neighbour.sh(t, "dd if=/dev/urandom of=/f bs=1M count=8 conv=fsync")
	greedy.sh(t, "rm /big && dd if=/dev/zero of=/small bs=1M count=4 conv=fsync")
}
