package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/snapshotter/block"
)

const (
	// filler takes space in the store, and knows nothing of the ledger.
	filler  = block.Ballast(storeDir + "/filler")
	cushion = block.Ballast(storeDir + "/held-for-zones")
	// little is free space of which one zone can write about 100 MiB, which saves an emulator time.
	little = 450 * quantity.MiB
)

func storeFree(t testing.TB) quantity.Bytes {
	t.Helper()
	_, free, err := block.Space(storeDir)
	check(t, err)
	return free
}

// leaveFree fills the store until the test ends or emptyStore is called.
func leaveFree(t testing.TB, free quantity.Bytes) {
	t.Helper()
	t.Cleanup(func() { emptyStore(t) })
	// The free space is measured again after each success, because edera-node may have added to it.
	for step := storeFree(t).Minus(free); step >= block.Size; {
		if filler.Fill(filler.Size()+step) == nil {
			step = storeFree(t).Minus(free)
		} else {
			step /= 2
		}
	}
}

// exhaustStore takes every block, also those that edera-node gives out meanwhile.
func exhaustStore(t testing.TB) {
	t.Helper()
	eventually(t, "the cushion to be used up", func() bool {
		gone := cushion.Size() == 0
		leaveFree(t, 0)
		return gone
	})
}

func emptyStore(t testing.TB) {
	t.Helper()
	filler.Shed(filler.Size())
	check(t, os.RemoveAll(string(filler)))
	eventually(t, "the cushion to be whole", func() bool { return cushion.Size() == 512*quantity.MiB })
}

func (p *pod) awaitState(t testing.TB, state string) {
	t.Helper()
	eventually(t, "the zone to be "+state, func() bool { return p.zone(t).State == state })
}

// writeFiles writes and syncs a large file and many small ones, and returns their checksum.
func (c *container) writeFiles(t testing.TB, dir string) string {
	t.Helper()
	c.sh(t, fmt.Sprintf(`set -e; mkdir -p %s; cd %[1]s; yes %[1]s | head -c 8000000 >large
		for i in $(seq 100); do echo $i >small-$i; done; sync`, dir))
	return c.sumFiles(t, dir)
}

func (c *container) sumFiles(t testing.TB, dir string) string {
	t.Helper()
	return c.sh(t, fmt.Sprintf("set -e -o pipefail; cat %s/* | md5sum", dir))
}

// checkFilesystem has e2fsck read the data disk of a snapshot. Only a test may do that in dom0.
func checkFilesystem(t testing.TB, snapshot string) {
	t.Helper()
	host(t, "e2fsck", "-fn", storeDir+"/snapshots/default/"+snapshot+"/disk-0")
}

func TestKeptOnAFullStore(t *testing.T) {
	long(t)
	leavesNothing(t)
	writerPod, writer := runWorkload(t)
	neighbourPod, neighbour := runWorkload(t)
	own := writer.writeFiles(t, "/own")
	sums := map[string]string{}

	t.Log("a pod fills the store")
	leaveFree(t, little)
	contains(t, "the writer's error", writer.sh(t, "dd if=/dev/zero of=/big bs=1M 2>&1; sync"), "No space left on device")
	t.Logf("it has written %s, and %v are free", writer.sh(t, "du -h /big"), storeFree(t))
	sums["/first"] = neighbour.writeFiles(t, "/first")
	writer.sh(t, "rm /big; sync")
	eventually(t, "the writer to have room again", func() bool {
		return must(writer.tryExec("dd", "if=/dev/zero", "of=/again", "bs=1M", "count=20", "conv=fsync"))(t).GetExitCode() == 0
	})

	t.Log("a program in dom0 fills the store")
	// With nothing left at all, edera-node would give out space while the filler is still taking it.
	leaveFree(t, 8*quantity.MiB)
	eventually(t, "the cushion to be given out", func() bool { return storeFree(t) > 256*quantity.MiB })
	time.Sleep(2 * time.Second) // Zones look at the store at least once a second.
	sums["/second"] = neighbour.writeFiles(t, "/second")

	t.Log("it also takes the cushion")
	neighbour.sh(t, "yes unsynced | head -c 4000000 >/unsynced")
	exhaustStore(t)
	neighbourPod.awaitState(t, "paused")
	emptyStore(t)
	neighbourPod.awaitState(t, "running")

	name := neighbourPod.snapshot(t)
	checkFilesystem(t, name)
	restored := one(t, "restore", name).app(t)
	for dir, sum := range sums {
		equal(t, "the neighbour's files in "+dir, restored.sumFiles(t, dir), sum)
	}
	restored.sh(t, "yes unsynced | head -c 4000000 | cmp - /unsynced")
	checkFilesystem(t, writerPod.snapshot(t))
	equal(t, "the writer's own files", writer.sumFiles(t, "/own"), own)
}

