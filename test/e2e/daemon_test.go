package e2e

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	criclient "k8s.io/cri-client/pkg"

	"github.com/edera-shim/edera/host/config"
)

const nodeService, nodeLog = "/etc/service/edera-node", "/var/log/edera-node.log"

func answers(network, address string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// restartNode restarts edera-node, and returns a function that waits for a text in its new log.
func restartNode(t testing.TB) (awaitLog func(text string)) {
	t.Helper()
	host(t, "sv", "-w", "120", "stop", nodeService)
	old := len(readFile(t, nodeLog))
	host(t, "sv", "start", nodeService)
	awaitLog = func(text string) {
		t.Helper()
		eventually(t, "edera-node to log "+text, func() bool { return strings.Contains(readFile(t, nodeLog)[old:], text) })
	}
	awaitLog("serving on " + config.Default().NodeSocket())
	return awaitLog
}

func TestKeptWithAMistakeInTheConfiguration(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, _ := runWorkload(t)
	p.ask(t, "count")
	valid := readFile(t, config.DefaultPath)
	reconfigure(t, "zone", `memroy = "1Gi"`)

	_, err := tryHost("edera-node", "--check")
	fails(t, err, "memroy")
	fails(t, newPod(t).tryRun(ctx, t), "memroy")
	contains(t, "what edera ls says", host(t, "sh", "-c", "edera ls 2>&1"), "warning", "memroy", p.id[:13])
	awaitLog := restartNode(t)
	awaitLog("memroy")
	p.snapshot(t)
	saved := edera(t, "suspend", p.id)
	fails(t, tryEdera("resume", saved), "memroy")

	writeConfig(t, valid)
	equal(t, "the counter", one(t, "resume", saved).ask(t, "count"), "2")
}

func TestKeptWithAddressesInUse(t *testing.T) {
	long(t)
	leavesNothing(t)
	t.Cleanup(func() { restartNode(t) })
	c := nodeConfig(t)
	socket := filepath.Join(t.TempDir(), "s")
	var squatters []net.Listener
	for _, at := range [][2]string{{"tcp", "127.0.0.1:0"}, {"tcp", "127.0.0.1:0"}, {"unix", socket}} {
		squatter := must(new(net.ListenConfig).Listen(ctx, at[0], at[1]))(t)
		defer squatter.Close()
		squatters = append(squatters, squatter)
	}
	editConfig(t, strings.NewReplacer(c.NodeAPI.Listen, squatters[0].Addr().String(), c.CRISocket, socket).Replace)
	reconfigure(t, "node_api", `metrics_listen = "`+squatters[1].Addr().String()+`"`)

	awaitLog := restartNode(t)
	for _, key := range []string{"node_api.listen", "node_api.metrics_listen", "cri_socket"} {
		awaitLog("cannot serve " + key)
	}
	equal(t, "the output of a new pod", runPod(t).output(t, "echo ok"), "ok")
	contains(t, "the metrics", edera(t, "metrics"), "edera_")

	for _, squatter := range squatters {
		at := squatter.Addr()
		check(t, squatter.Close())
		eventually(t, "edera-node to serve on "+at.String(), func() bool { return answers(at.Network(), at.String()) })
	}
}

func TestKeptNoLeftoversOfKilledOperations(t *testing.T) {
	long(t)
	leavesNothing(t)
	p, app := runWorkload(t)
	p.ask(t, "count")

	t.Log("edera fork is killed")
	host(t, "sv", "-w", "120", "stop", nodeService) // It must not collect before the test has looked.
	defer host(t, "sv", "start", nodeService)
	var progress buffer
	fork := exec.CommandContext(ctx, "edera", "fork", p.id)
	fork.Stderr = &progress
	check(t, fork.Start())
	progress.await(t, "restoring")
	check(t, fork.Process.Kill())
	fails(t, fork.Wait(), "killed")
	equal(t, "the number of snapshots after the kill", len(snapshots(t)), 1)
	restartNode(t)
	eventually(t, "the snapshot to be collected", func() bool { return len(snapshots(t)) == 0 })

	t.Log("edera-node is killed in RestorePod")
	ctx, cancel := context.WithTimeout(ctx, 4*patience)
	defer cancel()
	builder := criclient.NewRemoteRuntimeServiceBuilder().WithEndpoint("unix://" + nodeConfig(t).CRISocket)
	service := must(builder.WithConnectionTimeout(patience).Build(ctx))(t)
	dir := t.TempDir()
	check(t, service.CheckpointPod(ctx, &cri.CheckpointPodRequest{PodSandboxId: p.id, OutputPath: dir, ContainerIds: []string{app.id}}))
	child := newPod(t)
	defer os.RemoveAll(child.config.GetLogDirectory())
	restored := make(chan error, 1)
	go func() {
		_, err := service.RestorePod(ctx, &cri.RestorePodRequest{
			CheckpointPath: dir, Config: child.config, RuntimeHandler: "edera", ContainerConfigs: []*cri.ContainerConfig{app.config},
		})
		restored <- err
	}()
	eventually(t, "the temporary snapshot", func() bool { return len(must(filepath.Glob(storeDir+"/snapshots/*/restore-pod-*"))(t)) > 0 })
	host(t, "sv", "kill", nodeService)
	fails(t, <-restored, "Unavailable")
	eventually(t, "the snapshot to be collected", func() bool { return len(snapshots(t)) == 0 })
	equal(t, "the counter", p.ask(t, "count"), "2")
}

func TestKeptNoFilesOfLostDomains(t *testing.T) {
	long(t)
	leavesNothing(t)
	filesOf := func(p *pod) []string {
		return must(filepath.Glob("/var/lib/xen/userdata-d." + host(t, "xl", "domid", p.domain()) + ".*"))(t)
	}
	lost, live := runPod(t), runPod(t)
	// A power cut would leave this file, as libxl has written it.
	file := filesOf(lost)[0]
	text := readFile(t, file)
	lost.remove(t)
	check(t, os.WriteFile(file, []byte(text), 0o600))

	restartNode(t)
	eventually(t, "the file to be collected", func() bool {
		_, err := os.Stat(file)
		return err != nil
	})
	equal(t, "the number of files of the live zone", len(filesOf(live)), 1)
}
