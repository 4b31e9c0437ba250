package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	criclient "k8s.io/cri-client/pkg"

	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/internal/tartest"
	"github.com/edera-shim/edera/snapshotter/registry"
	"github.com/edera-shim/edera/snapshotter/snapshot/snapshottest"
)

// startRegistry adds the given lines to the registry's configuration.
func startRegistry(t testing.TB, settings ...string) (address string) {
	dir := t.TempDir()
	listener := listen(t, "127.0.0.1:0")
	address = listener.Addr().String()
	check(t, listener.Close())
	config := fmt.Sprintf("version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: %q}\n", dir, address)
	config += strings.Join(settings, "\n")
	check(t, os.WriteFile(dir+"/config.yml", []byte(config), 0o600))
	server := exec.CommandContext(t.Context(), "docker-registry", "serve", dir+"/config.yml")
	check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	eventually(t, "the registry", func() bool {
		_, err := tryHost("curl", "-s", "http://"+address+"/v2/")
		return err == nil
	})
	return address
}

// push returns the MiB that it has sent.
func push(t *testing.T, name, reference string) int {
	out := host(t, "sh", "-c", `edera snapshot push "$@" 2>&1`, "-", name, reference)
	return must(strconv.Atoi(regexp.MustCompile(`sent (\d+) MiB`).FindStringSubmatch(out)[1]))(t)
}

func TestSnapshotsTravel(t *testing.T) {
	long(t)
	leavesNothing(t)
	const image = "edera.test/traveller:latest"
	importImage(t, image, "nobody", probeLayer(t), tartest.Layer(tartest.File("cold", "never read before")))
	p := runPod(t)
	p.startWorkload(t, from(image))
	sum := p.ask(t, "fill", 32)
	p.ask(t, "keep", "kept")
	p.ask(t, "write", "dev/shm/note=in tmpfs")
	first := p.snapshot(t)
	p.ask(t, "count")
	second := p.snapshot(t)
	p.remove(t)

	repository := startRegistry(t) + "/agents/warm"
	whole, rest := push(t, first, repository+":1"), push(t, second, repository+":2")
	if rest > whole-24 {
		t.Errorf("the first push has sent %d MiB and the second %d, though they have a heap of 32 in common", whole, rest)
	}
	archive := filepath.Join(t.TempDir(), "snapshot.tar")
	edera(t, "snapshot", "export", first, archive)

	edera(t, "snapshot", "rm", first, second)
	must(imageService.RemoveImage(ctx, &cri.RemoveImageRequest{Image: &cri.ImageSpec{Image: image}}))(t)
	equal(t, "the number of snapshots", len(snapshots(t)), 0)
	isWhole := func(p *pod, count string) {
		t.Helper()
		equal(t, "the workload", fmt.Sprintln(p.ask(t, "count"), p.ask(t, "sum"), p.ask(t, "kept", "kept"), p.ask(t, "read", "dev/shm/note"), p.ask(t, "read", "cold")),
			fmt.Sprintln(count, sum, "true true in tmpfs never read before"))
		equal(t, "the user of an exec", p.app(t).sh(t, "id -un"), "nobody")
		p.remove(t)
	}
	equal(t, "the name of what was pulled", edera(t, "snapshot", "pull", repository+":2"), second)
	isWhole(one(t, "restore", second), "2")
	edera(t, "-n", "other", "snapshot", "import", archive, "imported")
	defer edera(t, "-n", "other", "snapshot", "rm", "imported")
	isWhole(one(t, "-n", "other", "restore", "imported"), "1")

	// A namespace without a relative of the snapshot, so that all of the archive is read.
	flipByte(t, archive, 3*mib)
	fails(t, tryEdera("-n", "empty", "snapshot", "import", archive, "flipped"), "damaged", "digest")
	check(t, os.Truncate(archive, 30*mib))
	fails(t, tryEdera("snapshot", "import", archive, "truncated"), "truncated")
	fails(t, tryEdera("snapshot", "pull", repository+":absent"), "not found")
	equal(t, "the number of snapshots", len(snapshots(t)), 1)
}

// killMidway runs a transfer through a proxy, and kills it once three large blobs have passed.
// The last of args is a reference without its host.
func killMidway(t *testing.T, address string, args ...string) {
	const workers = 4
	var large, waiting atomic.Int64
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.Request.ContentLength > 4*mib || r.Request.Method == http.MethodGet && r.ContentLength > 4*mib {
			large.Add(1)
		}
		return nil
	}
	killed := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if large.Load() < 3 {
			proxy.ServeHTTP(w, r)
			return
		}
		waiting.Add(1)
		<-killed
	}))
	defer server.Close()
	defer close(killed)
	last := len(args) - 1
	args[last] = server.Listener.Addr().String() + args[last]
	command := exec.CommandContext(t.Context(), "edera", args...)
	check(t, command.Start())
	eventually(t, "all workers to wait", func() bool { return waiting.Load() >= workers })
	check(t, command.Process.Kill())
	fails(t, command.Wait(), "killed")
}

