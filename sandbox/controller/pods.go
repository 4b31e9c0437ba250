package controller

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/edera-shim/edera/internal/problem"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

// guardLabel marks the pods that a drain must wait for.
const guardLabel = api.Group + "/guarded"

// permanentReasons lists the reasons for a waiting container that will not go away by themselves.
var permanentReasons = []string{"ErrImageNeverPull", "InvalidImageName", "CreateContainerError"}

// pods implements engine.PodRunner.
type pods struct {
	cluster.Backend
	runtimeClass string
	// guarded keeps a drain from removing a pod before its sandbox is in the registry.
	// A disruption budget protects the pod while it runs, and a finalizer afterwards.
	guarded bool
}

// find returns a sandbox's pod, or nil if it has none.
func find(ctx context.Context, from client.Reader, s *api.Sandbox) (*corev1.Pod, error) {
	var pod corev1.Pod
	err := from.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: s.PodName()}, &pod)
	if err != nil || !metav1.IsControlledBy(&pod, s) {
		return nil, cluster.Translate(client.IgnoreNotFound(err))
	}
	return &pod, nil
}

func (p pods) Get(ctx context.Context, s *api.Sandbox) (engine.PodStatus, error) {
	pod, err := find(ctx, p.Client, s)
	if pod == nil && err == nil && s.Status.Phase == api.Running {
		// A missing pod fails the sandbox, so check that the cache is not just behind.
		pod, err = find(ctx, p.Live, s)
	}
	if pod == nil {
		return engine.PodStatus{Message: "it was deleted"}, err
	}
	result := describe(pod)
	var node corev1.Node
	if result.Node != "" && p.Client.Get(ctx, client.ObjectKey{Name: result.Node}, &node) == nil {
		result.Draining = node.Spec.Unschedulable
	}
	return result, nil
}

func describe(pod *corev1.Pod) engine.PodStatus {
	result := engine.PodStatus{State: engine.Starting, Node: pod.Spec.NodeName, Message: "waiting for pod " + pod.Name}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			result.Message = c.Message
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		switch state := c.State; {
		case c.Name != engine.ContainerName:
		case state.Running != nil:
			result.State, result.Message = engine.Started, ""
		case state.Terminated != nil:
			ended := state.Terminated
			result.State = engine.Ended
			result.Message = fmt.Sprintf("%s, with the status %d %s", ended.Reason, ended.ExitCode, ended.Message)
		case state.Waiting != nil:
			detail := cmp.Or(state.Waiting.Message, "see the events of pod "+pod.Name)
			result.Message = state.Waiting.Reason + ": " + detail
			if slices.Contains(permanentReasons, state.Waiting.Reason) {
				result.State = engine.Ended
			}
		}
	}
	if pod.DeletionTimestamp != nil {
		result.State, result.Message = engine.Ended, "it was deleted"
	} else if pod.Status.Phase == corev1.PodFailed && result.State != engine.Ended {
		result.State, result.Message = engine.Ended, pod.Status.Message
	}
	return result
}

func (p pods) Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error {
	pod := p.pod(s, from)
	if p.guarded {
		pod.Labels[guardLabel] = "true"
		pod.Finalizers = []string{api.Finalizer}
		err := p.Client.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "edera-sandboxes"},
			Spec: policyv1.PodDisruptionBudgetSpec{
				Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{guardLabel: "true"}},
				MinAvailable: new(intstr.FromInt32(math.MaxInt32)),
			},
		})
		if client.IgnoreAlreadyExists(err) != nil {
			return cluster.Translate(err)
		}
	}
	err := cluster.Translate(p.Client.Create(ctx, pod))
	if problem.Exists.Is(err) {
		// If the existing pod belongs to this sandbox, the cache was only behind.
		if own, failure := find(ctx, p.Live, s); own != nil || failure != nil {
			return failure
		}
	}
	return err
}

func (p pods) pod(s *api.Sandbox, from *api.Stored) *corev1.Pod {
	request, limit := s.Status.Origin.Memory.Bytes()
	memory := func(bytes int64) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(bytes, resource.BinarySI)}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       s.Namespace,
			Name:            s.PodName(),
			Labels:          map[string]string{api.SandboxLabel: s.Name},
			Annotations:     engine.Annotations(s, from),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(s, api.GroupVersion.WithKind("Sandbox"))},
		},
		Spec: corev1.PodSpec{
			RuntimeClassName: &p.runtimeClass, Hostname: s.Name, RestartPolicy: corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			// The workspace ignores SIGTERM, so a longer wait is useless. With 0, the Pod
			// object would be deleted before its zone has gone.
			TerminationGracePeriodSeconds: new(int64(1)),
			NodeSelector:                  map[string]string{api.RuntimeLabel: "true"},
			Affinity:                      affinity(from),
			Containers: []corev1.Container{{
				Name:       engine.ContainerName,
				Image:      s.Status.Origin.Image,
				Command:    []string{workspace.Path},
				WorkingDir: "/",
				// A restored container needs exactly the image that it was saved with.
				ImagePullPolicy:          corev1.PullIfNotPresent,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext:          &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
				Resources: corev1.ResourceRequirements{
					Requests: memory(int64(request)),
					Limits:   memory(int64(limit)),
				},
			}},
		},
	}
}

// affinity requires the node that has the pod's snapshot. If the snapshot is in the
// registry, that node is only preferred, and any node with the same CPU is allowed.
func affinity(from *api.Stored) *corev1.Affinity {
	if from == nil {
		return nil
	}
	in := func(key, value string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
	}
	home := corev1.NodeSelectorTerm{MatchFields: in("metadata.name", from.Nodes[0])}
	required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{home}}
	nodes := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}
	if from.Reference != "" {
		sameCPU := corev1.NodeSelectorTerm{MatchExpressions: in(api.CPULabel, from.CPU)}
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, sameCPU)
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{
			{Weight: 50, Preference: home},
		}
	}
	return &corev1.Affinity{NodeAffinity: nodes}
}

func (p pods) Delete(ctx context.Context, s *api.Sandbox) (gone bool, err error) {
	pod, err := find(ctx, p.Live, s)
	if pod == nil {
		return err == nil, err
	}
	if pod.DeletionTimestamp == nil {
		err = p.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
	}
	before := pod.DeepCopy()
	if err == nil && controllerutil.RemoveFinalizer(pod, api.Finalizer) {
		err = p.Client.Patch(ctx, pod, client.StrategicMergeFrom(before))
	}
	return false, cluster.Translate(client.IgnoreNotFound(err))
}
