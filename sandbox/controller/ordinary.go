package controller

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	// saveCheck is how often a stopped pod looks at its Snapshot, or a starting pod at the one that it needs.
	saveCheck = time.Second
	// stopCheck is how often a pod that is being stopped looks whether its node has been removed.
	stopCheck = 30 * time.Second
)

// register has the manager reconcile each ordinary pod in a zone, and listen to the nodes.
func (k states) register(m manager.Manager, runtimeClass string) error {
	if err := m.Add(manager.RunnableFunc(k.listen)); err != nil {
		return err
	}
	isOrdinary := predicate.NewPredicateFuncs(func(o client.Object) bool {
		pod := o.(*corev1.Pod)
		return inZone(pod, runtimeClass) && !ofSandbox(pod)
	})
	return builder.ControllerManagedBy(m).Named("pod").WithOptions(options(engine.Workers)).
		For(&corev1.Pod{}, builder.WithPredicates(isOrdinary)).
		Complete(adapt(k.reconcile))
}

func (k states) reconcile(ctx context.Context, namespace, name string) (time.Duration, error) {
	pod := &corev1.Pod{}
	if err := k.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	k.engine.WakeFork(pod)
	switch {
	case ofSandbox(pod) || pod.Spec.NodeName == "":
		return 0, nil
	case controllerutil.ContainsFinalizer(pod, api.Finalizer) && (finished(pod) || pod.DeletionTimestamp != nil):
		return k.release(ctx, pod)
	case pod.Status.Phase == corev1.PodPending:
		return k.supply(ctx, pod)
	}
	return 0, k.settle(ctx, k.Client, pod)
}

// settle deletes the states that are void because a pod of their name and owner has run.
func (k states) settle(ctx context.Context, from client.Reader, pod *corev1.Pod) error {
	own, _, err := statesOf(ctx, from, pod)
	if err != nil {
		return err
	}
	for _, s := range own {
		if _, err := k.endIfUsed(ctx, s, pod); err != nil {
			return err
		}
		// A pod without the annotation asks for no state, but changes the volumes all the same.
		if api.EndOf(s) == "" && !keepsState(pod) && s.Spec.Stop.PodUID != pod.UID && hasRun(pod) {
			cause := "a pod of its name has started without " + plan.OnStop
			if err := k.end(ctx, s, pod, reasonNotUsed, cause); err != nil {
				return err
			}
		}
	}
	return nil
}

// release removes a pod's finalizer once the pod has stopped, and its state has been kept.
func (k states) release(ctx context.Context, pod *corev1.Pod) (time.Duration, error) {
	// Until the kubelet has finished with the pod, a container may yet start, and be suspended.
	nodeErr := k.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &corev1.Node{})
	if !finished(pod) && !apierrors.IsNotFound(nodeErr) {
		return stopCheck, nil
	}
	if err := k.Live.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if !controllerutil.ContainsFinalizer(pod, api.Finalizer) || !finished(pod) && pod.DeletionTimestamp == nil {
		return 0, nil // The cache was behind.
	}
	if err := k.settle(ctx, k.Live, pod); err != nil {
		return 0, err
	}
	if done, err := k.keep(ctx, pod); !done || err != nil {
		return saveCheck, problem.Conflict.Ignore(err)
	}
	before := pod.DeepCopy()
	controllerutil.RemoveFinalizer(pod, api.Finalizer)
	return 0, client.IgnoreNotFound(k.Client.Patch(ctx, pod, client.StrategicMergeFrom(before)))
}

// supply gives the node of a starting pod the Snapshot that the pod's annotation names.
func (k states) supply(ctx context.Context, pod *corev1.Pod) (time.Duration, error) {
	s, err := sourceOf(ctx, k.Client, pod)
	switch {
	case s == nil || s.Status.Phase == api.Failed:
		return 0, err
	case s.Status.Phase != api.Saved:
		return saveCheck, nil
	}
	err = k.engine.Supply(ctx, s, pod.Spec.NodeName)
	if problem.WrongState.Is(err) {
		k.engine.Notify(pod, true, "NoSnapshot", err.Error())
		return 0, nil
	}
	return 0, err
}

// sourceOf returns the Snapshot that a pod is restored from, or nil. The pod may name it as the nodes' stores do.
func sourceOf(ctx context.Context, from client.Reader, pod *corev1.Pod) (*api.Snapshot, error) {
	name := pod.Annotations[plan.RestoreFrom]
	if name == "" {
		return nil, nil
	}
	var list api.SnapshotList
	err := from.List(ctx, &list, client.InNamespace(pod.Namespace))
	i := slices.IndexFunc(list.Items, func(s api.Snapshot) bool {
		return s.Spec.Stop == nil && (s.Name == name || s.Status.Stored != nil && s.Status.Stored.Name == name)
	})
	if i < 0 {
		return nil, err
	}
	return &list.Items[i], nil
}
