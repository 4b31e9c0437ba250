package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Snapshot is a sandbox's memory and disks at one instant.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')",message="the name must be a DNS label of up to 63 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Sandbox,type=string,JSONPath=`.spec.sandbox`
// +kubebuilder:printcolumn:name=Alias,type=string,JSONPath=`.spec.alias`
// +kubebuilder:printcolumn:name=Bytes,type=integer,JSONPath=`.status.stored.bytes`
// +kubebuilder:printcolumn:name=Durable,type=string,JSONPath=`.status.conditions[?(@.type=="Durable")].status`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Snapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SnapshotSpec `json:"spec"`
	// +optional
	Status SnapshotStatus `json:"status,omitzero"`
}

// Progress implements Reconciled.
func (s *Snapshot) Progress() *Progress { return &s.Status.Progress }

// Parent returns the parent of a sandbox that starts from the snapshot. There is none if the snapshot
// is nil or belongs to a template.
func (s *Snapshot) Parent() string {
	if s == nil || OfBuild(s) {
		return ""
	}
	return s.Spec.Sandbox
}

// Usable reports whether the snapshot has been saved, and has not ended.
func (s *Snapshot) Usable() bool { return s.Status.Phase == Saved && EndOf(s) == "" }

// SnapshotList is a list of Snapshot objects.
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Snapshot `json:"items"`
}

// SnapshotSpec says which sandbox to save, and how long to keep the snapshot.
type SnapshotSpec struct {
	// Sandbox names the sandbox to save. It is saved as soon as it is running, and keeps running afterwards.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Sandbox string `json:"sandbox"`
	// Alias is a name for the gateway's users. This snapshot is deleted when a newer one has the same alias.
	// +kubebuilder:validation:MaxLength=128
	Alias string `json:"alias,omitempty"`
	// Metadata is inherited by the sandboxes that the gateway starts from the snapshot.
	Metadata map[string]string `json:"metadata,omitempty"`
	// TTLSeconds, if set, deletes the snapshot that long after it was saved.
	// +kubebuilder:validation:Minimum=1
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// SnapshotStatus is the observed state of a snapshot.
type SnapshotStatus struct {
	// The phases are Pending, Saving, Saved and Failed.
	Progress `json:",inline"`

	Origin *Origin `json:"origin,omitempty"`
	// Pod names the pod that the snapshot is taken from.
	Pod    string  `json:"pod,omitempty"`
	Stored *Stored `json:"stored,omitempty"`
}

// Stored says where saved memory and disks are.
type Stored struct {
	// Name is the snapshot's name in the stores of the nodes.
	Name string `json:"name"`
	// Nodes lists the nodes that may have a copy. The snapshot was taken on the first.
	// +kubebuilder:validation:MinItems=1
	Nodes []string `json:"nodes"`
	// Taken is set once the snapshot is complete.
	Taken *metav1.MicroTime `json:"taken,omitempty"`
	// Bytes is the size of the snapshot, not counting its container image.
	Bytes int64 `json:"bytes,omitempty"`
	// CPU is the value of the CPU label on the nodes that can restore the snapshot.
	CPU string `json:"cpu,omitempty"`
	// Reference is set once the snapshot has been pushed to the registry.
	Reference string `json:"reference,omitempty"`
}
