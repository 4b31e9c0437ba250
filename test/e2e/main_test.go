// Package e2e tests the runtime on real Xen. It is built into one program that
// runs in dom0 of the dev node, where starting a process is slow, and speaks CRI.
package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/poll"
)

var (
	check    = assert.Check
	contains = assert.Contains
	fails    = assert.Fails
)

const (
	socket  = "/run/containerd/containerd.sock"
	busybox = "edera.test/busybox:latest"
	python  = "edera.test/python:latest"

	// patience bounds every wait. It only tells a hang from a slow machine.
	patience = 5 * time.Minute

	mib = 1 << 20
)

var (
	modes = []string{"pv", "pvh"}

	ctx          = namespaces.WithNamespace(context.Background(), "k8s.io")
	client       *containerd.Client
	runtime      cri.RuntimeServiceClient
	imageService cri.ImageServiceClient

	connect = sync.OnceValue(func() (err error) {
		client, err = containerd.New(socket, containerd.WithTimeout(patience))
		if err != nil {
			return err
		}
		conn := client.Conn().(grpc.ClientConnInterface)
		runtime = cri.NewRuntimeServiceClient(conn)
		imageService = cri.NewImageServiceClient(conn)
		return nil
	})
)

// onNode skips a test anywhere but on the dev node.
func onNode(t testing.TB) {
	t.Helper()
	if _, err := os.Stat("/etc/devnode"); err != nil {
		t.Skip(`needs Xen: run "make test"`)
	}
	check(t, connect())
}

// long marks a test that "make test" leaves out.
func long(t *testing.T) {
	t.Helper()
	onNode(t)
	if testing.Short() {
		t.Skip(`long: run "make test-all", or name it in "make test-e2e RUN="`)
	}
}

// must is check for a call with a result: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return assert.Must(value, err)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %.2000s, want %.2000s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	check(t, poll.Until(ctx, patience, what, func() (bool, error) {
		if done() {
			return true, nil
		}
		time.Sleep(200 * time.Millisecond) // Polling faster would take the emulator's CPU from the work.
		return false, nil
	}))
}

// tryHost runs a command in dom0. Its error includes the command's standard error.
func tryHost(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w: %s", argv, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func host(t testing.TB, argv ...string) string {
	t.Helper()
	return must(tryHost(argv...))(t)
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	return string(must(os.ReadFile(path))(t))
}
