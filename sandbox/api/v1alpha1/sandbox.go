package v1alpha1

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Sandbox is an isolated environment that runs commands. It runs in a pod, has no
// pod while it is suspended, and gets a new pod when it resumes.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=sbx,categories=edera
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z0-9]([a-z0-9-]{0,50}[a-z0-9])?$')",message="the name must be a DNS label of up to 52 characters"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Alias,type=string,JSONPath=`.spec.alias`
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

// SandboxList is a list of Sandbox objects.
// +kubebuilder:object:root=true
type SandboxList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Sandbox `json:"items"`
}

// SandboxSpec is the desired state of a sandbox.
// +kubebuilder:validation:XValidation:rule="has(self.template) != has(self.snapshot)",message="the spec needs either a template or a snapshot"
// +kubebuilder:validation:XValidation:rule="has(self.template) == has(oldSelf.template)",message="the source cannot change"
type SandboxSpec struct {
	Source   `json:",inline"`
	Settings `json:",inline"`
	// Choice replaces the template's image and size, as far as the template allows.
	Choice `json:",inline"`
	// Alias is a name by which the gateway's users can call the sandbox. The gateway keeps it unique in the namespace.
	// +kubebuilder:validation:MaxLength=63
	Alias string `json:"alias,omitempty"`
	// Suspended saves the sandbox and frees its memory. Clearing it resumes the sandbox.
	Suspended bool `json:"suspended,omitempty"`
	// SuspendedBy says what has set Suspended, if that was not the sandbox's owner. It is
	// cleared when the sandbox runs again.
	SuspendedBy Suspender `json:"suspendedBy,omitempty"`
	// RenewedAt starts the timeout again.
	RenewedAt *metav1.Time `json:"renewedAt,omitempty"`
	// Rollback takes the running sandbox back to a snapshot. It is cleared once the status has its result.
	Rollback *Rollback `json:"rollback,omitempty"`
	// +optional
	RevokedPreviews Revocations `json:"revokedPreviews,omitzero"`
}

// Rollback asks for a sandbox's memory and files to be replaced by those of a snapshot.
type Rollback struct {
	// Snapshot names a Snapshot of the sandbox's namespace.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	Snapshot string `json:"snapshot"`
	// ID is any text that differs from that of the sandbox's previous rollback.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	ID string `json:"id"`
}

// RollbackResult says how a rollback has ended.
type RollbackResult struct {
	ID string `json:"id"`
	// Reason is the kind of the error, and is empty after a success.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// RollingBack reports whether the spec asks for a rollback that has not ended.
func (s *Sandbox) RollingBack() bool {
	return s.Spec.Rollback != nil && s.RolledBack(s.Spec.Rollback.ID) == nil
}

// RolledBack returns the result of a rollback, or nil unless that is the latest one to have ended.
func (s *Sandbox) RolledBack(id string) *RollbackResult {
	if result := s.Status.Rollback; result != nil && result.ID == id {
		return result
	}
	return nil
}

// Suspender is something that suspends a sandbox unasked.
// +kubebuilder:validation:Enum=timeout;node
type Suspender string

const (
	// ByTimeout means that the sandbox's timeout has passed.
	ByTimeout Suspender = "timeout"
	// ByNode means that the sandbox's node was drained or shut down, or that its pod was evicted or deleted.
	ByNode Suspender = "node"
)

// Source names what a sandbox starts from, in its namespace.
type Source struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	Template string `json:"template,omitempty"`
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the value cannot change"
	Snapshot string `json:"snapshot,omitempty"`
}

// Settings are the properties of a sandbox that do not come from its source.
type Settings struct {
	// Env is added to the source's environment for each command.
	Env map[string]string `json:"env,omitempty"`
	// Metadata holds any keys and values that the sandbox's owner wants to attach.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Capabilities are granted in addition to the template's defaults. The template must allow them.
	// +kubebuilder:validation:MaxItems=64
	Capabilities []string `json:"capabilities,omitempty"`
	// WithoutDefaults leaves the template's default grants out.
	WithoutDefaults bool `json:"withoutDefaults,omitempty"`
	// Public makes the gateway let anybody reach the template's public ports.
	Public bool `json:"public,omitempty"`

	// TimeoutSeconds, if set, ends or suspends the sandbox that long after it last started, resumed or was renewed.
	// +kubebuilder:validation:Minimum=1
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// SuspendOnTimeout suspends the sandbox at its timeout instead of deleting it.
	SuspendOnTimeout bool `json:"suspendOnTimeout,omitempty"`
	// WakeAfterTimeout makes the gateway resume the sandbox on its next use, if its timeout has suspended it.
	WakeAfterTimeout bool `json:"wakeAfterTimeout,omitempty"`
	// RenewOnUse makes the gateway renew the timeout while the sandbox is in use.
	RenewOnUse bool `json:"renewOnUse,omitempty"`
	// ResumeOnUse makes the gateway resume a suspended sandbox when a request for it arrives.
	ResumeOnUse bool `json:"resumeOnUse,omitempty"`
	// StartTimeoutSeconds, if set, fails the sandbox if its first pod is not running within that time.
	// +kubebuilder:validation:Minimum=1
	StartTimeoutSeconds int32 `json:"startTimeoutSeconds,omitempty"`
}

