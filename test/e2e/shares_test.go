package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type cpuShare struct{ weight, cap int }

// xlColumn returns a column of a domain's row in a table of xl, counting from the right.
func xlColumn(t testing.TB, fromRight int, args ...string) string {
	words := strings.Fields(host(t, append([]string{"xl"}, args...)...))
	return words[len(words)-fromRight]
}

func shareOf(t testing.TB, domain string) cpuShare {
	t.Helper()
	number := func(fromRight int) int {
		return must(strconv.Atoi(xlColumn(t, fromRight, "sched-credit2", "-d", domain)))(t)
	}
	return cpuShare{number(2), number(1)}
}

func (p *pod) cpuShare(t testing.TB) cpuShare { return shareOf(t, p.domain()) }

func cpus(request, limit int64) *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{CpuShares: request * 1024 / 1000, CpuQuota: limit * 100, CpuPeriod: 100000}
}

func withCPUs(request, limit int64) podOption {
	return func(p *pod) { p.config.Linux.Resources = cpus(request, limit) }
}

func TestCPURequestGivesVCPUsWithOneQueueEach(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t, withCPUs(2000, 0))
	c := p.start(t, idle)
	equal(t, "the CPUs for a request of two", c.sh(t, "nproc"), "2")
	equal(t, "the zone's share", p.cpuShare(t), cpuShare{weight: 256})
	equal(t, "dom0's share", shareOf(t, "0"), cpuShare{weight: 1024})
	equal(t, "the queues of its disk", c.sh(t, "ls /sys/block/xvda/mq"), "0")
	// A kernel without RPS does not list the queue that receives.
	equal(t, "the queues of its link", c.sh(t, "ls /sys/class/net/eth0/queues | grep -vx rx-0"), "tx-0")
	contains(t, "the domain's configuration", host(t, "xl", "list", "-l", p.domain()), `"max_maptrack_frames": 0`)
	contains(t, "the doctor's findings", edera(t, "doctor"), "one queue for each device")
}

// liftLimits has the zone's kernel run a script outside the container, as the handler of a core dump.
const liftLimits = `echo 'for f in /sys/fs/cgroup/pod/cpu.max /sys/fs/cgroup/pod/*/cpu.max; do echo max >$f; done' >/dev/shm/lift
	echo '|/usr/bin/busybox sh /run/pod/shm/lift' >/proc/sys/kernel/core_pattern
	sh -c 'kill -SEGV $$'
	until grep -q max /sys/fs/cgroup/cpu.max; do sleep 1; done`

func TestXenEnforcesTheCPULimit(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t, privilegedPod, withCPUs(100, 300))
	c := p.start(t, liftLimits+"; echo spinning; while :; do :; done", privileged, func(c *cri.ContainerConfig) {
		c.Linux.Resources = cpus(100, 300)
	})
	c.awaitLog(t, "spinning")
	equal(t, "the zone's share", p.cpuShare(t), cpuShare{weight: 25, cap: 35})

	used := func() float64 { return must(strconv.ParseFloat(xlColumn(t, 1, "list", p.domain()), 64))(t) }
	began := time.Now()
	before := used()
	time.Sleep(20 * time.Second)
	part := (used() - before) / time.Since(began).Seconds()
	t.Logf("under a limit of 0.3 CPUs, and with no limit in the zone, it has used %.3f", part)
	if part > 0.37 {
		t.Errorf("the zone has used %.2f CPUs", part)
	}

	resize := func(limit int64) error {
		_, err := runtime.UpdatePodSandboxResources(ctx, &cri.UpdatePodSandboxResourcesRequest{
			PodSandboxId: p.id, Resources: cpus(500, limit),
		})
		return err
	}
	check(t, resize(600))
	equal(t, "the share after a resize", p.cpuShare(t), cpuShare{weight: 128, cap: 65})
	fails(t, resize(2000), "resizing a pod to 2 CPUs")
	equal(t, "the share after a refused resize", p.cpuShare(t), cpuShare{weight: 128, cap: 65})
}

func TestRatesOfDisksAndLinks(t *testing.T) {
	long(t)
	leavesNothing(t)
	reconfigure(t, "zone", "disk_rate = \"2Mi\"\nlink_rate = \"1Mi\"")
	p := runPod(t)
	c := p.start(t, "head -c 6291456 /dev/zero >/dev/shm/file; httpd -h /dev/shm; echo serving; "+idle)
	c.awaitLog(t, "serving")

	url := serveText(t, strings.Repeat("x", 6*mib))

	for _, transfer := range []struct {
		what string
		run  func()
	}{
		{"writing 12 MiB", func() { c.sh(t, "dd if=/dev/zero of=/file bs=1M count=12 oflag=direct") }},
		{"reading 12 MiB", func() { c.sh(t, "dd if=/file of=/dev/null bs=1M iflag=direct") }},
		{"receiving 6 MiB", func() { c.sh(t, "wget -qO /dev/null "+url) }},
		{"sending 6 MiB", func() { host(t, "curl", "-fsSo", "/dev/null", "http://"+p.address(t)+"/file") }},
	} {
		// Each has six seconds' worth. A slow machine only takes longer.
		began := time.Now()
		transfer.run()
		took := time.Since(began)
		t.Logf("%s has taken %v", transfer.what, took)
		if took < 5*time.Second {
			t.Errorf("%s has taken only %v", transfer.what, took)
		}
	}
}
