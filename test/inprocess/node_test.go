// Package inprocess tests the whole runtime in one process, under
// testing/synctest: the command line, the gateway, the engine, the node's backend
// and the real shim with the real agent session. Only Xen, the guest's kernel,
// containerd and the registry are fakes.
package inprocess

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/edera-shim/edera/cmd/edera/cli"
	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

func TestMain(m *testing.M) {
	// The registry client must not read the logins of whoever runs the tests.
	os.Setenv("DOCKER_CONFIG", "/nonexistent")
	m.Run()
}

// node is a machine with containerd, on which a test runs the edera command.
type node struct {
	*ct.Containerd
	t *testing.T
}

func run(t *testing.T, test func(*testing.T, node)) {
	t.Helper()
	ct.Run(t, func(t *testing.T, c *ct.Containerd) { test(t, node{c, t}) })
}

// anotherNode is for a test that run has begun.
func anotherNode(t *testing.T) node { return node{ct.Start(t, zt.New(t)), t} }

func (n node) command(ctx context.Context, stdin string, args ...string) (stdout string, err error) {
	var out strings.Builder
	command := cli.New(n.Node.Machine)
	command.SetArgs(args)
	command.SetIn(strings.NewReader(stdin))
	command.SetOut(&out)
	command.SetErr(io.Discard)
	err = command.ExecuteContext(ctx)
	return strings.TrimSpace(out.String()), err
}

func (n node) tryEdera(args ...string) error {
	_, err := n.command(n.t.Context(), "", args...)
	return err
}

// edera returns what the command has printed.
func (n node) edera(args ...string) string {
	n.t.Helper()
	stdout, err := n.command(n.t.Context(), "", args...)
	assert.Check(n.t, err)
	return stdout
}

func (n node) snapshots() []string {
	return assert.Must(n.Node.Snapshots.Names("default"))(n.t)
}

// runWorkload starts the pod "agent", with state in its memory and on its disk.
func (n node) runWorkload(annotations ...string) *ct.Pod {
	n.t.Helper()
	p := n.RunPod("agent", annotations...)
	p.Start("app")
	p.Guest.Remember("counter", "7")
	assert.Check(n.t, p.Guest.WriteFile("/note", "written"))
	return p
}

// wantWorkload wants a pod to run what runWorkload has started.
func (n node) wantWorkload(id string) *ct.Pod {
	n.t.Helper()
	p := n.Pod(id)
	assert.Equal(n.t, "whether the container runs", p.Guest.Process("app").Running(), true)
	assert.Equal(n.t, "the counter in memory", p.Guest.Recall("counter"), "7")
	assert.Equal(n.t, "the file on disk", assert.Must(p.Guest.ReadFile("/note"))(n.t), "written")
	return p
}
