package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Snapshot is the memory and disks of a sandbox or a pod at one instant.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')",message="the name must be a DNS label of up to 63 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Sandbox,type=string,JSONPath=`.spec.sandbox`
// +kubebuilder:printcolumn:name=Pod,type=string,JSONPath=`.spec.pod`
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

// SnapshotSpec says what to save, and how long to keep the snapshot.
// +kubebuilder:validation:XValidation:rule="has(self.sandbox) != has(self.pod)",message="the spec needs either a sandbox or a pod"
// +kubebuilder:validation:XValidation:rule="has(self.pod) == has(oldSelf.pod) && has(self.stop) == has(oldSelf.stop)",message="the source cannot change"
// +kubebuilder:validation:XValidation:rule="!has(self.pod) || !has(self.alias) && !has(self.metadata)",message="only the snapshot of a sandbox has an alias or metadata"
// +kubebuilder:validation:XValidation:rule="!has(self.stop) || has(self.pod) && !has(self.ttlSeconds)",message="the state of a stopped pod names that pod, and does not expire"
type SnapshotSpec struct {
	// Sandbox names the sandbox to save. It is saved as soon as it is running, and keeps running afterwards.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Sandbox string `json:"sandbox,omitempty"`
	// Pod names an ordinary pod to save in the same way. It must run in a zone.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Pod string `json:"pod,omitempty"`
	// Stop is set by the controller, if this is the state that the pod has saved when it was stopped.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	Stop *Stop `json:"stop,omitempty"`
	// Alias is a name for the gateway's users. This snapshot is deleted when a newer one has the same alias.
	// +kubebuilder:validation:MaxLength=128
	Alias string `json:"alias,omitempty"`
	// Metadata is inherited by the sandboxes that the gateway starts from the snapshot.
	Metadata map[string]string `json:"metadata,omitempty"`
	// TTLSeconds, if set, deletes the snapshot that long after it was saved.
	// +kubebuilder:validation:Minimum=1
	TTLSeconds int32 `json:"ttlSeconds,omitempty"`
}

// Stop describes a pod that was suspended at its stop. The next pod of its name and owner goes on from there.
type Stop struct {
	// +kubebuilder:validation:Format=uuid
	PodUID types.UID `json:"podUID"`
	// OwnerUID is empty if the pod had no owner.
	OwnerUID types.UID `json:"ownerUID,omitempty"`
	Node     string    `json:"node"`
	// Needs lists what the next pod must have in common with this one, such as "the image of container app", with a digest of each.
	Needs map[string]string `json:"needs,omitempty"`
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
