// Package podspec describes the pod of a sandbox. It is apart from the controller so that the doctor
// can try that pod without linking a controller.
package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

// stopGrace is how many seconds a pod that is evicted or deleted has to suspend itself.
const stopGrace = 3600

// ForSandbox returns the pod of a sandbox, without its owner. from is nil for a cold start.
func ForSandbox(s *api.Sandbox, from *api.Stored, image, runtimeClass string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   s.Namespace,
			Name:        s.PodName(),
			Labels:      map[string]string{},
			Annotations: engine.Annotations(s, from),
		},
		Spec: spec(s.Status.Origin.Machine, s.Name, runtimeClass),
	}
	pod.Spec.Affinity = affinity(from)
	container := &pod.Spec.Containers[0]
	container.Image = image
	if from != nil {
		container.ImagePullPolicy = corev1.PullNever // The snapshot has the image's files.
	}
	return pod
}

// Standby returns a new standby pod of a template. Its spec, which includes its priority, is
// that of a sandbox's pod.
func Standby(t *api.SandboxTemplate, runtimeClass string) *corev1.Pod {
	name := engine.StandbyName()
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       t.Namespace,
			Name:            name,
			Labels:          map[string]string{api.SandboxLabel: "", api.StandbyLabel: engine.Shape(t.Spec.Machine)},
			Annotations:     engine.StandbyAnnotations(t),
			OwnerReferences: ownedByTemplate(t),
		},
		Spec: spec(t.Spec.Machine, name, runtimeClass),
	}
}

func ownedByTemplate(t *api.SandboxTemplate) []metav1.OwnerReference {
	owner := metav1.NewControllerRef(t, api.GroupVersion.WithKind("SandboxTemplate"))
	owner.BlockOwnerDeletion = nil // That would need the right to change templates.
	return []metav1.OwnerReference{*owner}
}

// spec returns the spec of a pod that boots a machine.
func spec(m api.Machine, hostname, runtimeClass string) corev1.PodSpec {
	request, limit := m.Memory.Bytes()
	memory := func(bytes int64) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(bytes, resource.BinarySI)}
	}
	requests := memory(int64(request))
	if m.CPUs > 0 {
		requests[corev1.ResourceCPU] = *resource.NewQuantity(int64(m.CPUs), resource.DecimalSI)
	}
	security := &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))}
	if m.Privileged {
		security.Privileged = new(true)
	}
	return corev1.PodSpec{
		RuntimeClassName: &runtimeClass, Hostname: hostname, RestartPolicy: corev1.RestartPolicyNever,
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		TerminationGracePeriodSeconds: new(int64(stopGrace)),
		Tolerations:                   tolerations(),
		NodeSelector:                  map[string]string{api.RuntimeLabel: "true"},
		Containers: []corev1.Container{{
			Name:                     engine.ContainerName,
			Image:                    m.Image,
			Command:                  []string{workspace.Path},
			WorkingDir:               "/",
			ImagePullPolicy:          corev1.PullIfNotPresent,
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			SecurityContext:          security,
			Resources: corev1.ResourceRequirements{
				Requests: requests,
				Limits:   memory(int64(limit)),
			},
		}},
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

// tolerations keep a pod on a node whose kubelet has stopped answering. By default it would be deleted
// after five minutes, although its zone may be healthy and is the only copy of the sandbox.
func tolerations() (list []corev1.Toleration) {
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		list = append(list, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute,
		})
	}
	return list
}