// SandboxStatus is the observed state of a sandbox.
type SandboxStatus struct {
	// The phases are Pending, Running, Suspending, Suspended, Resuming and Failed.
	Progress `json:",inline"`

	Origin *Origin `json:"origin,omitempty"`
	// Parent names the sandbox whose snapshot this one has started from. Both may be gone by now.
	Parent string `json:"parent,omitempty"`
	// Warm names the snapshot that the sandbox starts from, if its template starts warm.
	Warm string `json:"warm,omitempty"`
	// Defaults are the template's default grants, as they were when the sandbox started.
	Defaults []string `json:"defaults,omitempty"`
	// Granted lists the grants that are in force.
	Granted []string `json:"granted,omitempty"`
	// Life is the number of the sandbox's current pod or, if it has none, of its next pod.
	Life int32 `json:"life,omitempty"`
	// Node names the node that runs the sandbox's pod.
	Node string `json:"node,omitempty"`
	// Pod is the name of the sandbox's pod, while it runs. That may have been a standby pod.
	Pod string `json:"pod,omitempty"`
	// Started is when the sandbox's current pod began to run.
	Started *metav1.Time `json:"started,omitempty"`
	// Saved is the snapshot that the sandbox will resume from.
	Saved *Stored `json:"saved,omitempty"`
	// Obsolete lists the snapshots that the sandbox has resumed from and that have not been removed yet.
	Obsolete []Stored `json:"obsolete,omitempty"`
	// Rollback is the result of the latest rollback.
	Rollback *RollbackResult `json:"rollback,omitempty"`
}

// Origin holds what a sandbox took from its template. Its snapshots and their children inherit it.
type Origin struct {
	Template string `json:"template"`
	// Built is the name of the template that a key has built under that one, if the sandbox comes from such.
	Built   string `json:"built,omitempty"`
	Machine `json:",inline"`
}

// CreatedAnnotation holds the time at which a sandbox was created, because a creationTimestamp has only seconds.
const CreatedAnnotation = Group + "/created"

// MarkCreated notes the present time in a sandbox that is about to be created.
func (s *Sandbox) MarkCreated() {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, CreatedAnnotation, time.Now().UTC().Format(metav1.RFC3339Micro))
}

// Created returns when the sandbox was created, as exactly as that is known.
func (s *Sandbox) Created() time.Time {
	if exact, err := time.Parse(metav1.RFC3339Micro, s.Annotations[CreatedAnnotation]); err == nil {
		return exact
	}
	return s.CreationTimestamp.Time
}

// StartsFrom returns the name of the snapshot that the sandbox starts from, or "" for a cold start.
func (s *Sandbox) StartsFrom() string { return cmp.Or(s.Spec.Snapshot, s.Status.Warm) }

// PodName returns the name by which nodes know the sandbox's current pod or, if it has none, its next
// pod. That is also the pod's own name, unless it was a standby pod.
func (s *Sandbox) PodName() string { return fmt.Sprint(s.Name, "-", s.Status.Life) }

var podName = regexp.MustCompile(`^(.+)-[0-9]+$`)

// SandboxInPodName returns the name of the sandbox whose PodName this would be, or "".
func SandboxInPodName(pod string) string {
	if match := podName.FindStringSubmatch(pod); match != nil {
		return match[1]
	}
	return ""
}

// SuspendName returns the name of the snapshot to which the sandbox's current pod is suspended.
func (s *Sandbox) SuspendName() string { return fmt.Sprintf("sandbox-%s-%d", s.UID, s.Status.Life) }

// WakesOnUse reports whether a use of the sandbox resumes it, if it is suspended.
func (s *Sandbox) WakesOnUse() bool {
	by := s.Spec.SuspendedBy
	return s.Spec.ResumeOnUse || by == ByNode || by == ByTimeout && s.Spec.WakeAfterTimeout
}

// Wanted lists the grants that the spec asks for, sorted.
func (s *Sandbox) Wanted() []string {
	grants := slices.Clone(s.Spec.Capabilities)
	if !s.Spec.WithoutDefaults {
		grants = append(grants, s.Status.Defaults...)
	}
	slices.Sort(grants)
	return slices.Compact(grants)
}

// Deadline returns when a running sandbox times out. ok is false if it has no timeout.
func (s *Sandbox) Deadline() (deadline time.Time, ok bool) {
	from := s.CreationTimestamp.Time
	for _, t := range []*metav1.Time{s.Status.Since, s.Spec.RenewedAt} {
		if t != nil && t.After(from) {
			from = t.Time
		}
	}
	// Kubernetes rounds these times down to whole seconds, so one second is added.
	return from.Add(time.Duration(s.Spec.TimeoutSeconds)*time.Second + time.Second), s.Spec.TimeoutSeconds > 0
}
