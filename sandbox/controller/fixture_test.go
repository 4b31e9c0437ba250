package controller

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/internal/assert"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/enginetest"
)

// A site is a cluster in memory, with the nodes "a" and "b". The test plays the kubelets and the shims.
type site struct {
	*testing.T
	states
	nodes map[string]*machine
	// refuse may fail the creation of a pod, as admission does.
	refuse func(*corev1.Pod) error
	events []string
}

// A machine is a node whose pulls always succeed.
type machine struct{ *enginetest.World }

func (m *machine) Transfer(_ context.Context, r nodeapi.Transfer) error {
	m.Snapshots[r.Snapshot.Name] = true
	return nil
}

func newSite(t *testing.T, registry string) *site {
	s := &site{T: t, nodes: map[string]*machine{}, refuse: func(*corev1.Pod) error { return nil }}
	create := func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
		if pod, ok := o.(*corev1.Pod); ok && s.refuse(pod) != nil {
			return s.refuse(pod)
		}
		o.SetUID(types.UID(uuid.NewString()))
		o.SetGeneration(1)
		o.SetCreationTimestamp(metav1.Now())
		return c.Create(ctx, o, options...)
	}
	builder := fake.NewClientBuilder().WithScheme(assert.Must(cluster.Scheme())(t)).
		WithStatusSubresource(&api.Sandbox{}, &api.Snapshot{}, &api.Fork{}).
		WithInterceptorFuncs(interceptor.Funcs{Create: create})
	for _, kind := range []client.Object{&api.Sandbox{}, &api.Snapshot{}, &corev1.Pod{}} {
		builder.WithIndex(kind, byOnlyCopy, nodeKeeper{registry: registry != ""}.onlyCopy)
	}
	builder.WithIndex(&corev1.Pod{}, byZonesNamespace, namespaceWaker{runtimeClass: "edera"}.zonesNamespace)
	c := builder.Build()
	backend := cluster.Backend{Client: c, Live: c}
	runner := pods{Backend: backend, runtimeClass: "edera", guarded: registry != "", unsure: &sync.Map{}}
	s.states = states{Backend: backend, engine: &engine.Engine{
		Resources: backend, Pods: runner, Ordinary: runner, Registry: registry, Node: s.node, Requeue: func(api.Object) {},
		Notify: func(o api.Object, _ bool, reason, message string) {
			s.events = append(s.events, o.GetName()+" "+reason+": "+message)
		},
	}}
	for _, name := range []string{"a", "b"} {
		s.nodes[name] = &machine{enginetest.WithoutWorkspace()}
		s.add(&corev1.Node{}, `{metadata: {name: `+name+`, labels: {`+api.RuntimeLabel+`: "true"}},
			status: {conditions: [{type: Ready, status: "True"}], addresses: [{type: InternalIP, address: 127.0.0.1}]}}`)
	}
	return s
}

func (s *site) node(_ context.Context, name string) (nodeapi.Node, error) {
	node, known := s.nodes[name]
	switch {
	case !known:
		return nil, problem.NotFound.Errorf("there is no node %s", name)
	case node == nil:
		return nil, problem.Unavailable.Errorf("the node %s is not ready", name)
	}
	return node, nil
}

// add creates an object from YAML. All but nodes are in the namespace "default".
func (s *site) add(o client.Object, text string) {
	s.Helper()
	assert.Check(s, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), o))
	if _, isNode := o.(*corev1.Node); !isNode {
		o.SetNamespace("default")
	}
	assert.Check(s, s.Client.Create(s.Context(), o))
}

// reload reads an object again, and reports whether it exists.
func (s *site) reload(o client.Object) bool {
	s.Helper()
	err := s.Client.Get(s.Context(), client.ObjectKeyFromObject(o), o)
	assert.Check(s, client.IgnoreNotFound(err))
	return err == nil
}

// setPhase reports a pod's phase, as its kubelet does once its containers have run.
func (s *site) setPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	s.Helper()
	s.reload(pod)
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	if phase != corev1.PodRunning {
		state = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: metav1.Now()}}
	}
	pod.Status = corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: state}}}
	assert.Check(s, s.Client.Status().Update(s.Context(), pod))
}

func (s *site) snapshots() []api.Snapshot {
	var list api.SnapshotList
	assert.Check(s, s.Client.List(s.Context(), &list))
	return slices.DeleteFunc(list.Items, func(o api.Snapshot) bool { return api.EndOf(&o) != "" })
}

// work runs the reconcilers of pods, snapshots and forks a few times. Their failures show in the objects.
func (s *site) work() {
	for range 4 {
		var podList corev1.PodList
		var snapshots api.SnapshotList
		var forks api.ForkList
		for _, list := range []client.ObjectList{&podList, &snapshots, &forks} {
			assert.Check(s, s.Client.List(s.Context(), list))
		}
		for _, o := range podList.Items {
			_, _ = s.reconcile(s.Context(), o.Namespace, o.Name)
		}
		for _, o := range snapshots.Items {
			if s.engine.Registry == "" || o.DeletionTimestamp == nil { // There is no registry to delete from.
				_, _ = s.engine.Snapshots()(s.Context(), o.Namespace, o.Name)
			}
		}
		for _, o := range forks.Items {
			_, _ = s.engine.Forks()(s.Context(), o.Namespace, o.Name)
		}
	}
}

func (s *site) wantEvent(parts ...string) {
	s.Helper()
	assert.Contains(s, "the events", strings.Join(s.events, "\n"), parts...)
}
