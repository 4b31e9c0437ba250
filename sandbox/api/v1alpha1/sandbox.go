package v1alpha1

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Sandbox is a zone that runs commands. While it is suspended it has no pod.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=sbx,categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?$')",message="the name must be a DNS label of up to 52 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Template,type=string,JSONPath=`.status.origin.template`
// +kubebuilder:printcolumn:name=Node,type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Sandbox struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SandboxSpec `json:"spec"`
	// +optional
	Status SandboxStatus `json:"status,omitzero"`
}

// Progress implements Reconciled.
func (s *Sandbox) Progress() *Progress { return &s.Status.Progress }

// SandboxList is a list of them.
// +kubebuilder:object:root=true
type SandboxList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Sandbox `json:"items"`
}

// SandboxSpec is what a sandbox is to be.
// +kubebuilder:validation:XValidation:rule="has(self.template) != has(self.snapshot)",message="it needs either a template or a snapshot"
// +kubebuilder:validation:XValidation:rule="has(self.template) == has(oldSelf.template)",message="its source cannot change"
type SandboxSpec struct {
	Source   `json:",inline"`
	Settings `json:",inline"`
	// Suspended saves the sandbox and frees its memory. Clearing it resumes the sandbox.
	Suspended bool `json:"suspended,omitempty"`
	// RenewedAt starts the timeout again.
	RenewedAt *metav1.Time `json:"renewedAt,omitempty"`
}

// Source names what a sandbox starts from, in its namespace.
type Source struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="it cannot change"
	Template string `json:"template,omitempty"`
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="it cannot change"
	Snapshot string `json:"snapshot,omitempty"`
}

// Settings are what a sandbox has beyond its source.
type Settings struct {
	// Env is added to the source's, for each command.
	Env map[string]string `json:"env,omitempty"`
	// Metadata is its owner's own.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Capabilities are granted beside the template's defaults, and it must allow them.
	// +kubebuilder:validation:MaxItems=64
	Capabilities []string `json:"capabilities,omitempty"`
	// WithoutDefaults leaves the template's default grants out.
	WithoutDefaults bool `json:"withoutDefaults,omitempty"`

	// TimeoutSeconds ends it that long after it has started, resumed or been renewed.
	// +kubebuilder:validation:Minimum=1
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// SuspendOnTimeout suspends it then, where it would be deleted.
	SuspendOnTimeout bool `json:"suspendOnTimeout,omitempty"`
	// RenewOnUse makes the gateway renew it while it is in use.
	RenewOnUse bool `json:"renewOnUse,omitempty"`
	// ResumeOnUse makes the gateway resume it for a request.
	ResumeOnUse bool `json:"resumeOnUse,omitempty"`
	// StartTimeoutSeconds fails it if its first pod is not running by then.
	// +kubebuilder:validation:Minimum=1
	StartTimeoutSeconds int32 `json:"startTimeoutSeconds,omitempty"`
}

// SandboxStatus is how a sandbox stands.
type SandboxStatus struct {
	// The phases are Pending, Running, Suspending, Suspended, Resuming and Failed.
	Progress `json:",inline"`

	Origin *Origin `json:"origin,omitempty"`
	// Defaults are the template's default grants, as they were at the start.
	Defaults []string `json:"defaults,omitempty"`
	// Granted is what is in force.
	Granted []string `json:"granted,omitempty"`
	// Life numbers its present pod, or its next.
	Life int32 `json:"life,omitempty"`
	// Node is where its pod is.
	Node string `json:"node,omitempty"`
	// Saved is what it resumes from.
	Saved *Stored `json:"saved,omitempty"`
	// Obsolete is what it has resumed from, until that has been removed.
	Obsolete []Stored `json:"obsolete,omitempty"`
}

// Origin is what the first sandbox of a lineage took from its template.
type Origin struct {
	Template string `json:"template"`
	Machine  `json:",inline"`
}

// PodName is that of the sandbox's present pod, or its next.
func (s *Sandbox) PodName() string { return fmt.Sprint(s.Name, "-", s.Status.Life) }

// Wanted lists the grants that the spec asks for, sorted.
func (s *Sandbox) Wanted() []string {
	grants := slices.Clone(s.Spec.Capabilities)
	if !s.Spec.WithoutDefaults {
		grants = append(grants, s.Status.Defaults...)
	}
	slices.Sort(grants)
	return slices.Compact(grants)
}

// Deadline is when a running sandbox times out, if it does.
func (s *Sandbox) Deadline() (deadline time.Time, ok bool) {
	from := s.CreationTimestamp.Time
	for _, t := range []*metav1.Time{s.Status.Since, s.Spec.RenewedAt} {
		if t != nil && t.After(from) {
			from = t.Time
		}
	}
	// Those times have lost their fraction of a second.
	return from.Add(time.Duration(s.Spec.TimeoutSeconds)*time.Second + time.Second), s.Spec.TimeoutSeconds > 0
}
