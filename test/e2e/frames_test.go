package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var keeperName = regexp.MustCompile(`edera-keeper-\w+`)

func keepers(t testing.TB) []string { return keeperName.FindAllString(host(t, "xl", "list"), -1) }

// fewerTicks spares the emulator, for which each timer of a PVH guest is dear.
func fewerTicks(t testing.TB) {
	editConfig(t, func(text string) string {
		return strings.Replace(text, `kernel_args = "`, `kernel_args = "xen_timer_slop=20000000 `, 1)
	})
}

func (p *pod) sharesAtLeast(t testing.TB, want int64) {
	t.Helper()
	if z := p.zone(t); z.SharedBytes < want*mib {
		t.Errorf("pod %.13s shares %d MiB and has %d alone, want it to share %d", p.id, z.SharedBytes/mib, z.PrivateBytes/mib, want)
	}
}

func TestSharedFramesAreCopiedOnWrite(t *testing.T) {
	long(t)
	leavesNothing(t)
	fewerTicks(t)
	const heap, run = 64, 128
	// The limit has no room for two heaps.
	parent := runPaged(t, heap, limit(100*mib))
	name := parent.snapshot(t)
	equal(t, "the number of keepers before the first child", len(keepers(t)), 0)
	children := parent.copies(t, "restore", name, "--count", "2")
	writer, sibling := children[0], children[1]
	equal(t, "the number of keepers", len(keepers(t)), 1)
	sibling.verifyAll(t)
	sibling.sharesAtLeast(t, heap)

	// Each way meets pages that have been mapped, and pages that have yet to be.
	first := 0
	for i, way := range slices.Concat(waysToWrite, waysToSend) {
		writer.verify(t, first, run/2)
		if i < len(waysToWrite) {
			writer.write(t, way, first, run, uint32(i+1))
		} else {
			writer.send(t, way, first, run)
		}
		first += 2 * run
	}
	equal(t, "the result of code that had been read", writer.do(t, "run", 7, 1), "7")
	equal(t, "that of code that had only been read ahead", writer.do(t, "run", 8, 0), "8")
	equal(t, "that of code that had not", writer.do(t, "run", 200, 0), "200")
	writer.verifyAll(t)
	writer.sharesAtLeast(t, heap*3/4)

	writer.write(t, "store", 0, len(writer.values), 100)
	eventually(t, "the writer to give its frames back", func() bool { return writer.zone(t).SharedBytes < 16*mib })
	for _, p := range append(parent.copies(t, "restore", name), parent, writer, sibling) {
		p.verifyAll(t)
	}
	equal(t, "what the parent shares", parent.zone(t).SharedBytes, 0)
}

