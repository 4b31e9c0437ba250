// Package controller implements edera-controller. It runs the engine on
// controller-runtime with Kubernetes' pods, and gives each node the
// capabilities that its pods need.
package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/controller/mirror"
	"github.com/edera-shim/edera/sandbox/engine"
)

const (
	name = "edera-controller"
	// nodeTimeout bounds a call to a node that has little to do.
	nodeTimeout = 2 * time.Minute
)

// Options are the controller's flags.
type Options struct {
	Credentials  nodeapi.Credentials
	Registry     string
	RuntimeClass string
	// LeaderNamespace holds the lease for leader election, and the root of the sandboxes' identities.
	// If it is empty, only one replica may run, and the root is in kube-system.
	LeaderNamespace string
	// CapabilityLease is how long a node that the controller cannot reach keeps its capabilities.
	CapabilityLease time.Duration
	// Probes is the address at which to serve /healthz, or empty for none.
	Probes string
	// Metrics is the address at which to serve /metrics, or empty for none.
	Metrics string
	// WebhookTLS is the directory with the certificate of the admission webhook, or empty for no webhook.
	WebhookTLS  string
	WebhookPort int
}

// Run runs the controller until ctx ends.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	if err := o.Credentials.Check(); err != nil {
		return err
	}
	m, err := newManager(config, o)
	if err != nil {
		return err
	}
	backend := cluster.Backend{Client: m.GetClient(), Live: m.GetAPIReader(), Credentials: o.Credentials}
	events := m.GetEventRecorder(name)
	runner := pods{Backend: backend, runtimeClass: o.RuntimeClass, guarded: o.Registry != "", unsure: &sync.Map{}}
	e := &engine.Engine{
		Resources: backend,
		Node:      backend.Node,
		Registry:  o.Registry,
		Pods:      runner,
		Standby:   runner,
		Ordinary:  runner,
		Notify: func(about api.Object, warning bool, reason, message string) {
			engine.Log(ctx, about, warning, reason, message)
			kind := corev1.EventTypeNormal
			if warning {
				kind = corev1.EventTypeWarning
			}
			note := printable.Line(cmp.Or(message, "it is "+reason), 900)
			events.Eventf(about, nil, kind, reason, "Reconcile", "%.1000s", note)
		},
	}
	if o.Metrics != "" {
		e.Metrics = engine.NewMetrics(metrics.Registry, backend)
	}
	if err := m.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	if err := registerEngine(ctx, m, e); err != nil {
		return err
	}
	if err := mirror.Register(ctx, m, backend, mirrorOptions(o, e)); err != nil {
		return err
	}
	if err := (states{Backend: backend, engine: e}).register(m, o.RuntimeClass); err != nil {
		return err
	}
	if err := (nodeKeeper{client: m.GetClient(), registry: o.Registry != ""}).register(ctx, m); err != nil {
		return err
	}
	waker := namespaceWaker{client: m.GetClient(), live: m.GetAPIReader(), runtimeClass: o.RuntimeClass}
	if err := waker.register(ctx, m); err != nil {
		return err
	}
	if o.WebhookTLS != "" {
		if err := (steerer{Backend: backend, certificates: o.WebhookTLS}).register(m, o.WebhookPort); err != nil {
			return err
		}
	}
	return m.Start(ctx)
}

func mirrorOptions(o Options, e *engine.Engine) mirror.Options {
	return mirror.Options{
		Lease:     o.CapabilityLease,
		Namespace: cmp.Or(o.LeaderNamespace, metav1.NamespaceSystem),
		Notify:    e.Notify,
	}
}

func newManager(config *rest.Config, o Options) (manager.Manager, error) {
	scheme, err := cluster.Scheme()
	if err != nil {
		return nil, err
	}
	return manager.New(config, manager.Options{
		Scheme:                        scheme,
		Metrics:                       server.Options{BindAddress: cmp.Or(o.Metrics, "0")},
		HealthProbeBindAddress:        o.Probes,
		LeaderElection:                o.LeaderNamespace != "",
		LeaderElectionNamespace:       o.LeaderNamespace,
		LeaderElectionID:              name,
		LeaderElectionReleaseOnCancel: true,
		// With the defaults, the controller would exit once the API server, or its
		// own node, had been slow for ten seconds.
		LeaseDuration: new(time.Minute),
		RenewDeadline: new(50 * time.Second),
		RetryPeriod:   new(5 * time.Second),
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject:         map[client.Object]cache.ByObject{&corev1.Pod{}: {Transform: trimPods(o.RuntimeClass)}},
		},
	})
}

// registerEngine has the manager call each of the engine's reconcilers.
func registerEngine(ctx context.Context, m manager.Manager, e *engine.Engine) error {
	var q queues
	e.Requeue = q.add
	if err := registerSandboxes(ctx, m, e, q.source(&api.Sandbox{})); err != nil {
		return err
	}
	err := watch(m, &api.Snapshot{}).WatchesRawSource(q.source(&api.Snapshot{})).Complete(adapt(e.Snapshots()))
	if err != nil {
		return err
	}
	err = watch(m, &api.Fork{}).WatchesRawSource(q.source(&api.Fork{})).Complete(adapt(e.Forks()))
	if err != nil {
		return err
	}
	err = watch(m, &api.Build{}).WatchesRawSource(q.source(&api.Build{})).Complete(adapt(e.Builds()))
	if err != nil {
		return err
	}
	if err := watch(m, &api.SandboxTemplate{}).Complete(adapt(e.Templates())); err != nil {
		return err
	}
	// The manager runs this only in the leader.
	err = m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		e.KeepStandby(ctx)
		return nil
	}))
	if err != nil {
		return err
	}
	return watch(m, &api.SandboxSession{}).Complete(adapt(e.Sessions()))
}

func options(workers int) controller.Options {
	return controller.Options{MaxConcurrentReconciles: workers, RateLimiter: engine.Backoff[reconcile.Request]()}
}

func watch(m manager.Manager, kind client.Object) *builder.Builder {
	return builder.ControllerManagedBy(m).
		WithOptions(options(engine.Workers)).
		For(kind, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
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
