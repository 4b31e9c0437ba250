package controller

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// zonesEnded is the condition of a namespace that is being deleted, and has no pod in a zone left.
	zonesEnded corev1.NamespaceConditionType = "EderaZonesEnded"
	// byZonesNamespace indexes the pods that run in zones by their namespace.
	byZonesNamespace = "zones-namespace"
)

// namespaceWaker tells Kubernetes when it can go on with the deletion of a namespace.
//
// Kubernetes deletes a namespace's pods first. It then sleeps for half of their longest grace period,
// however soon they end, unless the Namespace changes. A sandbox has a grace period of an hour.
type namespaceWaker struct {
	client client.Client
	// live reads namespaces, which are not cached.
	live         client.Reader
	runtimeClass string
}

func (w namespaceWaker) register(ctx context.Context, m manager.Manager) error {
	if err := m.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, byZonesNamespace, w.zonesNamespace); err != nil {
		return err
	}
	enqueue := func(q queue, o client.Object) {
		q.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: o.GetNamespace()}})
	}
	whenGone := handler.Funcs{DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
		if w.zonesNamespace(e.Object) != nil {
			enqueue(q, e.Object)
		}
	}}
	// The last pod may have gone while no controller was running. Its Sandbox is then still there.
	atStart := handler.Funcs{CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) {
		if e.IsInInitialList {
			enqueue(q, e.Object)
		}
	}}
	return builder.ControllerManagedBy(m).Named("namespace").WithOptions(options(1)).
		Watches(&corev1.Pod{}, whenGone).
		Watches(&api.Sandbox{}, atStart).
		Complete(adapt(w.reconcile))
}

func (w namespaceWaker) zonesNamespace(o client.Object) []string {
	if pod, ok := o.(*corev1.Pod); ok && inZone(pod, w.runtimeClass) {
		return []string{pod.Namespace}
	}
	return nil
}

func (w namespaceWaker) reconcile(ctx context.Context, _, name string) (time.Duration, error) {
	var left corev1.PodList
	err := w.client.List(ctx, &left, client.MatchingFields{byZonesNamespace: name}, client.Limit(1), client.UnsafeDisableDeepCopy)
	if err != nil || len(left.Items) > 0 {
		return 0, err
	}
	var namespace corev1.Namespace
	if err := w.live.Get(ctx, client.ObjectKey{Name: name}, &namespace); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if namespace.DeletionTimestamp == nil {
		return 0, nil
	}
	patch, err := json.Marshal(map[string]corev1.NamespaceStatus{"status": {Conditions: []corev1.NamespaceCondition{{
		Type:               zonesEnded,
		Status:             corev1.ConditionTrue,
		LastTransitionTime: metav1.Now(),
		Reason:             "PodsDeleted",
		Message:            "All pods that ran in zones are gone",
	}}}})
	if err != nil {
		return 0, err
	}
	err = w.client.Status().Patch(ctx, &namespace, client.RawPatch(types.StrategicMergePatchType, patch))
	return 0, client.IgnoreNotFound(err)
}
