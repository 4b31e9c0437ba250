package inprocess

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/config"
	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	"github.com/edera-shim/edera/shim/plan"
)

// sandboxWithNote creates a sandbox that has a file to lose, and returns its id and its pod's.
func (a *api) sandboxWithNote() (id, pod string) {
	id = a.create(`{"templateID": "base"}`)
	a.call("POST /files?path=/note", "written", id)
	return id, a.PodIDs()[0]
}

func TestCommandsLeaveARunningSandboxToTheAPI(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		n.Node.AddCapability("cache", "10.30.0.0/24")
		id, pod := a.sandboxWithNote()
		assert.Fails(t, n.tryEdera("suspend", pod), "sandbox API", "POST /sandboxes/"+id+"/pause")
		assert.Fails(t, n.tryEdera("grant", pod, "cache"), "PUT /sandboxes/"+id+"/capabilities/")
		assert.Fails(t, n.tryEdera("grant", pod, "cache", "--", "true"), "PUT /sandboxes/"+id+"/capabilities/")
		assert.Fails(t, n.tryEdera("revoke", pod, "database"), "DELETE /sandboxes/"+id+"/capabilities/")
		guest := n.Node.Guest(id)
		assert.Equal(t, "what it reaches", []bool{guest.CanReach("10.20.0.1:1"), guest.CanReach("10.30.0.1:1")}, []bool{true, false})

		// The API would take a snapshot of this name for the finished suspend of the sandbox.
		files := resource.Files{Dir: n.Node.Config().ResourceDir()}
		reserved := "sandbox-" + string(assert.Must(resource.Get[v1alpha1.Sandbox](t.Context(), files, "default", id))(t).UID) + "-0"
		assert.Fails(t, n.tryEdera("snapshot", "create", pod, reserved), "sandbox API", id)
		assert.Fails(t, n.tryEdera("fork", pod, "--snapshot", reserved), "sandbox API", id)
		assert.Equal(t, "the snapshots", n.snapshots(), nil)

		n.edera("snapshot", "create", pod, "backup")
		n.edera("snapshot", "rm", "backup")
		assert.Equal(t, "the file", a.read(id, "/note"), "written")
		a.call("DELETE /sandboxes/"+id, "", "")
		a.wantNothing()
	})
}

func TestCommandsLeaveItsSnapshotsToTheAPI(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, pod := a.sandboxWithNote()
		a.call("POST /sandboxes/"+id+"/snapshots", "{}", "")
		a.call("POST /sandboxes/"+id+"/pause", "", "")
		names := slices.Sorted(slices.Values(n.snapshots()))
		suspended, taken := names[0], names[1]
		for _, ref := range []string{pod, id + "-0", suspended} {
			assert.Fails(t, n.tryEdera("resume", ref), "POST /sandboxes/"+id+"/connect")
		}

		other := n.runWorkload()
		archive := filepath.Join(t.TempDir(), "archive")
		n.edera("snapshot", "export", suspended, archive)
		for name, advice := range map[string]string{suspended: "DELETE /sandboxes/" + id, taken: "DELETE /templates/"} {
			assert.Fails(t, n.tryEdera("snapshot", "rm", name), advice)
			assert.Fails(t, n.tryEdera("snapshot", "rm", "--orphaned", name), advice)
			assert.Fails(t, n.tryEdera("snapshot", "create", other.ID, name), advice)
			assert.Fails(t, n.tryEdera("snapshot", "import", archive, name), advice)
		}
		assert.Fails(t, n.tryEdera("snapshot", "import", archive), "sandbox API")
		n.edera("snapshot", "import", archive, "copy")
		assert.Fails(t, n.tryEdera("resume", "copy"), "edera restore")

		// An admin may put back what the store has lost.
		assert.Check(t, n.Node.Snapshots.Remove("default", suspended))
		n.edera("snapshot", "import", archive)
		a.call("POST /sandboxes/"+id+"/connect", `{"timeout": 3600}`, "")
		assert.Equal(t, "the file", a.read(id, "/note"), "written")

		// Once the sandbox is gone, its snapshots are ordinary ones.
		a.call("DELETE /sandboxes/"+id, "", "")
		time.Sleep(time.Minute)
		n.edera("snapshot", "import", archive)
		n.edera("snapshot", "rm", suspended)
		resumed := n.edera("resume", "copy")
		time.Sleep(5 * time.Minute)
		assert.Equal(t, "the file of the resumed copy", assert.Must(n.Pod(resumed).Guest.ReadFile("/note"))(t), "written")
	})
}

func TestChildOfASandboxIsAnOrdinaryPod(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		a := serveAPI(n)
		id, pod := a.sandboxWithNote()
		child := n.edera("fork", pod)
		n.edera("grant", child, "database")
		saved := assert.Must(n.Node.Snapshots.Open("default", n.edera("suspend", child)))(t)
		defer saved.Close()
		assert.Equal(t, "the child's labels", len(saved.Pod.Config.Value.GetLabels()), 0)
		assert.Equal(t, "where its stop would save it", saved.Pod.Config.Value.GetAnnotations()[plan.SuspendTo], "")
		child = n.edera("resume", child)

		a.call("DELETE /sandboxes/"+id, "", "")
		time.Sleep(5 * time.Minute)
		assert.Equal(t, "the pods", n.PodIDs(), []string{child})
	})
}

func TestCommandsLeaveAClustersSandboxToIt(t *testing.T) {
	run(t, func(t *testing.T, n node) {
		n.Node.Configure(func(c *config.Config) { c.NodeAPI.Listen = "127.0.0.1:7443" })
		n.Node.AddCapability("database", "10.20.0.0/24")
		kubeletPod := func(name string, labels map[string]string) *ct.Pod {
			pod := ct.PodConfig(name, "capabilities", "")
			pod.Annotations[plan.KubeletAnnotation] = "api"
			pod.Labels = labels
			p := assert.Must(n.TryPod(t.Context(), pod))(t)
			p.Start("app")
			return p
		}
		sandbox := kubeletPod("agent-0", map[string]string{v1alpha1.SandboxLabel: "agent"})
		assert.Fails(t, n.tryEdera("suspend", "agent-0"), "spec.suspended")
		assert.Fails(t, n.tryEdera("fork", "agent-0"), "Fork")
		assert.Fails(t, n.tryEdera("grant", "agent-0", "database"), "spec.capabilities")
		assert.Fails(t, n.tryEdera("revoke", "agent-0", "database"), "spec.capabilities")
		kubeletPod("web-0", nil)
		n.edera("grant", "web-0", "database")

		name := "sandbox-" + strings.Repeat("a", 8) + "-bbbb-cccc-dddd-" + strings.Repeat("e", 12) + "-0"
		assert.Fails(t, n.tryEdera("snapshot", "create", "web-0", name), "cluster")
		assert.Must(sandbox.Client.Suspend(t.Context(), name))(t)
		assert.Fails(t, n.tryEdera("resume", name), "clear spec.suspended")
		assert.Fails(t, n.tryEdera("snapshot", "rm", name), "cluster", "--orphaned")

		n.edera("restore", name)
		labelled := &cri.PodSandboxFilter{LabelSelector: map[string]string{v1alpha1.SandboxLabel: "agent"}}
		pods := assert.Must(n.ListPodSandbox(t.Context(), &cri.ListPodSandboxRequest{Filter: labelled}))(t)
		assert.Equal(t, "the number of pods with the sandbox's label", len(pods.GetItems()), 1)

		n.edera("snapshot", "rm", "--orphaned", name)
		assert.Equal(t, "the snapshots", n.snapshots(), nil)
	})
}
