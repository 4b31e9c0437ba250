package registry

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/content/oci"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/hosttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/snapshotter/block"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
	"github.com/edera-shim/edera/snapshotter/rootfs"
	"github.com/edera-shim/edera/snapshotter/snapshot"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
	"github.com/edera-shim/edera/snapshotter/transfer"
)

var newNode = snapshottest.Catalog

func TestSecondTransferMovesLittleMoreThanTheChangedPages(t *testing.T) {
	w, a, b := newWorld(t), newNode(t), newNode(t)
	first := newState("first", 16*mib)
	second := first.next("second", 100)
	pushed, pulled := w.send(a, first), w.receive(b, first)
	wantShare(t, "the first push", pushed, first.size(), 100, 102)
	wantShare(t, "the second push", w.send(a, second), pushed, 0, 3)
	wantShare(t, "the second pull", w.receive(b, second), pulled, 0, 3)
}

func TestPagesAreCompressed(t *testing.T) {
	w, s := newWorld(t), newState("text", mib)
	s.heap = bytes.Repeat([]byte("a line of text\n"), mib)
	wantShare(t, "the push", w.send(newNode(t), s), s.size(), 0, 10)
	w.receive(newNode(t), s)
}

// This is the life of a sandbox that is suspended on one node and resumed on another.
func TestPushBuildsOnASnapshotThatIsGone(t *testing.T) {
	for _, collected := range []bool{false, true} {
		w, b := newWorld(t), newNode(t)
		first := newState("first", 2*mib)
		w.send(newNode(t), first)
		w.receive(b, first)
		assert.Check(t, b.Remove("default", "first"), w.remote("first").Delete(t.Context(), nil))
		least, most := int64(0), int64(4)
		if collected {
			w.Collect()
			least, most = 100, 102
		}
		second := first.next("second", 100)
		wantShare(t, "the second push", w.send(b, second), first.size(), least, most)
		w.Collect()
		w.receive(newNode(t), second)
	}
}

func TestLongLineageStaysWholeAndCompact(t *testing.T) {
	w, a := newWorld(t), newNode(t)
	random := rand.New(rand.NewPCG(1, 1))
	s := newState("0", mib)
	w.send(a, s)
	for generation := 1; generation < 40; generation++ {
		old := s.id
		s = s.next(fmt.Sprint(generation), 2+random.IntN(60))
		// Some pages move, and some become zeros.
		copy(s.heap[random.IntN(200)*page:], s.heap[random.IntN(200)*page:][:8*page])
		clear(s.heap[random.IntN(200)*page:][:2*page])
		w.send(a, s)
		assert.Check(t, a.Remove("default", old), w.remote(old).Delete(t.Context(), nil))
		w.Collect()
		if generation%13 == 0 {
			wantShare(t, "a pull to an empty node", w.receive(newNode(t), s), s.size(), 50, 205)
		}
	}
}

func TestPullFetchesOnlyTheFramesThatASiblingLacks(t *testing.T) {
	for quirks, share := range map[registrytest.Quirks][2]int64{{}: {5, 25}, {NoRanges: true}: {50, 103}} {
		w, a, b := newWorld(t), newNode(t), newNode(t)
		w.SetQuirks(quirks)
		parent := newState("parent", 8*mib)
		parent.next("sibling", 100).store(t, b)
		child := parent.next("child", 1000)
		w.send(a, child)
		wantShare(t, "the pull", w.receive(b, child), child.size(), share[0], share[1])
	}
}

func TestNothingIsSharedBetweenNamespaces(t *testing.T) {
	w, a, b := newWorld(t), newNode(t), newNode(t)
	first := newState("first", 2*mib)
	w.send(a, first)
	w.receive(b, first)
	stranger := first.next("second", 100)
	stranger.namespace = "other"
	// Its image is the same blob as before, which is the repository's business.
	wantShare(t, "the push", w.send(a, stranger), first.size(), 85, 87)
	wantShare(t, "the pull", w.receive(b, stranger), first.size(), 100, 102)
}

func TestArtifactHasNoPagesOfAnUnrelatedSnapshot(t *testing.T) {
	w, a := newWorld(t), newNode(t)
	first := newState("first", 2*mib)
	w.send(a, first)
	unrelated := first.next("unrelated", 100)
	unrelated.ancestors = nil
	wantShare(t, "the push", w.send(a, unrelated), first.size(), 85, 87)
}

func TestRottenBlockIsNotPassedOn(t *testing.T) {
	w, a, b := newWorld(t), newNode(t), newNode(t)
	first := newState("first", mib)
	second := first.next("second", 100)
	w.send(a, first)
	w.send(a, second)
	w.receive(b, first)
	f := assert.Must(os.OpenFile(b.Path("snapshots/default/first/disk-1"), os.O_WRONLY, 0))(t)
	assert.Must(f.WriteAt([]byte("rot"), 7*page))(t)
	assert.Check(t, f.Close())
	w.receive(b, second)
}

