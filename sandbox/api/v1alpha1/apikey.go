package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// APIKey lets its holder use the sandboxes and snapshots of its namespace through the gateway.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$')",message="the name must be a DNS label of up to 63 characters"
// +kubebuilder:printcolumn:name=Sandboxes,type=integer,JSONPath=`.spec.maxSandboxes`
// +kubebuilder:printcolumn:name=Snapshots,type=string,JSONPath=`.spec.maxSnapshotBytes`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type APIKey struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec APIKeySpec `json:"spec"`
}

// APIKeyList is a list of APIKey objects.
// +kubebuilder:object:root=true
type APIKeyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []APIKey `json:"items"`
}

// APIKeySpec holds the digest of a key, and the key's limits.
type APIKeySpec struct {
	// SHA256 is the key's digest. Tokens for single sandboxes are derived from it, so keep it secret.
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SHA256 string `json:"sha256"`
	// MaxSandboxes limits the number of the key's sandboxes, not counting suspended and failed ones.
	// +kubebuilder:validation:Minimum=1
	MaxSandboxes int32 `json:"maxSandboxes"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	MaxForkCount int32 `json:"maxForkCount"`
	// MaxSnapshotBytes limits the total size of the key's snapshots and suspended sandboxes.
	// +kubebuilder:validation:XValidation:rule="(type(self) == int ? quantity('0').add(self) : quantity(self)).isGreaterThan(quantity('0'))",message="the size must be above zero"
	MaxSnapshotBytes Size `json:"maxSnapshotBytes"`
	// MaxUploadBytes limits the size of one request to a sandbox.
	// +kubebuilder:validation:XValidation:rule="(type(self) == int ? quantity('0').add(self) : quantity(self)).isGreaterThan(quantity('0'))",message="the size must be above zero"
	MaxUploadBytes Size `json:"maxUploadBytes"`
}
