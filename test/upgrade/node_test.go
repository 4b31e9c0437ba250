package upgrade

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/ociarchive"
	"github.com/edera-shim/edera/internal/tartest"
)

const (
	// namespace has all that the test stores. The files in testdata name it and the image too.
	namespace     = "upgrade"
	workloadImage = "edera.test/workload:latest"
	shimProgram   = "containerd-shim-edera-v2"
)

// A node is the dev node while the test has it up.
type node struct {
	// ctx ends at an interrupt, and shortly before the test's deadline.
	ctx context.Context
	// gateway is the URL of the node's gateway, on this machine's loopback.
	gateway string
}

func devnode(args ...string) command {
	return command{argv: append([]string{filepath.Join(checkout, "bin/devnode")}, args...), env: cleanEnv()}
}

// requireNoNode fails unless the dev node is built and down.
func requireNoNode(ctx context.Context, t *testing.T) {
	t.Helper()
	if _, err := os.Stat(tree(checkout).runtime()); err != nil {
		t.Fatalf(`the working tree is not built: run "make node" (%v)`, err)
	}
	if _, err := devnode("status").run(ctx); err == nil {
		t.Fatal(`this test boots a node of its own: run "bin/devnode down" first`)
	}
}

// boot starts the dev node with a release's runtime, and takes it down when the test ends.
func boot(ctx context.Context, t *testing.T, release tree) *node {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			saveLogs(t)
		}
		if _, err := devnode("down").run(context.Background()); err != nil {
			t.Error(err)
		}
	})
	_, err := devnode("up", "--runtime", release.runtime()).run(ctx)
	check(t, err)
	n := &node{ctx: ctx}
	exports := n.run(t, devnode("env"))
	match := regexp.MustCompile(`EDERA_API_URL='(http://127\.0\.0\.1:\d+)'`).FindStringSubmatch(exports)
	if match == nil {
		t.Fatal(`"bin/devnode env" names no gateway on loopback`)
	}
	n.gateway = match[1]
	return n
}

func saveLogs(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTime/2)
	defer cancel()
	if _, err := devnode("logs", filepath.Join(checkout, "artifacts", "upgrade")).run(ctx); err != nil {
		t.Log(err)
	}
	t.Log("The Xen console and the node's logs are in artifacts/upgrade.")
}

func (n *node) try(c command) (string, error) {
	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	return c.run(ctx)
}

func (n *node) run(t *testing.T, c command) string {
	t.Helper()
	output, err := n.try(c)
	check(t, err)
	return output
}

// dom0 is the command that runs a bash script there, with arguments.
func dom0(script string, args ...string) command {
	return devnode(append([]string{"run", "bash", "-euo", "pipefail", "-c", script, "bash"}, args...)...)
}

func (n *node) sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	return n.run(t, dom0(script, args...))
}

// edera runs the command line that is installed, in the test's namespace.
func (n *node) edera(t *testing.T, args ...string) string {
	t.Helper()
	return n.run(t, devnode(append([]string{"run", "edera", "-n", namespace}, args...)...))
}

// eventually repeats an attempt until it succeeds.
func (n *node) eventually(t *testing.T, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if n.ctx.Err() != nil || time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(time.Second)
	}
}

// awaitServices returns once edera-node and the gateway answer.
func (n *node) awaitServices(t *testing.T) {
	t.Helper()
	n.eventually(t, "edera-node and the gateway", func() error {
		_, err := n.try(dom0("edera metrics >/dev/null; curl -fsS http://127.0.0.1:8800/health"))
		return err
	})
}

// installFixtures gives the node the workload's image, the servers that
// capabilities lead to, a registry, and the files in testdata that users write.
func (n *node) installFixtures(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	program := filepath.Join(dir, "workload")
	build := []string{"go", "build", "-ldflags", "-s -w", "-o", program, "./workload"}
	_, err := command{argv: build, env: buildEnv("CGO_ENABLED=0")}.run(n.ctx)
	check(t, err)
	image := ociarchive.Image{
		Name:   workloadImage,
		Config: ocispec.ImageConfig{Env: []string{"PATH=/usr/bin"}},
		Layers: [][]byte{tartest.Layer(tartest.File("usr/bin/workload", readFile(t, program)).Mode(0o755))},
	}
	archive, err := os.Create(filepath.Join(dir, "workload.tar"))
	check(t, err)
	check(t, image.Write(archive))
	check(t, archive.Close())

	n.run(t, devnode("copy", program, archive.Name(), "testdata"))
	n.sh(t, "ctr -n k8s.io images import --local --no-unpack /var/tmp/workload.tar")
	n.sh(t, ". /var/tmp/testdata/upstream.sh")
	n.eventually(t, "the image and the servers", func() error {
		const probe = `crictl inspecti "$1"; curl -fsS http://192.168.77.2 http://127.0.0.1:5000/v2/ --fail-early`
		_, err := n.try(dom0(probe, workloadImage))
		return err
	})
}

// checkProgram checks that a file in dom0 is a tree's build of a program.
func (n *node) checkProgram(t *testing.T, path, program string, want tree) {
	t.Helper()
	got, _, _ := strings.Cut(n.sh(t, `sha256sum "$1"`, path), " ")
	assert.Equal(t, fmt.Sprintf("the digest of %s, as built in %s", program, want), got, digest(t, want, program))
}

func digest(t *testing.T, dir tree, program string) string {
	t.Helper()
	return fmt.Sprintf("%x", sha256.Sum256([]byte(readFile(t, dir.runtime(), "usr/bin", program))))
}

// checkInstalled checks that the command line, and the daemons that are running, are a tree's.
func (n *node) checkInstalled(t *testing.T, want tree) {
	t.Helper()
	n.checkProgram(t, "/usr/bin/edera", "edera", want)
	for _, daemon := range []string{"edera-node", "edera-gateway"} {
		pid := n.sh(t, `cat "/etc/service/$1/supervise/pid"`, daemon)
		n.checkProgram(t, "/proc/"+pid+"/exe", daemon, want)
	}
}

// checkShim checks that a pod's running shim is a tree's.
func (n *node) checkShim(t *testing.T, p pod, want tree) {
	t.Helper()
	const find = `for pid in $(busybox pidof "$1"); do if grep -qF "$2" /proc/$pid/cmdline; then echo $pid; fi; done`
	n.checkProgram(t, "/proc/"+n.sh(t, find, shimProgram, p.id)+"/exe", shimProgram, want)
}

// inventory lists all that a pod or a snapshot could leave on the node.
func (n *node) inventory(t *testing.T) []string {
	t.Helper()
	return strings.Split(n.sh(t, ". /var/tmp/testdata/inventory.sh"), "\n")
}

// awaitInventory waits until the node has no more than it had. Shims exit, and
// the kernel frees devices, a moment after the last call.
func (n *node) awaitInventory(t *testing.T, before []string) {
	t.Helper()
	n.eventually(t, "the node to be empty", func() error {
		left := slices.DeleteFunc(n.inventory(t), func(item string) bool { return slices.Contains(before, item) })
		if len(left) > 0 {
			return fmt.Errorf("left behind:\n%s", strings.Join(left, "\n"))
		}
		return nil
	})
}
