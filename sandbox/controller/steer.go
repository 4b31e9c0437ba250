package controller

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// steerTo requires the node that has a pod's snapshot, on top of what the pod requires already. If the
// snapshot is in the registry, that node is only preferred, and any node with the same CPU is allowed.
func steerTo(spec *corev1.PodSpec, from *api.Stored) {
	in := func(key, value string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
	}
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	nodes := spec.Affinity.NodeAffinity
	home := corev1.NodeSelectorTerm{MatchFields: in("metadata.name", from.Nodes[0])}
	allowed := []corev1.NodeSelectorTerm{home}
	if from.Reference != "" {
		allowed = append(allowed, corev1.NodeSelectorTerm{MatchExpressions: in(api.CPULabel, from.CPU)})
		nodes.PreferredDuringSchedulingIgnoredDuringExecution = append(
			nodes.PreferredDuringSchedulingIgnoredDuringExecution, corev1.PreferredSchedulingTerm{Weight: 50, Preference: home})
	}
	if own := nodes.RequiredDuringSchedulingIgnoredDuringExecution; own != nil {
		allowed = both(own.NodeSelectorTerms, allowed)
	}
	nodes.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: allowed}
}

// both returns the terms that match a node if one of each list does.
func both(first, second []corev1.NodeSelectorTerm) (terms []corev1.NodeSelectorTerm) {
	for _, a := range first {
		for _, b := range second {
			terms = append(terms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(a.MatchExpressions, b.MatchExpressions),
				MatchFields:      slices.Concat(a.MatchFields, b.MatchFields),
			})
		}
	}
	return terms
}
