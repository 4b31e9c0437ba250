package controller

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

// inZone reports whether a pod is of the given RuntimeClass, or is one that the controller has made.
func inZone(pod *corev1.Pod, runtimeClass string) bool {
	return ofSandbox(pod) || pod.Spec.RuntimeClassName != nil && *pod.Spec.RuntimeClassName == runtimeClass
}

// trimPods has the cache keep only the name of a pod that does not run in a zone.
// Such pods cannot be left out, because the API server does not select pods by their RuntimeClass.
func trimPods(runtimeClass string) toolscache.TransformFunc {
	return func(object any) (any, error) {
		pod, ok := object.(*corev1.Pod)
		if !ok {
			return object, nil
		}
		if inZone(pod, runtimeClass) {
			pod.ManagedFields = nil
			return pod, nil
		}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace:       pod.Namespace,
			Name:            pod.Name,
			UID:             pod.UID,
			ResourceVersion: pod.ResourceVersion,
		}}, nil
	}
}
