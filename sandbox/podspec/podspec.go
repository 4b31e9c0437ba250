// Package podspec describes the pod of a sandbox. It is apart from the controller so that the doctor
// can try that pod without linking a controller.
package podspec

import (
	"encoding/json"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/quantity"
	workspace "github.com/edera-shim/edera/proto/workspace/v1"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

const (
	// stopGrace is how many seconds a pod that is evicted or deleted has to suspend itself.
	stopGrace = 3600
	// safeToEvict lets the Cluster Autoscaler evict a pod whose owner it does not know.
	safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// A sandbox whose template has no cpus names CPU only where a quota insists. It then asks for these.
const (
	cpuRequest = "100m"
	cpuLimit   = "1"
)

// Standby returns a new standby pod of a template. Its spec, which includes its priority, is
// that of a sandbox's pod.
func Standby(t *api.SandboxTemplate, runtimeClass string) *corev1.Pod {
	name := engine.StandbyName()
	pod := New(t.Spec.Machine, name, runtimeClass)
	pod.Namespace = t.Namespace
	pod.Name = name
	pod.OwnerReferences = OwnedBy(t)
	pod.Labels[api.SandboxLabel] = ""
	pod.Labels[api.StandbyLabel] = engine.Shape(t.Spec.Machine)
	maps.Copy(pod.Annotations, engine.StandbyAnnotations(t))
	return pod
}

// OwnedBy returns the owners of a template's standby pod.
func OwnedBy(t *api.SandboxTemplate) []metav1.OwnerReference {
	owner := metav1.NewControllerRef(t, api.GroupVersion.WithKind("SandboxTemplate"))
	owner.BlockOwnerDeletion = nil // That would need the right to change templates.
	return []metav1.OwnerReference{*owner}
}

// New returns a pod that boots a machine. It has no name yet.
func New(m api.Machine, hostname, runtimeClass string) *corev1.Pod {
	pod := &corev1.Pod{
		// A mesh would add containers, which a standby pod cannot have. Capabilities filter the traffic instead.
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"},
			Annotations: map[string]string{"linkerd.io/inject": "disabled", safeToEvict: "true"},
		},
		Spec: corev1.PodSpec{
			RuntimeClassName: &runtimeClass, Hostname: hostname, RestartPolicy: corev1.RestartPolicyNever,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			TerminationGracePeriodSeconds: new(int64(stopGrace)),
			NodeSelector:                  map[string]string{},
			Containers: []corev1.Container{{
				Name:                     engine.ContainerName,
				Image:                    m.Image,
				Command:                  []string{workspace.Path},
				WorkingDir:               "/",
				ImagePullPolicy:          corev1.PullIfNotPresent,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext:          securityOf(m),
				Resources:                resourcesOf(m),
			}},
		},
	}
	if m.Pod != nil {
		applySettings(pod, m.Pod)
	}
	pod.Spec.Tolerations = append(pod.Spec.Tolerations, tolerations()...)
	pod.Spec.NodeSelector[api.RuntimeLabel] = "true"
	if m.VirtBackend == "pvh" {
		pod.Spec.NodeSelector[api.PVHLabel] = "true"
	}
	return pod
}

// applySettings gives a pod a template's settings.
func applySettings(pod *corev1.Pod, settings *api.PodSettings) {
	maps.Copy(pod.Labels, settings.Labels)
	maps.Copy(pod.Annotations, settings.Annotations)
	// The other settings have the JSON of the pod's own fields, so neither step can fail.
	text, _ := json.Marshal(settings)
	_ = json.Unmarshal(text, &pod.Spec)
	container := &pod.Spec.Containers[0]
	for _, mount := range settings.VolumeMounts {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{
			Name: mount.Name, MountPath: mount.MountPath, SubPath: mount.SubPath, ReadOnly: true,
		})
	}
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claim.ReadOnly = true
		}
	}
}

// securityOf returns a security context that Pod Security's "restricted" admits, unless the machine is privileged.
func securityOf(m api.Machine) *corev1.SecurityContext {
	if m.Privileged {
		return &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), Privileged: new(true)}
	}
	return &corev1.SecurityContext{
		RunAsUser:                new(int64(workspace.StandInRoot)),
		RunAsGroup:               new(int64(workspace.StandInRoot)),
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func resourcesOf(m api.Machine) corev1.ResourceRequirements {
	list := func(memory quantity.Bytes) corev1.ResourceList {
		amounts := corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(int64(memory), resource.BinarySI)}
		if m.CPUs > 0 {
			amounts[corev1.ResourceCPU] = *resource.NewQuantity(int64(m.CPUs), resource.DecimalSI)
		}
		return amounts
	}
	request, limit := m.Memory.Bytes()
	return corev1.ResourceRequirements{Requests: list(request), Limits: list(limit)}
}

// MeetQuota gives a pod a request and a limit of CPU, if a quota has refused it because it names none.
// It reports whether it has, so that the pod can be tried again.
func MeetQuota(pod *corev1.Pod, refusal error) bool {
	// The API server gives this refusal no reason of its own, so its text is matched.
	_, missing, _ := strings.Cut(refusal.Error(), "must specify")
	if !strings.Contains(missing, "cpu for:") {
		return false
	}
	resources := pod.Spec.Containers[0].Resources
	resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpuRequest)
	resources.Limits[corev1.ResourceCPU] = resource.MustParse(cpuLimit)
	return true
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