func TestArtifactOfVersionOneStillOpens(t *testing.T) {
	w, node := newWorld(t), newNode(t)
	compressed := assert.Must(os.ReadFile("../transfer/testdata/v1.tar.gz"))(t)
	archive := assert.Must(io.ReadAll(assert.Must(gzip.NewReader(bytes.NewReader(compressed)))(t)))(t)
	path := filepath.Join(t.TempDir(), "v1.tar")
	assert.Check(t, os.WriteFile(path, archive, 0o600))
	layout := assert.Must(oci.NewFromTar(t.Context(), path))(t)
	var index ocispec.Index
	for r := tar.NewReader(bytes.NewReader(archive)); index.Manifests == nil; {
		if assert.Must(r.Next())(t).Name == ocispec.ImageIndexFile {
			assert.Check(t, json.NewDecoder(r).Decode(&index))
		}
	}
	repository, sum := w.remote("old").repository, index.Manifests[0].Digest.String()
	assert.Must(oras.Copy(t.Context(), layout, sum, repository, "old", oras.DefaultCopyOptions))(t)

	artifact := assert.Must(w.remote("old").Artifact(t.Context()))(t)
	assert.Check(t, artifact.Unpack(t.Context(), node, "default", "old", quiet))
	disk := assert.Must(os.ReadFile(node.Path("snapshots/default/old/disk-0")))(t)
	assert.Equal(t, "whether the disk has its text", bytes.HasPrefix(disk[8*mib:], []byte("version one")), true)
}

// addLayer stores a layer as a node would have made it, with an id of its own. It returns the layer's file.
func addLayer(t *testing.T, node snapshot.Catalog, number, archive string, content []byte) []byte {
	dir := node.Path("layers", "snapshots", number)
	file := slices.Clone(content)
	copy(file[1024:], dir)
	assert.Check(t, os.MkdirAll(dir, 0o700), os.WriteFile(rootfs.LayerFile(dir), file, 0o600))
	assert.Check(t, os.WriteFile(rootfs.DigestFile(dir), []byte(digest.FromString(archive)), 0o600))
	return file
}

func TestPullTakesTheImageFromLayersThatItNames(t *testing.T) {
	w, a, b := newWorld(t), newNode(t), newNode(t)
	base, top := noise(4, 6*mib), noise(5, 2*mib)
	s := newState("first", 16*page)
	s.image = slices.Concat(addLayer(t, a, "2", "top", top), addLayer(t, a, "1", "base", base))
	w.send(a, s)
	addLayer(t, b, "1", "base", base)
	addLayer(t, b, "2", "somebody's private layer", top)
	wantShare(t, "the pull", w.receive(b, s), s.size(), 25, 29)

	// The image's disk has none of the ids of b's layers.
	next, c := s.next("second", 100), newNode(t)
	w.send(b, next)
	addLayer(t, c, "1", "base", base)
	addLayer(t, c, "2", "top", top)
	wantShare(t, "the pull after a move", w.receive(c, next), s.size(), 0, 6)

	unrelated := s
	unrelated.id = "unrelated"
	w.send(a, unrelated)
	assert.Check(t, os.RemoveAll(c.Path("layers")))
	wantShare(t, "the pull beside a snapshot of the same image", w.receive(c, unrelated), s.size(), 0, 4)
}

func TestPulledSnapshotSharesItsBlocks(t *testing.T) {
	hosttest.Require(t, "mkfs.xfs")
	_, err := os.Stat("/dev/loop-control")
	hosttest.RequireNoError(t, err)
	w, a, b := newWorld(t), newNode(t), newNode(t)
	options := block.Options{Dir: filepath.Join(hosttest.MemoryDir(t), "store"), ImageSize: 320 * quantity.MiB}
	b.Store = assert.Must(block.Prepare(t.Context(), options))(t)
	first := newState("first", 8*mib)
	second := first.next("second", 100)
	for _, s := range []state{first, second} {
		w.send(a, s)
		w.receive(b, s)
	}
	pulled := assert.Must(b.Open("default", "second"))(t)
	defer pulled.Close()
	for _, name := range []string{"disk-1", "disk-2"} {
		shared, private, err := block.Sharing(pulled.File(name))
		assert.Check(t, err)
		wantShare(t, "the shared part of "+name, int64(shared), int64(shared+private), 98, 100)
	}
}

