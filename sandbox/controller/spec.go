package controller

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/podspec"
)

// pod returns the pod of a sandbox, without its owner. from is nil for a cold start.
func (p pods) pod(s *api.Sandbox, from *api.Stored, image string) *corev1.Pod {
	pod := podspec.New(s.Status.Origin.Machine, s.Name, p.runtimeClass)
	pod.Namespace = s.Namespace
	pod.Name = s.PodName()
	maps.Copy(pod.Annotations, engine.Annotations(s, from))
	container := &pod.Spec.Containers[0]
	container.Image = image
	if from != nil {
		container.ImagePullPolicy = corev1.PullNever // The snapshot has the image's files.
		steerTo(&pod.Spec, from)
	}
	return pod
}
