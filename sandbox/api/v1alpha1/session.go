package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SandboxSession runs one command to completion in a sandbox of its own, like a Job.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=sbs,categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?$')",message="the name must be a DNS label of up to 52 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Exit,type=integer,JSONPath=`.status.exitCode`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type SandboxSession struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SandboxSessionSpec `json:"spec"`
	// +optional
	Status SandboxSessionStatus `json:"status,omitzero"`
}

// Progress implements Reconciled.
func (s *SandboxSession) Progress() *Progress { return &s.Status.Progress }

// SandboxSessionList is a list of SandboxSession objects.
// +kubebuilder:object:root=true
type SandboxSessionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SandboxSession `json:"items"`
}

// SandboxSessionSpec describes the command of a session, and the sandbox that runs it.
// +kubebuilder:validation:XValidation:rule="has(self.template) != has(self.snapshot)",message="the spec needs either a template or a snapshot"
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
type SandboxSessionSpec struct {
	Source `json:",inline"`
	// Command is a program and its arguments. It is never run twice.
	// +kubebuilder:validation:MinItems=1
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`
	// +kubebuilder:validation:MaxItems=64
	Capabilities []string `json:"capabilities,omitempty"`
	// ActiveDeadlineSeconds, if set, fails a session that has not finished that long after its creation.
	// +kubebuilder:validation:Minimum=1
	ActiveDeadlineSeconds int32 `json:"activeDeadlineSeconds,omitempty"`
	// +kubebuilder:validation:Minimum=1
	TTLSecondsAfterFinished int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// SandboxSessionStatus is the observed state of a session.
type SandboxSessionStatus struct {
	// The phases are Pending, Running, Succeeded and Failed.
	Progress `json:",inline"`

	ExitCode *int32 `json:"exitCode,omitempty"`
	// Output is the last 16 KiB of the command's standard output and standard error.
	Output string `json:"output,omitempty"`
}
