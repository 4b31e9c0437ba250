package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/podspec"
)

// A standby pod belongs to its template, and has an empty SandboxLabel. A sandbox reserves it by
// changing both, on the condition that nobody else has changed the pod since it was read.

// ListStandby implements engine.StandbyRunner.
func (p pods) ListStandby(ctx context.Context, namespace string) ([]engine.StandbyPod, error) {
	var list corev1.PodList
	err := p.Client.List(ctx, &list, client.InNamespace(namespace),
		client.MatchingLabels{api.SandboxLabel: ""}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, cluster.Translate(err)
	}
	var standby []engine.StandbyPod
	for i := range list.Items {
		pod := &list.Items[i]
		if owner := metav1.GetControllerOfNoCopy(pod); owner == nil || owner.Kind != "SandboxTemplate" {
			continue
		}
		standby = append(standby, engine.StandbyPod{
			PodStatus: p.describeOnNode(ctx, pod), Namespace: pod.Namespace, Version: pod.ResourceVersion,
			Template: pod.Annotations[api.TemplateAnnotation], Shape: pod.Labels[api.StandbyLabel],
		})
	}
	return standby, nil
}

// CreateStandby implements engine.StandbyRunner. It returns once the cache has the pod.
func (p pods) CreateStandby(ctx context.Context, t *api.SandboxTemplate) error {
	pod := podspec.Standby(t, p.runtimeClass)
	if err := p.submit(ctx, pod); err != nil {
		return err
	}
	return p.awaitCache(ctx, pod)
}

// DeleteStandby implements engine.StandbyRunner.
func (p pods) DeleteStandby(ctx context.Context, standby engine.StandbyPod) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: standby.Namespace, Name: standby.Name}}
	err := p.Client.Delete(ctx, pod,
		client.Preconditions{ResourceVersion: &standby.Version}, client.GracePeriodSeconds(killGrace))
	if apierrors.IsConflict(err) {
		return nil
	}
	return cluster.Translate(client.IgnoreNotFound(err))
}

// Reserve implements engine.StandbyRunner.
func (p pods) Reserve(ctx context.Context, s *api.Sandbox, standby engine.StandbyPod) error {
	var pod corev1.Pod
	err := p.Client.Get(ctx, client.ObjectKey{Namespace: standby.Namespace, Name: standby.Name}, &pod)
	if err != nil || pod.ResourceVersion != standby.Version {
		return problem.Conflict.Errorf("standby pod %s has changed", standby.Name)
	}
	before := pod.DeepCopy()
	p.own(&pod, s)
	pod.Labels[reservedLabel] = reservation(s)
	// The outcome of the patch may be unknown, so the cache is not believed from here on.
	p.unsure.Store(s.UID, true)
	err = p.Client.Patch(ctx, &pod, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsNotFound(err) {
		return problem.Conflict.Errorf("standby pod %s is gone", standby.Name)
	}
	return cluster.Translate(err)
}

// Release implements engine.StandbyRunner. It deletes the pod if its template is gone.
func (p pods) Release(ctx context.Context, s *api.Sandbox) error {
	pod, err := find(ctx, p.Live, s)
	if pod == nil {
		return err
	}
	var template api.SandboxTemplate
	key := client.ObjectKey{Namespace: s.Namespace, Name: pod.Annotations[api.TemplateAnnotation]}
	if p.Client.Get(ctx, key, &template) != nil {
		_, err := p.Delete(ctx, s)
		return err
	}
	p.unsure.Store(s.UID, true)
	before := pod.DeepCopy()
	pod.OwnerReferences = podspec.OwnedBy(&template)
	controllerutil.RemoveFinalizer(pod, api.Finalizer)
	pod.Labels[api.SandboxLabel] = ""
	delete(pod.Labels, reservedLabel)
	return cluster.Translate(p.Client.Patch(ctx, pod, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
