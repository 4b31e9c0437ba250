package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// keepers are the annotations with which the Cluster Autoscaler and Karpenter leave a node alone.
var keepers = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}

// byOnlyCopy indexes an object by the node whose removal would lose its work.
const byOnlyCopy = "only-copy"

// nodeKeeper keeps autoscalers from removing a node that has the only copy of somebody's work. With a
// registry, what runs does not count, because an eviction suspends it and waits for the push.
type nodeKeeper struct {
	client   client.Client
	registry bool
}

func (k nodeKeeper) register(ctx context.Context, m manager.Manager) error {
	toNodes := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) (requests []reconcile.Request) {
		for _, node := range k.onlyCopy(o) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Name: node}})
		}
		return requests
	})
	b := builder.ControllerManagedBy(m).Named("node").WithOptions(options(1)).
		For(&corev1.Node{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{}))
	for _, kind := range []client.Object{&api.Sandbox{}, &api.Snapshot{}, &corev1.Pod{}} {
		if err := m.GetFieldIndexer().IndexField(ctx, kind, byOnlyCopy, k.onlyCopy); err != nil {
			return err
		}
		b = b.Watches(kind, toNodes)
	}
	return b.Complete(adapt(k.reconcile))
}

// onlyCopy returns the node that has the only copy of an object's work, if there is one.
func (k nodeKeeper) onlyCopy(o client.Object) []string {
	var stored *api.Stored
	var running string
	switch o := o.(type) {
	case *api.Sandbox:
		if o.Status.Phase != api.Failed {
			stored, running = o.Status.Saved, o.Status.Node
		}
	case *api.Snapshot:
		if o.Status.Phase != api.Failed {
			stored = o.Status.Stored
		}
	case *corev1.Pod:
		if !ofSandbox(o) && controllerutil.ContainsFinalizer(o, api.Finalizer) {
			running = o.Spec.NodeName
		}
	}
	switch {
	case stored != nil && stored.Reference == "":
		return stored.Nodes[:1]
	case running != "" && !k.registry:
		return []string{running}
	}
	return nil
}

func (k nodeKeeper) reconcile(ctx context.Context, _, name string) (time.Duration, error) {
	var node corev1.Node
	if err := k.client.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	needed, err := k.needed(ctx, name)
	if err != nil {
		return 0, err
	}
	before := node.DeepCopy()
	if !markKept(&node.ObjectMeta, needed) {
		return 0, nil
	}
	return 0, client.IgnoreNotFound(k.client.Patch(ctx, &node, client.MergeFrom(before)))
}

func (k nodeKeeper) needed(ctx context.Context, node string) (bool, error) {
	for _, list := range []client.ObjectList{&api.SandboxList{}, &api.SnapshotList{}, &corev1.PodList{}} {
		err := k.client.List(ctx, list, client.MatchingFields{byOnlyCopy: node}, client.Limit(1), client.UnsafeDisableDeepCopy)
		if err != nil || meta.LenList(list) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// markKept sets or removes the keepers, and reports whether that is a change. It leaves those that the admin has set.
func markKept(node *metav1.ObjectMeta, kept bool) (changed bool) {
	ours := strings.Fields(node.Annotations[api.KeptAnnotation])
	for _, key := range keepers {
		_, has := node.Annotations[key]
		switch {
		case kept && !has:
			metav1.SetMetaDataAnnotation(node, key, "true")
			if !slices.Contains(ours, key) {
				ours = append(ours, key)
			}
			metav1.SetMetaDataAnnotation(node, api.KeptAnnotation, strings.Join(ours, " "))
			changed = true
		case !kept && slices.Contains(ours, key):
			delete(node.Annotations, key)
			delete(node.Annotations, api.KeptAnnotation)
			changed = true
		}
	}
	return changed
}