// failAfter lets that many steps of a name succeed. It fails the next once all other work has come to rest.
func (w world) failAfter(step string, count int64) {
	var reached atomic.Int64
	w.faults.Intercept(func(ctx context.Context, name string) error {
		if name != step {
			return nil
		}
		switch n := reached.Add(1); {
		case n == count+1:
			synctest.Wait()
			w.faults.Intercept(nil)
			return faulttest.ErrInjected
		case n > count:
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
}

func partials(t *testing.T, node snapshot.Catalog) int {
	return len(assert.Must(block.Names(node.Path("partial")))(t))
}

func TestTransfersGoOnAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a, b := newWorld(t), newNode(t), newNode(t)
		// Five packs of 8 MiB, and three small ones.
		s := newState("first", page*4)
		s.heap = noise(1, 40*mib)
		stored := s.store(t, a)
		w.failAfter("registry.PUT-blobs", 5)
		assert.Fails(t, w.push(a, stored, s.id), "injected")
		rest := w.Moved(func() { assert.Check(t, w.push(a, stored, s.id)) })
		wantShare(t, "the rest of the push", rest, s.size(), 0, 62)

		// The configuration takes one request, and each pack two.
		w.failAfter("registry.GET-blobs", 1+2*8-1)
		assert.Fails(t, w.pull(b, "default", s.id), "injected")
		assert.Equal(t, "whether it is stored", b.Has("default", s.id), false)
		// A power cut may have lost a write.
		left := assert.Must(filepath.Glob(b.Path("partial/*/*/disk-1")))(t)
		f := assert.Must(os.OpenFile(left[0], os.O_WRONLY, 0))(t)
		assert.Must(f.WriteAt([]byte("lost"), page))(t)
		assert.Check(t, f.Close())
		wantShare(t, "the rest of the pull", w.receive(b, s), s.size(), 0, 22)
		assert.Equal(t, "the unfinished pulls", partials(t, b), 0)
	})
}

func TestUnfinishedPullDoesNotMixWithAnotherArtifact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a, b := newWorld(t), newNode(t), newNode(t)
		w.send(a, newState("name", mib))
		for _, abandon := range []bool{true, false} {
			w.failAfter("registry.GET-blobs", 1+2*4-1)
			assert.Fails(t, w.pull(b, "default", "name"), "injected")
			assert.Equal(t, "the unfinished pulls", partials(t, b), 1)
			if abandon {
				assert.Check(t, transfer.Abandon(b, "default", "name"))
				assert.Equal(t, "those after Abandon", partials(t, b), 0)
			}
		}
		// This one has holes where the other has data.
		assert.Check(t, w.push(a, snapshottest.Put(t, a, "name", nil), "name"), w.pull(b, "default", "name"))
		for _, name := range []string{"disk-0", "disk-1", "disk-2"} {
			disk := assert.Must(os.ReadFile(b.Path("snapshots/default/name", name)))(t)
			assert.Equal(t, "the bytes in "+name, len(bytes.Trim(disk, "\x00")), 0)
		}
	})
}

func TestPacksMoveInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, a := newWorld(t), newNode(t)
		stored := newState("first", mib).store(t, a)
		release := w.faults.Stall("registry.PUT-blobs")
		done := make(chan error)
		go func() { done <- w.push(a, stored, "first") }()
		synctest.Wait()
		waiting := slices.DeleteFunc(w.faults.Reached(), func(step string) bool { return step != "registry.PUT-blobs" })
		assert.Equal(t, "the blobs on their way", len(waiting), 4)
		release()
		assert.Check(t, <-done)
	})
}

// budget is a store with little room.
type budget struct{ left quantity.Bytes }

func (b *budget) reserve(size quantity.Bytes) (block.Reservation, error) {
	if size > b.left {
		return nil, errdefs.ErrResourceExhausted
	}
	return b, nil
}

func (b *budget) Use(size quantity.Bytes) error {
	_, err := b.reserve(size)
	b.left = b.left.Minus(size)
	return err
}

func (*budget) Close() error { return nil }

func TestPullNeedsRoomOnlyForWhatItCannotShare(t *testing.T) {
	w, a, b := newWorld(t), newNode(t), newNode(t)
	first := newState("first", 4*mib)
	little, much := first.next("little", 100), first.next("much", 1)
	for _, s := range []state{first, little, much} {
		w.send(a, s)
	}
	w.receive(b, first)
	for namespace, tag := range map[string]string{"default": "much", "other": "little"} {
		b.Reserve = (&budget{3 * mib}).reserve
		assert.Fails(t, w.pull(b, namespace, tag), "exhausted")
		assert.Equal(t, "the unfinished pulls in a full store", partials(t, b), 0)
	}
	b.Reserve = (&budget{3 * mib}).reserve
	w.receive(b, little)
}
