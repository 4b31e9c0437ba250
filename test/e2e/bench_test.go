package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// benchLimit is the memory limit of every pod here, and holds the largest heap.
const benchLimit = 1100 * mib

func report(b *testing.B, what string, value float64, unit string) {
	fmt.Printf("%-76s %8.1f %s\n", b.Name()+": "+what, value, unit)
}

func seconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// hostMiB rises with all memory that pods cost the host: what Xen has handed
// out, and dom0's processes, kernel memory and caches.
func hostMiB(b *testing.B) float64 {
	var dom0Free int
	_, free, _ := strings.Cut(readFile(b, "/proc/meminfo"), "MemFree:")
	must(fmt.Sscan(free, &dom0Free))(b)
	return -float64(xenFreeMiB(b)) - float64(dom0Free)/1024
}

// warm starts a workload with a heap of random bytes, and returns its checksum.
func warm(b *testing.B, heap int) (*pod, string) {
	p, _ := runWorkload(b, podLimit(benchLimit))
	return p, p.ask(b, "fill", heap)
}

// memoryInUse is the MiB of a workload's zone, less its free memory.
func (p *pod) memoryInUse(b *testing.B) float64 {
	var free float64
	must(fmt.Sscan(strings.Fields(p.ask(b, "read", "proc/meminfo"))[4], &free))(b) // MemFree.
	return float64(p.zone(b).MemoryBytes)/mib - free/1024
}

// timedSnapshot returns the name, and for how long the pod was frozen.
func (p *pod) timedSnapshot(b *testing.B) (name string, pause float64) {
	name = snapshotName(b)
	_, text, _ := strings.Cut(host(b, "sh", "-c", `edera snapshot create "$@" 2>&1`, "-", p.id, name), "frozen for ")
	text, _, _ = strings.Cut(text, ",")
	return name, must(time.ParseDuration(text))(b).Seconds()
}

func BenchmarkRestore(b *testing.B) {
	leavesNothing(b)
	times := map[int]float64{}
	for _, heap := range []int{100, 1000} {
		p, _ := warm(b, heap)
		var name string
		report(b, fmt.Sprintf("snapshot, heap of %d MiB", heap), seconds(func() { name = edera(b, "suspend", p.id) }), "s")
		var child *pod
		times[heap] = seconds(func() {
			child = one(b, "restore", name)
			child.app(b).sh(b, "true")
		})
		child.remove(b)
		edera(b, "snapshot", "rm", name)
		report(b, fmt.Sprintf("restore to first command, heap of %d MiB", heap), times[heap], "s")
	}
	report(b, "the larger over the smaller", times[1000]/times[100], "times")
}

func BenchmarkFork(b *testing.B) {
	leavesNothing(b)
	const heap, count = 512, 10
	parent, sum := warm(b, heap)
	report(b, "parent's read of its heap, before", seconds(func() { parent.ask(b, "sum") }), "s")
	resident := parent.memoryInUse(b)
	report(b, "a full copy: the parent's zone less its free memory", resident, "MiB")

	first, pause := parent.timedSnapshot(b)
	report(b, "parent's pause", pause, "s")
	report(b, "parent's read of its heap, at once after: until back to speed", seconds(func() { equal(b, "the heap", parent.ask(b, "sum"), sum) }), "s")

	parent.ask(b, "dirty")
	before := storeUsed(b)
	second, pause := parent.timedSnapshot(b)
	stored := storeUsed(b) - before
	parent.remove(b)
	var manifest struct {
		Zone struct{ RemainderBytes int64 }
	}
	check(b, json.Unmarshal([]byte(edera(b, "snapshot", "inspect", second)), &manifest))
	report(b, "second snapshot, 1% changed: parent's pause", pause, "s")
	report(b, "  its remainder", float64(manifest.Zone.RemainderBytes)/mib, "MiB")
	report(b, "  stored beyond that, of the heap", 100*float64(stored-manifest.Zone.RemainderBytes)/(heap*mib), "%")

	// So that dom0's cache of the snapshot counts against the children.
	check(b, os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0))
	idle := hostMiB(b)
	var children []*pod
	report(b, "ten children started", seconds(func() { children = adopt(b, edera(b, "restore", first, "--count", fmt.Sprint(count))) }), "s")
	for _, child := range children {
		child.app(b).sh(b, "true")
		child.ask(b, "dirty")
	}
	used := hostMiB(b) - idle
	report(b, "  host memory of each, after a command and writing 1%", used/count, "MiB")
	report(b, "  of ten full copies", 100*used/(count*resident), "%")

	for _, child := range children[1:] {
		child.remove(b)
	}
	report(b, "a child's read of its whole heap", seconds(func() { children[0].ask(b, "sum") }), "s")
	report(b, "  its zone afterwards", float64(children[0].zone(b).MemoryBytes)/mib, "MiB")
}

const collector = `
import gc, socket
heap = [{"id": [i]} for i in range(300_000)]
server = socket.create_server(("", 80))
print("serving", flush=True)
while True:
    client, _ = server.accept()
    client.recv(4096)
    gc.collect()
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
    client.close()`

func BenchmarkPythonCollector(b *testing.B) {
	leavesNothing(b)
	parent := runPod(b, podLimit(benchLimit))
	parent.start(b, "", from(python), command("python3", "-c", collector)).awaitLog(b, "serving")
	report(b, "gc.collect() over 300,000 dicts, in the parent", seconds(func() { parent.ask(b, "collect") }), "s")
	report(b, "  its zone", float64(parent.zone(b).MemoryBytes)/mib, "MiB")
	name := edera(b, "suspend", parent.id)
	child := one(b, "restore", name)
	edera(b, "snapshot", "rm", name)
	report(b, "a child's zone, before", float64(child.zone(b).MemoryBytes)/mib, "MiB")
	report(b, "gc.collect() in the child", seconds(func() { child.ask(b, "collect") }), "s")
	report(b, "  its zone afterwards", float64(child.zone(b).MemoryBytes)/mib, "MiB")
}
