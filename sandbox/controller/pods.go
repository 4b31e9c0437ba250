package controller

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/edera-shim/edera/internal/poll"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

const (
	// reservedLabel names the sandbox, and the life of it, that has reserved a standby pod.
	reservedLabel = api.Group + "/reserved-by"
	// killGrace is how many seconds a pod has when the engine deletes it. With 0, the Pod
	// object would be deleted before its zone has gone.
	killGrace = 1
)

// pods implements engine.PodRunner and engine.StandbyRunner.
type pods struct {
	cluster.Backend
	runtimeClass string
	// guarded gives each pod a finalizer, so that a drain waits until its sandbox is in the registry.
	guarded bool
	// unsure has the UIDs of the sandboxes whose reservation of a standby pod the cache may not show yet.
	unsure *sync.Map
}

func reservation(s *api.Sandbox) string { return fmt.Sprint(s.UID, "-", s.Status.Life) }

// find returns a sandbox's pod, or nil if it has none.
func find(ctx context.Context, from client.Reader, s *api.Sandbox) (*corev1.Pod, error) {
	var pod corev1.Pod
	err := from.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: cmp.Or(s.Status.Pod, s.PodName())}, &pod)
	if client.IgnoreNotFound(err) != nil {
		return nil, cluster.Translate(err)
	}
	if err == nil && metav1.IsControlledBy(&pod, s) {
		return &pod, nil
	}
	if s.Status.Pod != "" {
		return nil, nil
	}
	var reserved corev1.PodList
	err = from.List(ctx, &reserved, client.InNamespace(s.Namespace), client.MatchingLabels{reservedLabel: reservation(s)})
	for i := range reserved.Items {
		if metav1.IsControlledBy(&reserved.Items[i], s) {
			return &reserved.Items[i], nil
		}
	}
	return nil, cluster.Translate(err)
}

func (p pods) Get(ctx context.Context, s *api.Sandbox) (engine.PodStatus, error) {
	pod, err := find(ctx, p.Client, s)
	_, unsure := p.unsure.Load(s.UID)
	running := s.Status.Phase == api.Running
	if running && pod != nil {
		p.unsure.Delete(s.UID)
	}
	// A missing pod fails a running sandbox, so check that the cache is not just behind.
	if err == nil && (running && pod == nil || !running && unsure) {
		pod, err = find(ctx, p.Live, s)
	}
	if pod == nil {
		return engine.PodStatus{Message: "it was deleted"}, err
	}
	return p.describeOnNode(ctx, pod), nil
}

// describeOnNode adds to the status of a pod what its node says.
func (p pods) describeOnNode(ctx context.Context, pod *corev1.Pod) engine.PodStatus {
	result := describe(pod)
	if result.Node == "" {
		return result
	}
	var node corev1.Node
	err := p.Client.Get(ctx, client.ObjectKey{Name: result.Node}, &node)
	if apierrors.IsNotFound(err) && result.State == engine.Stopping {
		result.State = engine.Ended // No kubelet is left to say so.
	}
	result.Draining = node.Spec.Unschedulable
	result.Unreachable = cluster.Address(&node) == ""
	result.CPU = node.Labels[api.CPULabel]
	return result
}

func (p pods) Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	image, err := p.firstImage(ctx, s, from)
	if err != nil {
		return err
	}
	pod := p.pod(s, from, image)
	p.own(pod, s)
	err = p.submit(ctx, pod)
	if problem.Exists.Is(err) {
		// If the existing pod belongs to this sandbox, the cache was only behind.
		if own, failure := find(ctx, p.Live, s); own != nil || failure != nil {
			return failure
		}
	}
	return err
}

// own marks a pod, which the caller then writes, as that of a sandbox.
func (p pods) own(pod *corev1.Pod, s *api.Sandbox) {
	pod.Labels[api.SandboxLabel] = s.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s, api.GroupVersion.WithKind("Sandbox"))}
	if p.guarded {
		controllerutil.AddFinalizer(pod, api.Finalizer)
	}
}

// awaitCache waits until the cache has a pod that has just been created.
func (p pods) awaitCache(ctx context.Context, pod *corev1.Pod) error {
	return poll.Until(ctx, time.Minute, "pod "+pod.Name+" to be listed", func() (bool, error) {
		return p.Client.Get(ctx, client.ObjectKeyFromObject(pod), &corev1.Pod{}) == nil, nil
	})
}

func (p pods) Delete(ctx context.Context, s *api.Sandbox) (gone bool, err error) {
	pod, err := find(ctx, p.Live, s)
	if pod == nil && err == nil && s.DeletionTimestamp != nil {
		p.unsure.Delete(s.UID)
	}
	if pod == nil {
		return err == nil, err
	}
	if grace := pod.DeletionGracePeriodSeconds; grace == nil || *grace > killGrace {
		err = p.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}, client.GracePeriodSeconds(killGrace))
	}
	before := pod.DeepCopy()
	if err == nil && controllerutil.RemoveFinalizer(pod, api.Finalizer) {
		err = p.Client.Patch(ctx, pod, client.StrategicMergeFrom(before))
	}
	return false, cluster.Translate(client.IgnoreNotFound(err))
}

// Concurrency allows two pods for each CPU of the nodes that take pods. Without such a
// node there is no limit, so that an autoscaler sees all the pods that are wanted.
func (p pods) Concurrency(ctx context.Context) int {
	var nodes corev1.NodeList
	// The list comes from the cache, which fails only while it is stopping.
	_ = p.Client.List(ctx, &nodes, client.MatchingLabels{api.RuntimeLabel: "true"}, client.UnsafeDisableDeepCopy)
	var cpus int64
	for i := range nodes.Items {
		if node := &nodes.Items[i]; absence(node) == "" {
			cpus += node.Status.Capacity.Cpu().Value()
		}
	}
	return cmp.Or(2*int(cpus), math.MaxInt)
}

func (p pods) Absence(ctx context.Context, name string) string {
	var node corev1.Node
	if err := p.Client.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return "is not in the cluster"
	}
	return absence(&node)
}

func absence(node *corev1.Node) string {
	switch {
	case !cluster.Trusted(node):
		return "lacks the label " + api.RuntimeLabel
	case cluster.Address(node) == "":
		return "is not ready"
	case node.Spec.Unschedulable:
		return "is cordoned"
	}
	return ""
}
