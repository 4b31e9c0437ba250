package chart

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// controllerBinding is the ClusterRoleBinding without which the controller can do nothing.
	controllerBinding = "edera-controller"
	// budgetName is that of the disruption budget that the controller makes in each namespace with sandboxes.
	budgetName = "edera-sandboxes"
	pageSize   = 500
)

// Release takes away what would wait for a controller that has been removed: its finalizers,
// and its disruption budgets. It deletes no sandbox, snapshot or pod.
//
// It does nothing while the controller is installed, since a tool that knows no hooks runs it at once.
func Release(ctx context.Context, cluster client.Client) error {
	binding := &metav1.PartialObjectMetadata{}
	binding.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"))
	if err := cluster.Get(ctx, client.ObjectKey{Name: controllerBinding}, binding); !apierrors.IsNotFound(err) {
		if err == nil {
			slog.Info("the controller is still installed, so nothing is released")
		}
		return err
	}
	kinds := []schema.GroupVersionKind{corev1.SchemeGroupVersion.WithKind("Pod")}
	for _, kind := range []string{"Sandbox", "SandboxSession", "Snapshot", "Fork", "Build", "Capability"} {
		kinds = append(kinds, api.GroupVersion.WithKind(kind))
	}
	for _, kind := range kinds {
		err := forEach(ctx, cluster, kind, func(o client.Object) error { return unfinalize(ctx, cluster, o) })
		if err != nil {
			return err
		}
	}
	return forEach(ctx, cluster, policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), func(o client.Object) error {
		if o.GetName() != budgetName {
			return nil
		}
		return cluster.Delete(ctx, o)
	})
}

// forEach visits all objects of a kind, which need not be defined.
func forEach(
	ctx context.Context, cluster client.Client, kind schema.GroupVersionKind, visit func(client.Object) error,
) error {
	for next := ""; ; {
		var page metav1.PartialObjectMetadataList
		page.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := cluster.List(ctx, &page, client.Limit(pageSize), client.Continue(next))
		if meta.IsNoMatchError(err) {
			return nil
		}
		if err != nil {
			return err
		}
		for i := range page.Items {
			o := &page.Items[i]
			o.SetGroupVersionKind(kind)
			if err := visit(o); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("release the %s %s/%s: %w", kind.Kind, o.Namespace, o.Name, err)
			}
		}
		next = page.Continue
		if next == "" {
			return nil
		}
	}
}

func unfinalize(ctx context.Context, cluster client.Client, o client.Object) error {
	ours := func(finalizer string) bool { return strings.HasPrefix(finalizer, api.Group+"/") }
	if !slices.ContainsFunc(o.GetFinalizers(), ours) {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := cluster.Get(ctx, client.ObjectKeyFromObject(o), o); err != nil {
			return err
		}
		before := o.DeepCopyObject().(client.Object)
		o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), ours))
		return cluster.Patch(ctx, o, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}