func TestKeeper(t *testing.T) {
	long(t)
	leavesNothing(t)
	fewerTicks(t)
	const heap = 96
	parent, _ := runWorkload(t, inMode("pvh"))
	sum := parent.ask(t, "fill", heap)
	sixth, third := parent.ask(t, "sum", heap/6), parent.ask(t, "sum", heap/3)
	suspended, name, archive := edera(t, "suspend", parent.id), snapshotName(t), filepath.Join(t.TempDir(), "snapshot.tar")
	edera(t, "snapshot", "export", suspended, archive)
	edera(t, "snapshot", "rm", suspended)
	edera(t, "snapshot", "import", archive, name)

	orphan := one(t, "restore", name)
	equal(t, "a part of the heap", orphan.ask(t, "sum", heap/6), sixth)
	keeper := host(t, "xl", "domid", keepers(t)[0])
	host(t, "sv", "-w", "120", "restart", "/etc/service/containerd", "/etc/service/edera-node")
	awaitCRI(t)
	equal(t, "the keeper after a restart of the daemons", host(t, "xl", "domid", keepers(t)[0]), keeper)
	equal(t, "more of the heap", orphan.ask(t, "sum", heap/3), third)
	orphan.sharesAtLeast(t, heap/3)

	host(t, "xl", "destroy", keeper)
	equal(t, "the heap after the keeper's death", orphan.ask(t, "sum"), sum)
	children := adopt(t, edera(t, "restore", name, "--count", "2"))
	reader, writer := children[0], children[1]
	orphan.remove(t)
	equal(t, "the number of keepers for later children", len(keepers(t)), 1)

	// With no memory left on the node, a child can still read, and pages what it writes.
	withoutPool(t)
	release := hogMemory(t, 16)
	equal(t, "the heap on a full node", reader.ask(t, "sum"), sum)
	reader.sharesAtLeast(t, heap)
	equal(t, "the writer's answer", writer.ask(t, "dirty", 1), "done")
	equal(t, "its sibling's heap", reader.ask(t, "sum"), sum)
	release()

	// An archive can claim any id.
	twin := snapshotName(t)
	edera(t, "snapshot", "import", archive, twin)
	one(t, "restore", twin)
	equal(t, "the number of keepers for one id in two files", len(keepers(t)), 2)

	killShims(t)
	eventually(t, "the keepers to go with their last children", func() bool { return len(keepers(t)) == 0 })
	reconfigure(t, "sharing", "enabled = false")
	alone := one(t, "restore", name)
	equal(t, "a part of the heap", alone.ask(t, "sum", heap/6), sixth)
	equal(t, "the keepers and shared bytes with sharing off", fmt.Sprint(len(keepers(t)), alone.zone(t).SharedBytes), "0 0")
}

// The function is optimized before the snapshot, and again, for other types, after it.
const nodeServer = `
const bytes = Buffer.alloc(28 << 20, "seven b"), heap = Array.from({length: 28 << 10}, (_, i) => ({id: i, name: "item" + i}));
const total = (pick) => heap.reduce((sum, item) => (sum + pick(item) + bytes[item.id << 10]) % 1000003, 0);
require("http").createServer((request, response) => {
  const factor = request.url.split("/")[2], pick = new Function("item", "return item.id * " + factor + " + item.name.length");
  response.end(String(total(pick)));
}).listen(80, () => console.log("serving"));`

func TestRuntimesGoOnInSharedFrames(t *testing.T) {
	long(t)
	leavesNothing(t)
	fewerTicks(t)
	t.Run("Node.js", func(t *testing.T) {
		t.Parallel()
		parent := runPod(t, inMode("pvh"))
		parent.start(t, "", from(importBigImage(t, "node")), command("node", "-e", nodeServer)).awaitLog(t, "serving")
		parent.ask(t, "total", 1)
		child := one(t, "fork", parent.id)
		for _, factor := range []any{1, 3, 0.5} {
			equal(t, fmt.Sprint("the total for ", factor), child.ask(t, "total", factor), parent.ask(t, "total", factor))
		}
		child.sharesAtLeast(t, 28)
	})
	t.Run("Go", func(t *testing.T) {
		t.Parallel()
		parent, _ := runWorkload(t, inMode("pvh"))
		sum := parent.ask(t, "fill", 48)
		parent.ask(t, "keep", "kept")
		for _, child := range adopt(t, edera(t, "fork", parent.id, "--count", "2")) {
			equal(t, "the heap", child.ask(t, "sum"), sum)
			equal(t, "shared and locked memory", child.ask(t, "kept", "kept"), "true true")
			equal(t, "the counter", child.ask(t, "count"), "1")
			child.sharesAtLeast(t, 48)
		}
	})
}

