package controller

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

// The indexes by which the sandboxes that depend on another object are found.
const (
	byNode     = "node"
	byTemplate = "template"
)

// registerSandboxes reconciles a sandbox when it, its pod, its node or its template changes,
// and when its turn has come.
func registerSandboxes(ctx context.Context, m manager.Manager, e *engine.Engine, turns source.Source) error {
	for index, keys := range map[string]client.IndexerFunc{byNode: nodesOf, byTemplate: templateOf} {
		if err := m.GetFieldIndexer().IndexField(ctx, &api.Sandbox{}, index, keys); err != nil {
			return err
		}
	}
	return watch(m, &api.Sandbox{}).
		Owns(&corev1.Pod{}).
		Watches(&corev1.Node{}, dependents(m.GetClient(), byNode), builder.WithPredicates(nodeChanged)).
		Watches(&api.SandboxTemplate{}, dependents(m.GetClient(), byTemplate)).
		WatchesRawSource(turns).
		Complete(adapt(e.Sandboxes()))
}

// nodesOf lists the node of a sandbox's pod, and the one on which it was saved.
func nodesOf(o client.Object) []string {
	status := o.(*api.Sandbox).Status
	if status.Saved == nil {
		return []string{status.Node}
	}
	return []string{status.Node, status.Saved.Nodes[0]}
}

func templateOf(o client.Object) []string {
	if origin := o.(*api.Sandbox).Status.Origin; origin != nil {
		return []string{origin.Template}
	}
	return nil
}

// nodeChanged ignores the updates of a Node that are only heartbeats.
var nodeChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	old, now := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return old.Spec.Unschedulable != now.Spec.Unschedulable ||
		cluster.Address(old) != cluster.Address(now) ||
		!maps.Equal(old.Labels, now.Labels)
}}

// dependents enqueues the sandboxes that an index has under an object's name.
func dependents(c client.Reader, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
		var requests []reconcile.Request
		var list api.SandboxList
		// The list comes from the cache, which fails only while it is stopping.
		_ = c.List(ctx, &list, client.InNamespace(o.GetNamespace()), client.MatchingFields{index: o.GetName()})
		for _, s := range list.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&s)})
		}
		return requests
	})
}
