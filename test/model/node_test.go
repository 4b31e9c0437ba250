package model

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/host/ledger"
	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/hypervisor"
	"github.com/edera-shim/edera/hypervisor/hypervisortest"
	"github.com/edera-shim/edera/internal/assert"
	daemon "github.com/edera-shim/edera/node"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/apikey"
	"github.com/edera-shim/edera/sandbox/resource"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
)

const (
	templateName   = "base"
	capabilityName = "database"
	grantedRange   = "10.20.0.0/24"
	grantedAddress = "10.20.0.1:5432"
)

// node is the machine under test, as its admin sees it.
type node struct {
	*zt.Node
	*journal
	t          *testing.T
	containerd *ct.Containerd
	steps      *steps
	// suspends has the results of suspendedTo by the snapshot's name.
	suspends map[string]string
}

func (n *node) resources() resource.Files { return resource.Files{Dir: n.Config().ResourceDir()} }

// enrol gives a tenant a namespace with a capability, a template and a key.
func (n *node) enrol(t *tenant) {
	const format = `{"apiVersion": "sandbox.edera.dev/v1alpha1", "kind": "Capability",
		"metadata": {"name": %q}, "spec": {"egress": [{"cidrs": [%q]}]}}`
	file := assert.Must(capability.Parse(fmt.Appendf(nil, format, capabilityName, grantedRange), t.name))(n.t)
	assert.Must(capability.Catalog{Dir: n.Config().CapabilityDir()}.Apply(file))(n.t)

	assert.Check(n.t, n.resources().Create(n.t.Context(), templateOf(t)))

	key := &api.APIKey{}
	key.Namespace, key.Name = t.name, "key"
	key.Spec = api.APIKeySpec{MaxSandboxes: int32(t.limit), MaxForkCount: 10, MaxSnapshotBytes: "50Gi", MaxUploadBytes: "1Gi"}
	t.key = apikey.New(key)
	assert.Check(n.t, n.resources().Create(n.t.Context(), key))
}

func templateOf(t *tenant) *api.SandboxTemplate {
	template := &api.SandboxTemplate{}
	template.Namespace, template.Name = t.name, templateName
	template.Spec.Image = "edera.test/" + t.name + ":latest"
	template.Spec.Capabilities.Allowed = []string{capabilityName}
	return template
}

// collect is one pass of edera-node's collector.
func (n *node) collect() {
	if err := daemon.Collect(context.Background(), n.Machine, n.Config()); err != nil {
		n.note("the collector has failed: %v", err)
	}
}

// A zone is the domain of a sandbox.
type zone struct {
	sandbox, pod string
	domain       *hypervisortest.Domain
	// guest is nil while the domain is being created.
	guest *zt.Guest
}

func (z zone) String() string { return fmt.Sprintf("%s (%s)", z.domain.Name(), z.domain.State()) }

// works reports whether the sandbox's processes run.
func (z zone) works() bool {
	return z.guest != nil && z.domain.State() == hypervisor.Running &&
		slices.Contains(z.guest.Commands(), workspace.Path) && z.guest.Process(workspace.Path).Running()
}

// allZones lists the domains of sandboxes, oldest first.
func (n *node) allZones() (zones []zone) {
	records := assert.Must(record.List(n.Config()))(n.t)
	for _, d := range n.Xen.Domains() {
		for _, r := range records {
			if r.Domain == d.Name() {
				id := r.Name[:strings.LastIndex(r.Name, "-")] // A pod's name is its sandbox's id and a number.
				guest, _ := d.Guest().(*zt.Guest)
				zones = append(zones, zone{id, r.ID, d, guest})
			}
		}
	}
	return zones
}

// zones returns the domains of each sandbox by its id.
func (n *node) zones() map[string][]zone {
	zones := map[string][]zone{}
	for _, z := range n.allZones() {
		zones[z.sandbox] = append(zones[z.sandbox], z)
	}
	return zones
}

// isSaved reports whether the store has a whole snapshot to which a sandbox was suspended.
func (n *node) isSaved(s *sandbox) bool {
	for _, name := range assert.Must(n.Snapshots.Names(s.owner.name))(n.t) {
		// Opening a snapshot is slow, and a name always stands for the same one.
		if _, known := n.suspends[name]; !known {
			n.suspends[name] = n.suspendedTo(s.owner.name, name)
		}
		if n.suspends[name] == s.id {
			return true
		}
	}
	return false
}

// suspendedTo returns the id of the sandbox that was suspended to a snapshot, or "" if none was.
func (n *node) suspendedTo(namespace, name string) string {
	saved, err := n.Snapshots.Open(namespace, name)
	if err != nil {
		return ""
	}
	defer saved.Close()
	if !saved.Suspended {
		return ""
	}
	return saved.Pod.Config.Value.GetHostname()
}

// cutPower leaves the node as it is when it has booted again. All that was written to its
// disk is still there, whether it was synced or not. The gateway must be dead.
// release must end all stalls.
func (n *node) cutPower(release func()) {
	c := n.Config()
	disk := filepath.Join(n.t.TempDir(), "disk")
	n.steps.switchOff(true)
	defer n.steps.switchOff(false)
	assert.Check(n.t, n.copyTree(disk, c.RootDir))

	// The goroutines of the shims can only end in good order. What they do meanwhile is undone.
	release()
	time.Sleep(5 * time.Second)
	n.containerd.Reboot()
	time.Sleep(5 * time.Second)
	for _, d := range n.Xen.Domains() {
		assert.Check(n.t, d.Destroy())
	}
	assert.Check(n.t, os.RemoveAll(c.RootDir), os.Rename(disk, c.RootDir))
	assert.Check(n.t, os.RemoveAll(c.StateDir), os.Mkdir(c.StateDir, 0o700))
}

// copyTree copies a directory, and keeps its files sparse.
func (n *node) copyTree(to, from string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Mkdir(filepath.Join(to, path), 0o700)
		}
		f, err := os.Open(filepath.Join(from, path))
		if err != nil {
			return err
		}
		defer f.Close()
		return n.Machine.Disks.Clone(filepath.Join(to, path), f)
	})
}

// permanent has the paths in root_dir that outlast all sandboxes. The collector keeps
// the endings of pods for a week, by the real clock.
var permanent = []string{
	"capabilities/", "endings/", "identity/", "resources/apikey/", "resources/sandboxtemplate/", "store/format",
}

// leftovers lists all that sandboxes and snapshots still hold on the node.
func (n *node) leftovers() []string {
	c := n.Config()
	left := slices.DeleteFunc(n.Inventory(), func(item string) bool { return strings.Contains(item, c.ContainerdAddress) })
	for _, id := range n.containerd.PodIDs() {
		left = append(left, "pod "+id)
	}
	if promised := assert.Must(ledger.Space{Config: c}.Promised())(n.t); promised > 0 {
		left = append(left, fmt.Sprintf("%v in the ledger", promised))
	}
	assert.Check(n.t, fs.WalkDir(os.DirFS(c.RootDir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !hasPrefix(path, permanent...) {
			left = append(left, path)
		}
		return err
	}))
	return left
}