func TestKeptFromAWriterOfTheRawDevice(t *testing.T) {
	long(t)
	leavesNothing(t)
	neighbour := runPod(t).start(t, idle)
	p := runPod(t, privilegedPod)
	writer := p.start(t, `until [ -e /go ]; do sleep 0.1; done
		mknod /dev/raw b 202 0; dd if=/dev/zero of=/dev/raw bs=1M seek=4096 oflag=direct`, privileged)
	leaveFree(t, little)
	writer.sh(t, "(sleep 2; touch /go) >/dev/null 2>&1 &")
	p.awaitState(t, "paused")
	t.Logf("%v are free", storeFree(t))
	neighbour.writeFiles(t, "/files")
	equal(t, "the writer's state", p.zone(t).State, "paused")

	t.Log("the paused pod is removed")
	before := storeFree(t)
	p.remove(t)
	eventually(t, "its space to be free", func() bool { return storeFree(t) > before+64*quantity.MiB })
}

func TestKeptFromAWriterOfSharedBlocks(t *testing.T) {
	long(t)
	leavesNothing(t)
	neighbour := runPod(t).start(t, idle)
	p, writer := runWorkload(t)
	writer.sh(t, "dd if=/dev/zero of=/big bs=1M count=250 conv=fsync")
	p.snapshot(t)
	leaveFree(t, little)
	writer.sh(t, `(sleep 2; yes | head -c 1048576 >/block
		for i in $(seq 250); do cat /block; done | dd of=/big bs=1M iflag=fullblock conv=notrunc,fsync && touch /done) >/dev/null 2>&1 &`)
	p.awaitState(t, "paused")
	t.Logf("%v are free", storeFree(t))
	neighbour.writeFiles(t, "/files")

	emptyStore(t)
	writer.sh(t, "until [ -e /done ]; do sleep 1; done")
	// Direct reads come from the disk, and not from the zone's cache.
	equal(t, "the file", writer.sh(t, "dd if=/big bs=1M iflag=direct 2>/dev/null | md5sum"),
		host(t, "sh", "-c", "yes | head -c 262144000 | md5sum"))
}

// A write can be lost only if the store is filled behind the ledger's back while the shim is not looking.
func TestKeptFromGoingOnOverALostWrite(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, app := runWorkload(t)
	app.sh(t, `(while dd if=/dev/zero of=/data bs=64k count=1 oflag=append conv=notrunc,fsync; do sleep 0.2; done) >/dev/null 2>&1 &`)
	shim := p.shimPid(t)
	failures := func() int { return strings.Count(host(t, "dmesg"), "space allocation error, dev loop") }
	before := failures()
	check(t, syscall.Kill(shim, syscall.SIGSTOP))
	func() {
		defer func() { check(t, syscall.Kill(shim, syscall.SIGCONT)) }()
		exhaustStore(t)
		eventually(t, "a write to fail", func() bool { return failures() > before })
	}()
	p.awaitNotReady(t)
	status := must(runtime.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: p.id, Verbose: true}))(t)
	contains(t, "the cause", fmt.Sprint(status.GetInfo()), "a write to the zone's disk was lost")
}

func TestKeptInControlOfAFullStore(t *testing.T) {
	long(t)
	leavesNothing(t)
	const namespace, image = "full-store", "edera.test/removable:latest"
	api := newSandboxAPI(t, namespace, "image: '"+busybox+"'")

	sandbox := "/sandboxes/" + api.create("/sandboxes", `{"templateID": "base"}`).SandboxID
	saved := api.create(sandbox+"/snapshots", `{}`).SnapshotID
	importImage(t, image, "", tartest.Layer(tartest.File("removable", t.Name())))
	p := runPod(t)
	p.start(t, idle, from(image))
	name := p.snapshot(t)

	// Each step begins on a store that has no free block.
	for _, step := range []func(){
		func() { api.call(http.MethodPost, sandbox+"/timeout", `{"timeout": 3000}`) },
		func() { contains(t, "the snapshots", api.call(http.MethodGet, "/snapshots", ""), saved) },
		func() { contains(t, "the sandboxes", api.call(http.MethodGet, "/v2/sandboxes", ""), "sandboxID") },
		func() { contains(t, "the node's snapshots", edera(t, "snapshot", "ls"), name) },
		func() { api.call(http.MethodDelete, "/templates/"+saved, "") },
		func() { edera(t, "snapshot", "rm", name) },
		func() { api.call(http.MethodDelete, sandbox, "") },
		func() { p.remove(t) },
		func() {
			layers := func() int { return len(must(os.ReadDir(storeDir + "/layers/snapshots"))(t)) }
			before := layers()
			must(imageService.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}}))(t)
			eventually(t, "the image's layer to be removed", func() bool { return layers() < before })
		},
	} {
		exhaustStore(t)
		step()
	}
	equal(t, "the sandboxes", strings.TrimSpace(api.call(http.MethodGet, "/v2/sandboxes", "")), "[]")
	equal(t, "the snapshots", strings.TrimSpace(api.call(http.MethodGet, "/snapshots", "")), "[]")
}
