package socket

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/shim"

	"github.com/edera-shim/edera/host/config"
)

type node struct {
	*testing.T
	config  config.Config
	sockets string
}

func newNode(t *testing.T) node {
	return node{t, config.Config{StateDir: t.TempDir()}, t.TempDir()}
}

func (n node) check(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n node) address(name string) string { return "unix://" + filepath.Join(n.sockets, name) }

// start stands for a shim, which closes both files when it dies.
func (n node) start(name string) (kill func()) {
	n.Helper()
	socket, claim, err := Listen(n.config, n.address(name))
	n.check(err)
	n.Cleanup(func() { socket.Close(); claim.Close() })
	return func() { n.check(errors.Join(socket.Close(), claim.Close())) }
}

func (n node) has(dir string, want ...string) {
	n.Helper()
	entries, err := os.ReadDir(dir)
	n.check(err)
	if !slices.EqualFunc(entries, want, func(e os.DirEntry, name string) bool { return e.Name() == name }) {
		n.Errorf("%s has %v, want %v", dir, entries, want)
	}
}

func TestCollectTakesOnlyOurDead(t *testing.T) {
	n := newNode(t)
	n.start("alive")
	n.start("dead")()
	n.check(os.WriteFile(filepath.Join(n.sockets, "runc"), nil, 0o600))
	// This one was killed before it had written its address.
	n.check(os.WriteFile(claimOf(n.config, "unborn"), nil, 0o600))
	n.check(Collect(n.config))
	n.has(n.sockets, "alive", "runc")
	n.has(claims(n.config), "alive")
}

func TestOneShimAtATime(t *testing.T) {
	n := newNode(t)
	kill := n.start("pod")
	if _, _, err := Listen(n.config, n.address("pod")); err == nil || !strings.Contains(err.Error(), "another shim") {
		t.Errorf("a second Listen = %v, want a refusal", err)
	}
	n.check(Collect(n.config))
	n.has(n.sockets, "pod")
	kill()
	n.start("pod")
	if !shim.CanConnect(n.address("pod")) {
		t.Error("a dead shim's successor cannot be reached")
	}
}

func TestRemoveTwice(t *testing.T) {
	n := newNode(t)
	n.start("pod")
	for range 2 {
		n.check(Remove(n.config, n.address("pod")))
		n.has(n.sockets)
		n.has(claims(n.config))
	}
}