func TestKilledTransfersGoOn(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	sum := p.ask(t, "fill", 64)
	name := p.snapshot(t)
	p.remove(t)
	address := startRegistry(t)
	const path = "/agents/warm:1"

	killMidway(t, address, "snapshot", "push", name, path)
	pushed := loopbackMiB(t, func() { edera(t, "snapshot", "push", name, address+path) })
	edera(t, "snapshot", "rm", name)
	whole := loopbackMiB(t, func() { edera(t, "snapshot", "pull", address+path) })
	edera(t, "snapshot", "rm", name)
	killMidway(t, address, "snapshot", "pull", path)
	equal(t, "the number of snapshots after a killed pull", len(snapshots(t)), 0)
	pulled := loopbackMiB(t, func() { edera(t, "snapshot", "pull", address+path) })
	t.Logf("of %.0f MiB, the second push has moved %.0f and the second pull %.0f", whole, pushed, pulled)
	if max(pushed, pulled) > whole-10 {
		t.Error("a transfer has started again from the beginning")
	}
	equal(t, "the heap", one(t, "restore", name).ask(t, "sum"), sum)
}

func TestDeletingFromARealRegistry(t *testing.T) {
	long(t)
	leavesNothing(t)
	catalog := snapshottest.Catalog(t)
	saved := snapshottest.Put(t, catalog, "saved", nil)
	put := func(reference string) string {
		remote := must(registry.Open(reference, false))(t)
		manifest, _, err := remote.Push(ctx, catalog, saved, func(_, _ quantity.Bytes) {})
		check(t, err)
		return manifest.Digest.String()
	}
	has := func(reference string) bool { return must(registry.Open(reference, false))(t).CheckType(ctx) == nil }

	t.Log("by default, the registry deletes nothing")
	reference := startRegistry(t) + "/agents:1"
	sum := put(reference)
	fails(t, tryEdera("snapshot", "unpush", reference), reference+"@"+sum+" stays", "405")
	_, final := errors.AsType[*registry.Leftover](must(registry.Open(reference, false))(t).Delete(ctx, nil))
	equal(t, "whether a controller gives up", final, true)

	t.Setenv("REGISTRY_STORAGE_DELETE_ENABLED", "true")
	address := startRegistry(t)
	sum = put(address + "/agents:1")
	edera(t, "snapshot", "unpush", address+"/agents:1")
	equal(t, "whether the tag or the manifest stays", has(address+"/agents:1") || has(address+"/agents@"+sum), false)
	fails(t, tryEdera("snapshot", "unpush", address+"/agents:1"), "not found")

	t.Log("a manifest stays for its other tag")
	put(address + "/agents:1")
	put(address + "/agents:backup")
	fails(t, tryEdera("snapshot", "unpush", address+"/agents:1"), `the tag "backup"`)
	equal(t, "whether the other tag stays", has(address+"/agents:backup"), true)
}

func TestCrictlCheckpoint(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, app := runWorkload(t)
	p.ask(t, "count")
	archive, name := filepath.Join(t.TempDir(), "checkpoint.tar"), snapshotName(t)
	host(t, "crictl", "checkpoint", "--export="+archive, app.id)
	equal(t, "the source's counter", p.ask(t, "count"), "2")
	p.remove(t)
	edera(t, "snapshot", "import", archive, name)
	equal(t, "the counter of what was restored", one(t, "restore", name).ask(t, "count"), "2")
}

func TestCheckpointPod(t *testing.T) {
	long(t)
	leavesNothing(t)
	ctx, cancel := context.WithTimeout(ctx, 4*patience)
	defer cancel()
	service := must(criclient.NewRemoteRuntimeServiceBuilder().WithEndpoint("unix:///run/edera/cri.sock").WithConnectionTimeout(patience).Build(ctx))(t)
	p, app := runWorkload(t)
	sidecar := p.start(t, idle, named("sidecar"))
	p.ask(t, "count")

	dir := t.TempDir()
	checkpoint := &cri.CheckpointPodRequest{PodSandboxId: p.id, OutputPath: dir, ContainerIds: []string{app.id}}
	fails(t, service.CheckpointPod(ctx, checkpoint), "each running container")
	checkpoint.ContainerIds, checkpoint.Options = []string{app.id, sidecar.id}, map[string]string{"tcp": "keep"}
	fails(t, service.CheckpointPod(ctx, checkpoint), "no options", "tcp")
	checkpoint.Options = nil
	check(t, service.CheckpointPod(ctx, checkpoint))
	fails(t, service.CheckpointPod(ctx, checkpoint), "not an empty directory")
	equal(t, "the source's counter", p.ask(t, "count"), "2")

	child, other := newPod(t), proto.CloneOf(app.config)
	other.WorkingDir = "/tmp"
	restore := func(configs ...*cri.ContainerConfig) (*cri.RestorePodResponse, error) {
		return service.RestorePod(ctx, &cri.RestorePodRequest{CheckpointPath: dir, Config: child.config, RuntimeHandler: "edera", ContainerConfigs: configs})
	}
	_, err := restore(app.config)
	fails(t, err, "2 containers")
	_, err = restore(other, sidecar.config)
	fails(t, err, "working directory", `"app"`)
	resp := must(restore(app.config, sidecar.config))(t)
	child.id = resp.GetPodSandboxId()
	defer child.remove(t)
	for _, c := range resp.GetRestoredContainers() {
		equal(t, "the state of "+c.GetName(), must(service.ContainerStatus(ctx, c.GetContainerId(), false))(t).GetStatus().GetState(), cri.ContainerState_CONTAINER_CREATED)
		check(t, service.StartContainer(ctx, c.GetContainerId()))
	}
	equal(t, "the counter of what was restored", child.ask(t, "count"), "2")
	equal(t, "the number of snapshots", len(snapshots(t)), 0)
}
