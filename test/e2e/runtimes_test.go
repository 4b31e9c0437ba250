package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const keepInNode = `node -e 'const kept = []
	for (let i = 0; i < 300; i++) kept.push(new Array(131072).fill(i))
	console.log(kept.length); console.log(require("v8").getHeapStatistics().heap_size_limit >> 20)'`

func TestRuntimesSizeThemselvesByTheLimit(t *testing.T) {
	long(t)
	java, node := from(importBigImage(t, "java")), from(importBigImage(t, "node"))
	leavesNothing(t)
	keeps := func(what, output string, kept, leastHeap int) {
		t.Helper()
		t.Logf("%s prints %q", what, output)
		lines := strings.Fields(output)
		equal(t, "the MiB that "+what+" keeps", lines[0], fmt.Sprint(kept))
		if heap := must(strconv.Atoi(lines[1]))(t); heap < leastHeap || heap > 2048 {
			t.Errorf("%s has a heap of %d MiB under a limit of 2048", what, heap)
		}
	}
	// The limit is the pod's, so no container finds it in its own cgroup.
	p := runPod(t, podLimit(2048*mib))
	keeps("Java", p.output(t, "java -cp /opt/java Keep 150", java), 150, 480)
	keeps("Node.js", p.output(t, keepInNode, node), 300, 1000)
}

func TestFreeShowsTheLimit(t *testing.T) {
	long(t)
	leavesNothing(t)
	p := runPod(t, podLimit(2048*mib))
	const figures = `free -m | awk '/^Mem/ { print $2, ($3 < 0.1 * $2), ($4 > 0.9 * $2), ($7 > 0.9 * $2) }'`
	equal(t, "the total, and whether little of it is used", p.output(t, figures), "2048 1 1 1")
	// The zone's cache is then larger than the next container's limit.
	p.start(t, "dd if=/dev/zero of=/large bs=1M count=112; echo written; "+idle).awaitLog(t, "written")
	equal(t, "the same in a container with a limit", p.output(t, figures, limit(96*mib)), "96 1 1 1")
	const used = `dd if=/dev/zero of=/dev/shm/f bs=1M count=48 2>/dev/null; awk '/^MemAvailable/ { print int($2 / 10240) }' /proc/meminfo; rm /dev/shm/f`
	equal(t, "the tens of MiB that are left of 96 after 48", p.output(t, used, limit(96*mib)), "4")
}
