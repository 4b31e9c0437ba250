// Package zonetest is a node for tests, with a fake hypervisor, disks, links and
// sockets, and a guest that serves the agent protocol through the real session.
// It needs neither Xen nor root, and is made for testing/synctest.
//
// Each call of a fake is a step that Node.Faults can fail or stall. The names of
// steps begin with "xen.", "disk.", "link.", "socket.", "guest.", "agent." or "workspace.".
//
// A goroutine that waits for a file lock keeps a bubble's clock from advancing.
// So while "xen.Host" is stalled, no other zone may start or change its size.
package zonetest

import (
	"fmt"
	"io"
	stdlog "log"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/log"

	"github.com/edera-shim/edera/host"
	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/host/keeper"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/faulttest"
	"github.com/edera-shim/edera/internal/quantity"
	"github.com/edera-shim/edera/shim/zone"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// Dom0CPUs is how many vCPUs the dom0 of each Node has.
const Dom0CPUs = 2

// Node is one machine.
type Node struct {
	Faults  *faulttest.Injector
	Xen     *hypervisortest.Fake
	Machine host.Machine
	Links   *Links
	Store   *Store
	// Snapshots is the catalog in the node's store.
	Snapshots snapshot.Catalog

	t    *testing.T
	open openSet

	mu     sync.Mutex
	config config.Config
}

// Run runs a test in a bubble of its own, on a new node.
func Run(t *testing.T, test func(*testing.T, *Node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, New(t)) })
}

// New returns an empty node, for a test that runs in a bubble. The test fails if
// it ends with anything of a pod left on the node.
func New(t *testing.T) *Node {
	t.Helper()
	dir := t.TempDir()
	n := &Node{Faults: &faulttest.Injector{}, t: t, config: config.Default()}
	n.config.StateDir = filepath.Join(dir, "run")
	n.config.RootDir = filepath.Join(dir, "lib")
	n.config.ContainerdAddress = filepath.Join(dir, "containerd.sock")
	n.config.Zone.Kernel = config.StockKernel
	n.config.Zone.KernelDir = filepath.Join(dir, "kernels")
	n.config.Zone.Disk = 16 * quantity.MiB
	n.config.Store.Reserve = 0
	n.install()

	xen := hypervisor.Host{
		CPUs: 4, Memory: 16 * quantity.GiB, Dom0: 2 * quantity.GiB, Dom0CPUs: Dom0CPUs, Mappings: 1 << 24, PVH: true,
	}
	n.Xen = hypervisortest.New(xen, n.Faults, n.load)
	n.Links = &Links{node: n}
	n.Store = &Store{node: n}
	n.Machine = host.Machine{
		LoadConfig:     func() (config.Config, error) { return n.Config(), nil },
		OpenHypervisor: func() (hypervisor.Hypervisor, error) { return n.Xen, nil },
		Disks:          disks{n},
		Sockets:        &sockets{node: n},
		PodLogDir:      filepath.Join(dir, "logs"),
	}
	t.Cleanup(n.finish)
	return n
}

// install makes the files that the package and edera-node would have made.
func (n *Node) install() {
	c := n.config
	kernel := filepath.Join(c.Zone.KernelDir, c.Zone.Kernel)
	for _, dir := range []string{c.StateDir, c.StoreDir(), kernel} {
		assert.Check(n.t, os.MkdirAll(dir, 0o700))
	}
	for _, name := range []string{"vmlinux", "initramfs", keeper.Initramfs} {
		assert.Check(n.t, os.WriteFile(filepath.Join(kernel, name), nil, 0o600))
	}
	assert.Check(n.t, os.WriteFile(filepath.Join(c.StoreDir(), "format"), []byte("1\n"), 0o600))
	n.Snapshots = assert.Must(ledger.Space{Config: c, Disks: disks{n}}.Catalog())(n.t)
}

func (n *Node) finish() {
	n.Faults.Clear()
	// The clock stops when the test returns, so every timer gets its chance first.
	time.Sleep(time.Hour)
	n.WantLeftovers(nil)
	// After a failure, this keeps the goroutines of zones from hiding its message.
	for _, d := range n.Xen.Domains() {
		assert.Check(n.t, d.Destroy())
	}
	time.Sleep(time.Hour)
}

// Config returns the node's configuration.
func (n *Node) Config() config.Config {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.config
}

// Configure changes the node's configuration, for all that reads it from now on.
func (n *Node) Configure(change func(*config.Config)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.config)
}

// ForZone returns the node as zone.Boot wants it.
func (n *Node) ForZone() zone.Node {
	return zone.Node{
		Config:     n.Config(),
		Hypervisor: n.Xen,
		Disks:      n.Machine.Disks,
		Sockets:    n.Machine.Sockets,
		Links:      n.Links,
	}
}

// Guest returns the guest of the zone whose pod has a host name. If there are several, as
// during a load, it is the one that has the pod's address.
func (n *Node) Guest(hostname string) *Guest {
	n.t.Helper()
	var found *Guest
	for _, d := range n.Xen.Domains() {
		if guest, ok := d.Guest().(*Guest); ok && guest.Hostname() == hostname && (found == nil || guest.Connected()) {
			found = guest
		}
	}
	if found == nil {
		n.t.Fatalf("no zone has the host name %q", hostname)
	}
	return found
}

func (n *Node) load(d *hypervisortest.Domain, memory []byte) (hypervisortest.Guest, error) {
	if filepath.Base(d.Spec.Initramfs) == keeper.Initramfs {
		return keeperGuest{}, nil
	}
	guest, err := newGuest(d, n.Faults, memory)
	if err != nil {
		return nil, fmt.Errorf("load the guest: %w", err)
	}
	guest.store = n.Store
	guest.links = n.Links
	return guest, nil
}

// Tests cause failures on purpose, and the log of those would bury the results.
func init() {
	if os.Getenv("EDERA_TEST_LOG") == "" {
		log.L.Logger.SetLevel(log.FatalLevel)
		stdlog.SetOutput(io.Discard)
	}
}