func TestSharedFramesAgainstAModel(t *testing.T) {
	long(t)
	leavesNothing(t)
	fewerTicks(t)
	withoutPool(t)
	const heap, generations, steps, mostPods = 40, 3, 40, 3
	random, free := rand.New(rand.NewPCG(7, 1)), xenFreeMiB(t)
	pods := []*paged{runPaged(t, heap)}
	work := func() {
		for range steps {
			p := pods[random.IntN(len(pods))]
			count := 1 + random.IntN(400)
			first := random.IntN(len(p.values) - count)
			switch random.IntN(5) {
			case 0, 1:
				p.verify(t, first, count)
			case 2, 3:
				p.write(t, waysToWrite[random.IntN(len(waysToWrite))], first, count, random.Uint32N(1<<30))
			default:
				p.send(t, waysToSend[random.IntN(len(waysToSend))], first, count)
			}
		}
	}
	for range generations {
		work()
		// The youngest is forked, and its youngest child is spared.
		source := pods[len(pods)-1]
		pods = append(pods, source.copies(t, "fork", source.id, "--count", "2")...)
		work()
		for _, p := range pods {
			p.verifyAll(t)
		}
		pods[len(pods)-1].sharesAtLeast(t, heap/2)
		if source.zone(t).SharedBytes == 0 && len(keepers(t)) > 1 {
			t.Error("a child has stopped sharing by being forked")
		}
		for len(pods) > mostPods {
			i := random.IntN(len(pods) - 1)
			pods[i].remove(t)
			pods = slices.Delete(pods, i, i+1)
		}
	}
	for _, p := range pods {
		p.verifyAll(t)
		p.remove(t)
	}
	eventually(t, fmt.Sprintf("Xen to have its %d MiB free again", free), func() bool { return xenFreeMiB(t) >= free })
}

func BenchmarkSharedFrames(b *testing.B) {
	leavesNothing(b)
	fewerTicks(b)
	const heap, count = 512, 10
	empty := xenFreeMiB(b)
	parent, _ := runWorkload(b, inMode("pvh"), podLimit(benchLimit))
	sum := parent.ask(b, "fill", heap)
	inUse := parent.memoryInUse(b)
	parent.awaitMemoryBelow(b, int64(inUse*1.25)*mib)
	full := float64(empty - xenFreeMiB(b))
	report(b, "a full copy: what Xen has given the parent", full, "MiB")
	report(b, "  of that, in use", inUse, "MiB")
	name := edera(b, "suspend", parent.id)
	defer edera(b, "snapshot", "rm", name)

	var children []*pod
	report(b, "the first child started, with its keeper", seconds(func() { children = adopt(b, edera(b, "restore", name)) }), "s")
	read := func(p *pod) { equal(b, "the heap", p.ask(b, "sum"), sum) }
	report(b, "its first read of the heap", seconds(func() { read(children[0]) }), "s")
	report(b, "its second", seconds(func() { read(children[0]) }), "s")
	report(b, "the second child started", seconds(func() { children = append(children, one(b, "restore", name)) }), "s")
	children = append(children, adopt(b, edera(b, "restore", name, "--count", fmt.Sprint(count-2)))...)
	for _, child := range children[1:] {
		// An emulated page fault in a PVH guest is dear, and these are not timed.
		child.ask(b, "populate")
		read(child)
	}
	used, z := float64(empty-xenFreeMiB(b)), children[count-1].zone(b)
	report(b, "ten children that have read it all, and their keeper", used, "MiB")
	report(b, "  of ten full copies", 100*used/(count*full), "%")
	report(b, "  of ten times what is in use", 100*used/(count*inUse), "%")
	report(b, "  private, of each", float64(z.PrivateBytes)/mib, "MiB")
	report(b, "  shared", float64(z.SharedBytes)/mib, "MiB")
	for _, child := range children {
		child.remove(b)
	}

	reconfigure(b, "sharing", "enabled = false")
	var child *pod
	report(b, "with the memory layer alone: a child started", seconds(func() { child = one(b, "restore", name) }), "s")
	report(b, "  its first read of the heap", seconds(func() { read(child) }), "s")
	report(b, "  its zone afterwards", float64(child.zone(b).PrivateBytes)/mib, "MiB")
}
