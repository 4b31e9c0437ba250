// Package mirror gives each trusted node what its pods need of the cluster, and nothing else:
// their capabilities with the secrets of those, their current grants, and a place in the trust domain.
//
// One reconciler runs for each Capability, and one for each node. They meet in the book, which
// says what each node wants and what it may still have. A node has its capabilities under a lease,
// so even one that cannot be reached is known to be rid of them in time.
package mirror

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

const (
	// DefaultLease outlasts the loss of the controller's own node, after which Kubernetes
	// takes about seven minutes to run another.
	DefaultLease = 15 * time.Minute
	// MinLease is the shortest lease that the controller can keep renewed.
	MinLease = 10 * time.Second

	// refreshEvery is how soon a changed Secret reaches the nodes. To watch Secrets
	// instead, the controller would need the right to list all of them.
	refreshEvery = time.Minute
	// nodeWorkers is high because a call to a node that is down keeps its worker for a minute.
	nodeWorkers = 1024

	// The indexes of pods.
	byNode    = "mirror.node"
	bySandbox = "mirror.sandbox"
)

// Options configure the reconcilers.
type Options struct {
	// Lease is how long a node keeps its capabilities after the controller has last reached it.
	Lease time.Duration
	// Namespace holds the Secret with the roots of the trust domains.
	Namespace string
	// Notify reports an event.
	Notify func(about api.Object, warning bool, reason, message string)
}

// renewEvery is the longest time between two calls to a node.
func (o Options) renewEvery() time.Duration { return min(refreshEvery, o.Lease/5) }

// Register adds the reconcilers to a manager, whose cache must have the node only of pods that run in zones.
func Register(ctx context.Context, m manager.Manager, backend cluster.Backend, o Options) error {
	if o.Lease < MinLease {
		return fmt.Errorf("the lease of capabilities is %v, and must be at least %v", o.Lease, MinLease)
	}
	for index, keys := range map[string]client.IndexerFunc{byNode: nodeOf, bySandbox: sandboxOf} {
		if err := m.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, index, keys); err != nil {
			return err
		}
	}
	capabilityQueue, capabilityOptions := newQueue("capability", engine.Workers)
	nodeQueue, nodeOptions := newQueue("mirror", nodeWorkers)
	b := newBook(o.Lease)
	b.wakeCapability = func(name capabilityName) {
		capabilityQueue.Add(reconcile.Request{NamespacedName: client.ObjectKey(name)})
	}
	b.wakeNode = func(name string) { nodeQueue.Add(requestFor(name)) }

	changed := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	err := builder.ControllerManagedBy(m).WithOptions(capabilityOptions).
		For(&api.Capability{}, changed).
		Complete(capabilities{Backend: backend, Options: o, book: b})
	if err != nil {
		return err
	}
	ofSandbox := func(s client.Object) []client.ListOption {
		return []client.ListOption{client.MatchingFields{bySandbox: string(s.GetUID())}}
	}
	inNamespace := func(t client.Object) []client.ListOption {
		return []client.ListOption{client.InNamespace(t.GetNamespace())}
	}
	d := &domains{Backend: backend, namespace: o.Namespace, wakeNode: b.wakeNode}
	return builder.ControllerManagedBy(m).Named("mirror").WithOptions(nodeOptions).
		For(&corev1.Node{}, builder.WithPredicates(nodeChanged)).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(nodeOfPod)).
		Watches(&api.Sandbox{}, nodesOfPods(backend.Client, ofSandbox)).
		Watches(&api.SandboxTemplate{}, nodesOfPods(backend.Client, inNamespace), changed).
		Complete(&nodes{Backend: backend, Options: o, book: b, domains: d})
}

// newQueue returns a controller's queue before the controller has started, so that the book can add to it.
func newQueue(name string, workers int) (queue, controller.Options) {
	q := priorityqueue.New(name, func(o *priorityqueue.Opts[reconcile.Request]) {
		o.RateLimiter = engine.Backoff[reconcile.Request]()
	})
	return q, controller.Options{
		MaxConcurrentReconciles: workers,
		NewQueue:                func(string, workqueue.TypedRateLimiter[reconcile.Request]) queue { return q },
	}
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func requestFor(node string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: node}}
}

func nodeOf(o client.Object) []string {
	if node := o.(*corev1.Pod).Spec.NodeName; node != "" {
		return []string{node}
	}
	return nil
}

func sandboxOf(o client.Object) []string {
	if owner := ownerOf(o, "Sandbox"); owner != nil {
		return []string{string(owner.UID)}
	}
	return nil
}

func nodeOfPod(_ context.Context, pod client.Object) (requests []reconcile.Request) {
	for _, node := range nodeOf(pod) {
		requests = append(requests, requestFor(node))
	}
	return requests
}

// nodesOfPods enqueues the nodes of the pods that depend on an object.
func nodesOfPods(c client.Reader, dependents func(client.Object) []client.ListOption) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		var pods corev1.PodList
		// The list comes from the cache, which fails only while it is stopping.
		_ = c.List(ctx, &pods, append(dependents(o), client.UnsafeDisableDeepCopy)...)
		var requests []reconcile.Request
		for i := range pods.Items {
			requests = append(requests, nodeOfPod(ctx, &pods.Items[i])...)
		}
		return requests
	})
}

// nodeChanged ignores the updates of a Node that change nothing for its mirror.
var nodeChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return contactOf(e.ObjectOld.(*corev1.Node)) != contactOf(e.ObjectNew.(*corev1.Node))
}}

// contact is what matters of a Node. Any change of it is a reason to call the node again.
type contact struct {
	// address is empty unless the node is trusted.
	address   string
	ready     bool
	boot, cpu string
}

func contactOf(node *corev1.Node) contact {
	return contact{
		address: cluster.LastAddress(node),
		ready:   cluster.Address(node) != "",
		boot:    node.Status.NodeInfo.BootID,
		cpu:     node.Labels[api.CPULabel],
	}
}
