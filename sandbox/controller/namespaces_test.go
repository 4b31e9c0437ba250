package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edera-shim/edera/internal/assert"
)

func TestANamespaceIsWokenWhenItsLastZoneHasEnded(t *testing.T) {
	s := newSite(t, "")
	waker := namespaceWaker{client: s.Client, live: s.Client, runtimeClass: "edera"}
	namespace := &corev1.Namespace{}
	namespace.Name = "default"
	namespace.Finalizers = []string{"example.com/hold"}
	namespace.Status.Conditions = []corev1.NamespaceCondition{{Type: corev1.NamespaceContentRemaining}}
	conditions := func() (types []corev1.NamespaceConditionType) {
		assert.Must(waker.reconcile(t.Context(), "", namespace.Name))(t)
		s.reload(namespace)
		for _, c := range namespace.Status.Conditions {
			types = append(types, c.Type)
		}
		return types
	}
	untouched := []corev1.NamespaceConditionType{corev1.NamespaceContentRemaining}
	assert.Check(t, s.Client.Create(t.Context(), namespace))
	assert.Equal(t, "the conditions of a namespace that stays", conditions(), untouched)

	zone := &corev1.Pod{}
	s.add(zone, "{metadata: {name: zone}, spec: {runtimeClassName: edera}}")
	s.add(&corev1.Pod{}, "{metadata: {name: of-runc}}")
	assert.Check(t, s.Client.Delete(t.Context(), namespace))
	assert.Equal(t, "the conditions while a zone runs", conditions(), untouched)

	assert.Check(t, s.Client.Delete(t.Context(), zone))
	assert.Equal(t, "the conditions in the end", conditions(), append([]corev1.NamespaceConditionType{zonesEnded}, untouched...))
}
