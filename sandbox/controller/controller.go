// Package controller is edera-controller: the engine on controller-runtime, with
// Kubernetes' pods, and the cluster's capabilities on every node.
package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

const (
	name      = "edera-controller"
	nodeIndex = "status.node"
)

// Options are the controller's flags.
type Options struct {
	Credentials  nodeapi.Credentials
	Registry     string
	RuntimeClass string
	// LeaderNamespace has the lease by which replicas take turns. With none, there must be one replica.
	LeaderNamespace string
	// Probes is where to answer /healthz, if anywhere.
	Probes string
}

// Run works until ctx ends.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	scheme, err := cluster.Scheme()
	ours, failure := labels.Parse(api.SandboxLabel)
	if err := errors.Join(err, failure, o.Credentials.Check()); err != nil {
		return err
	}
	m, err := manager.New(config, manager.Options{
		Scheme: scheme, Metrics: server.Options{BindAddress: "0"}, HealthProbeBindAddress: o.Probes,
		LeaderElection: o.LeaderNamespace != "", LeaderElectionNamespace: o.LeaderNamespace, LeaderElectionID: name, LeaderElectionReleaseOnCancel: true,
		// By default the controller exits once the API server, or its own node, has been slow for ten seconds.
		LeaseDuration: new(time.Minute), RenewDeadline: new(50 * time.Second), RetryPeriod: new(5 * time.Second),
		Cache: cache.Options{DefaultTransform: cache.TransformStripManagedFields(), ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {Label: ours}}},
	})
	if err != nil {
		return err
	}
	backend := cluster.Backend{Client: m.GetClient(), Live: m.GetAPIReader(), Credentials: o.Credentials}
	events := m.GetEventRecorder(name)
	e := &engine.Engine{
		Resources: backend, Node: backend.Node, Registry: o.Registry,
		Pods: pods{Backend: backend, runtimeClass: o.RuntimeClass, guarded: o.Registry != ""},
		Notify: func(about api.Object, warning bool, reason, message string) {
			kind := map[bool]string{true: corev1.EventTypeWarning, false: corev1.EventTypeNormal}[warning]
			events.Eventf(about, nil, kind, reason, "Reconcile", "%.1000s", printable.Line(cmp.Or(message, "it is "+reason), 900))
		},
	}
	err = errors.Join(
		m.AddHealthzCheck("ping", healthz.Ping),
		m.GetFieldIndexer().IndexField(ctx, &api.Sandbox{}, nodeIndex, func(o client.Object) []string { return []string{o.(*api.Sandbox).Status.Node} }),
		watch(m, &api.Sandbox{}).Owns(&corev1.Pod{}).
			Watches(&corev1.Node{}, sandboxesOn(m.GetClient()), builder.WithPredicates(nodeChanged)).Complete(adapt(e.Sandboxes())),
		watch(m, &api.Snapshot{}).Complete(adapt(e.Snapshots())),
		watch(m, &api.Fork{}).Complete(adapt(e.Forks())),
		watch(m, &api.SandboxSession{}).Complete(adapt(e.Sessions())),
		mirror{backend, e.Notify}.register(m),
	)
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

func options(workers int) controller.Options {
	return controller.Options{MaxConcurrentReconciles: workers, RateLimiter: engine.Backoff[reconcile.Request]()}
}

func watch(m manager.Manager, kind client.Object) *builder.Builder {
	return builder.ControllerManagedBy(m).WithOptions(options(engine.Workers)).For(kind, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
}

func adapt(r engine.Reconciler) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		after, err := r(ctx, request.Namespace, request.Name)
		if err != nil {
			after = 0
		}
		return reconcile.Result{RequeueAfter: after}, err
	}
}

// nodeChanged leaves out the heartbeats.
var nodeChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	old, now := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return old.Spec.Unschedulable != now.Spec.Unschedulable || cluster.Address(old) != cluster.Address(now) || !maps.Equal(old.Labels, now.Labels)
}}

func sandboxesOn(c client.Reader) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, node client.Object) (requests []reconcile.Request) {
		var list api.SandboxList
		_ = c.List(ctx, &list, client.MatchingFields{nodeIndex: node.GetName()}) // From the cache, which fails only as it stops.
		for _, s := range list.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&s)})
		}
		return requests
	})
}
