package v1alpha1

import (
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Fork makes copies of a running sandbox or pod, once. The copies remain when the Fork is deleted.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,46}[a-z0-9])?$')",message="the name must be a DNS label of up to 48 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Sandbox,type=string,JSONPath=`.spec.sandbox`
// +kubebuilder:printcolumn:name=Pod,type=string,JSONPath=`.spec.pod`
// +kubebuilder:printcolumn:name=Count,type=integer,JSONPath=`.spec.count`
// +kubebuilder:printcolumn:name=Started,type=integer,JSONPath=`.status.started`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Fork struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ForkSpec `json:"spec"`
	// +optional
	Status ForkStatus `json:"status,omitzero"`
}

// Progress implements Reconciled.
func (f *Fork) Progress() *Progress { return &f.Status.Progress }

// ForkList is a list of Fork objects.
// +kubebuilder:object:root=true
type ForkList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Fork `json:"items"`
}

// MaxForkCount is the most children that one fork may have.
const MaxForkCount = 100

// ForkSpec says what to copy, and how many times.
// +kubebuilder:validation:XValidation:rule="has(self.sandbox) != has(self.pod)",message="the spec needs either a sandbox or a pod"
// +kubebuilder:validation:XValidation:rule="has(self.pod) == has(oldSelf.pod) && (has(self.pod) ? self.pod == oldSelf.pod : self.sandbox == oldSelf.sandbox) && self.count == oldSelf.count",message="the sandbox, the pod and the count cannot change"
type ForkSpec struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Sandbox string `json:"sandbox,omitempty"`
	// Pod names an ordinary pod in a zone. Its children are pods too, and of their settings only the capabilities apply.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Pod string `json:"pod,omitempty"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Count int32 `json:"count"`
	// Child holds the settings of every child. Children do not inherit the parent's grants.
	// +optional
	Child Settings `json:"child,omitzero"`
	// ChildEnv is added to Child.Env. Its first entry is for the first child, and so on.
	// +kubebuilder:validation:MaxItems=100
	ChildEnv []map[string]string `json:"childEnv,omitempty"`
	// Keep, if set, keeps the fork's Snapshot after the children have started. The
	// Snapshot has the fork's name.
	Keep *Keep `json:"keep,omitempty"`
	// TTLSecondsAfterFinished, if set, deletes the Fork that long after it has finished.
	// +kubebuilder:validation:Minimum=1
	TTLSecondsAfterFinished int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// Keep holds the settings of a kept Snapshot. They mean the same as in a SnapshotSpec.
type Keep struct {
	// +kubebuilder:validation:MaxLength=128
	Alias string `json:"alias,omitempty"`
	// +kubebuilder:validation:Minimum=1
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// ForkStatus is the observed state of a fork.
type ForkStatus struct {
	// The phases are Saving, Running, Succeeded and Failed. A fork fails if any child fails.
	Progress `json:",inline"`

	// Children is set once all of the children have been created.
	Children []Child `json:"children,omitempty"`
	Started  int32   `json:"started,omitempty"`
}

// Child is one sandbox or pod of a fork.
type Child struct {
	Name    string `json:"name"`
	Started bool   `json:"started,omitempty"`
	// Reason and Message are set if the child has failed.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// ChildSettings returns the settings of one child, counted from 0.
func (f *Fork) ChildSettings(i int) Settings {
	settings := *f.Spec.Child.DeepCopy()
	if i < len(f.Spec.ChildEnv) {
		settings.Env = map[string]string{}
		maps.Copy(settings.Env, f.Spec.Child.Env)
		maps.Copy(settings.Env, f.Spec.ChildEnv[i])
	}
	return settings
}

// ChildNames lists the sandboxes or pods that the fork makes.
func (f *Fork) ChildNames() (names []string) {
	for i := range f.Spec.Count {
		names = append(names, fmt.Sprint(f.Name, "-", i+1))
	}
	return names
}
