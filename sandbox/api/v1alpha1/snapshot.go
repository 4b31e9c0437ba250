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

// SnapshotList is a list of them.
// +kubebuilder:object:root=true
type SnapshotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Snapshot `json:"items"`
}

// SnapshotSpec is what a snapshot is to be.
type SnapshotSpec struct {
	// Sandbox is saved as soon as it is running, and goes on.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="it cannot change"
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Sandbox string `json:"sandbox"`
	// Alias is a name for the gateway's users. A newer snapshot that has it deletes this one.
	// +kubebuilder:validation:MaxLength=128
	Alias string `json:"alias,omitempty"`
	// TTLSeconds deletes it that long after it was saved.
	// +kubebuilder:validation:Minimum=1
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// SnapshotStatus is how a snapshot stands.
type SnapshotStatus struct {
	// The phases are Pending, Saving, Saved and Failed.
	Progress `json:",inline"`

	Origin *Origin `json:"origin,omitempty"`
	// Pod is the one that it is taken of.
	Pod    string  `json:"pod,omitempty"`
	Stored *Stored `json:"stored,omitempty"`
}

// Stored says where saved memory and disks are.
type Stored struct {
	// Name is the one that the nodes' stores have it under.
	Name string `json:"name"`
	// Nodes may have it. The first is where it was taken.
	// +kubebuilder:validation:MinItems=1
	Nodes []string `json:"nodes"`
	// Taken is set once it is whole.
	Taken *metav1.MicroTime `json:"taken,omitempty"`
	// Bytes is its size without its image.
	Bytes int64 `json:"bytes,omitempty"`
	// CPU is the label of the nodes that can restore it.
	CPU string `json:"cpu,omitempty"`
	// Reference is set once the registry has it.
	Reference string `json:"reference,omitempty"`
}
