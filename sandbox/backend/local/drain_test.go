package local

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/resource"
	ct "github.com/edera-shim/edera/shim/containerdtest"
	zt "github.com/edera-shim/edera/shim/zonetest"
	"github.com/edera-shim/edera/snapshotter/registry/registrytest"
)

func TestMain(m *testing.M) {
	// The registry client must not read the logins of whoever runs the tests.
	os.Setenv("DOCKER_CONFIG", "/nonexistent")
	m.Run()
}

// cluster runs one engine on the backends of two nodes, and plays the scheduler
// and the kubelets. It puts new pods on "a" until that is drained, and then on "b".
type cluster struct {
	resource.Files
	t        *testing.T
	nodes    map[string]*ct.Containerd
	backends map[string]*Backend
	registry *registrytest.Registry
	drained  atomic.Bool
	// scheduled has a placement for each pod, by its name.
	scheduled sync.Map
	// warnings has the message of the latest warning event, by the object's name and the reason.
	warnings sync.Map
}

type placement struct {
	node string
	from *api.Stored
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, nodes: map[string]*ct.Containerd{}, backends: map[string]*Backend{}}
	for _, name := range []string{"a", "b"} {
		node := zt.New(t)
		c.nodes[name] = ct.Start(t, node)
		backend := assert.Must(Open(node.Machine, node.Config()))(t)
		c.backends[name] = backend
		// The test's context has ended by then, so this only closes the backend.
		t.Cleanup(func() { assert.Check(t, backend.Run(t.Context())) })
	}
	c.registry = registrytest.New(t, c.nodes["a"].Node.Faults)
	queue := engine.NewQueue()
	c.Files = resource.Files{Dir: t.TempDir(), Changed: queue.Add}
	var running sync.WaitGroup
	running.Go(func() {
		queue.Run(t.Context(), &engine.Engine{
			Resources: c.Files,
			Pods:      podRunner{c},
			Node:      func(_ context.Context, name string) (nodeapi.Node, error) { return c.backends[name].node, nil },
			Registry:  c.registry.Host,
			Notify: func(o api.Object, warning bool, reason, message string) {
				if warning {
					c.warnings.Store(o.GetName()+" "+reason, message)
				}
			},
		})
	})
	t.Cleanup(running.Wait)
	return c
}

type podRunner struct{ *cluster }

func (r podRunner) Create(_ context.Context, s *api.Sandbox, from *api.Stored) error {
	where := placement{"a", from}
	if r.drained.Load() {
		where.node = "b"
	}
	r.scheduled.Store(s.PodName(), where)
	return nil
}

// Get starts a scheduled pod once its node has its snapshot, as a kubelet's retries would.
func (r podRunner) Get(ctx context.Context, s *api.Sandbox) (engine.PodStatus, error) {
	value, ok := r.scheduled.Load(s.PodName())
	if !ok {
		return engine.PodStatus{}, nil
	}
	where := value.(placement)
	pods := r.backends[where.node].pods
	status, err := pods.Get(ctx, s)
	if err == nil && status.State == engine.Absent {
		if where.from != nil && !slices.Contains(r.snapshots(where.node), where.from.Name) {
			return engine.PodStatus{State: engine.Starting, Node: where.node}, nil
		}
		if err := pods.Create(ctx, s, where.from); err != nil {
			return status, err
		}
		status, err = pods.Get(ctx, s)
	}
	status.Node = where.node
	status.Draining = where.node == "a" && r.drained.Load()
	return status, err
}

func (podRunner) Concurrency(context.Context) int { return 2 }

func (podRunner) Absence(context.Context, string) string { return "" }

func (r podRunner) Delete(ctx context.Context, s *api.Sandbox) (gone bool, err error) {
	if where, ok := r.scheduled.LoadAndDelete(s.PodName()); ok {
		return r.backends[where.(placement).node].pods.Delete(ctx, s)
	}
	return true, nil
}

func (c *cluster) snapshots(node string) []string {
	return assert.Must(c.nodes[node].Node.Snapshots.Names("default"))(c.t)
}

// settle gives the engine some minutes, and returns the sandbox as it is then.
func (c *cluster) settle() *api.Sandbox {
	time.Sleep(3 * time.Minute)
	return assert.Must(resource.Get[api.Sandbox](c.t.Context(), c, "default", "agent"))(c.t)
}

// runSandbox starts the sandbox "agent" on "a", with state in its memory and on its disk.
func (c *cluster) runSandbox() {
	t := c.t
	template := &api.SandboxTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "base"}}
	template.Spec.Image = ct.Image
	assert.Check(t, c.Create(t.Context(), template))
	sandbox := &api.Sandbox{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent"}}
	sandbox.Spec.Template = "base"
	assert.Check(t, c.Create(t.Context(), sandbox))
	assert.Equal(t, "the phase", c.settle().Status.Phase, api.Running)
	guest := c.nodes["a"].Node.Guest("agent")
	guest.Remember("counter", "7")
	assert.Check(t, guest.WriteFile("/note", "written"))
}

// wantResumeOnB wakes the sandbox, and wants it whole on "b" with no copy left anywhere.
func (c *cluster) wantResumeOnB() {
	t := c.t
	assert.Must(resource.Change(t.Context(), c, "default", "agent", func(s *api.Sandbox) error {
		s.Spec.Suspended = false
		return nil
	}))(t)
	status := c.settle().Status
	assert.Equal(t, "the phase and the node", []string{string(status.Phase), status.Node}, []string{string(api.Running), "b"})
	guest := c.nodes["b"].Node.Guest("agent")
	assert.Equal(t, "the counter in memory", guest.Recall("counter"), "7")
	assert.Equal(t, "the file on disk", assert.Must(guest.ReadFile("/note"))(t), "written")
	assert.Equal(t, "the copies that are left", len(c.snapshots("a"))+len(c.snapshots("b"))+c.registry.Tags(), 0)
}

func TestDrainMovesASandboxThroughTheRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.runSandbox()
		c.drained.Store(true)
		assert.Equal(t, "the phase after the drain", c.settle().Status.Phase, api.Suspended)
		assert.Equal(t, "the pods on the drained node", c.nodes["a"].PodIDs(), nil)
		c.wantResumeOnB()
	})
}

// A drain waits for the pod, so the pod must stay for as long as its node has the only copy.
func TestDrainWaitsForThePush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.runSandbox()
		faults := c.nodes["a"].Node.Faults
		release := faults.Stall("registry.PUT-manifests")
		c.drained.Store(true)
		time.Sleep(30 * time.Minute)
		assert.Equal(t, "the phase while the registry is silent", c.settle().Status.Phase, api.Suspending)
		assert.Equal(t, "the number of pods on the drained node", len(c.nodes["a"].PodIDs()), 1)

		release()
		assert.Equal(t, "the phase after the push", c.settle().Status.Phase, api.Suspended)
		faults.Fail("registry.GET-blobs")
		c.wantResumeOnB()
		assert.Equal(t, "the failures that were not reached", faults.Clear(), nil)
	})
}
