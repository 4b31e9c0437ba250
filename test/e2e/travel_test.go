package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	criclient "k8s.io/cri-client/pkg"

	"github.com/edera-shim/edera/internal/tartest"
)

// startRegistry adds the given lines to the registry's configuration.
func startRegistry(t *testing.T, settings ...string) (address string) {
	dir := t.TempDir()
	listener := must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))(t)
	address = listener.Addr().String()
	check(t, listener.Close())
	config := fmt.Sprintf("version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: %q}\n", dir, address)
	config += strings.Join(settings, "\n")
	check(t, os.WriteFile(dir+"/config.yml", []byte(config), 0o600))
	registry := exec.CommandContext(t.Context(), "docker-registry", "serve", dir+"/config.yml")
	check(t, registry.Start())
	t.Cleanup(func() { _ = registry.Wait() })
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

	flipByte(t, archive, 3*mib)
	fails(t, tryEdera("snapshot", "import", archive, "flipped"), "damaged", "digest")
	check(t, os.Truncate(archive, 30*mib))
	fails(t, tryEdera("snapshot", "import", archive, "truncated"), "truncated")
	fails(t, tryEdera("snapshot", "pull", repository+":absent"), "not found")
	equal(t, "the number of snapshots", len(snapshots(t)), 1)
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
