// Package v1alpha1 has the resources of sandbox.edera.dev. Kubernetes keeps them
// in a cluster, and package store on a single node.
//
// +kubebuilder:object:generate=true
// +groupName=sandbox.edera.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the name of the API group.
const Group = "sandbox.edera.dev"

// GroupVersion is that of this package.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

const (
	// Finalizer holds an object until what it has on nodes is gone.
	Finalizer = Group + "/cleanup"
	// SandboxLabel has, on a pod, the name of its sandbox.
	SandboxLabel = Group + "/sandbox"
	// KeyLabel names the APIKey whose limits an object counts against.
	KeyLabel = Group + "/key"
	// ForkLabel names the Fork that has made a sandbox or a snapshot.
	ForkLabel = Group + "/fork"
	// CopiesAnnotation lists the nodes that may have pulled a snapshot.
	CopiesAnnotation = Group + "/copies"

	// RuntimeLabel is "true" on the nodes that serve the node API.
	RuntimeLabel = Group + "/runtime"
	// CPULabel is the same on nodes that can restore each other's snapshots.
	CPULabel = Group + "/cpu"
	// AddressAnnotation has the HOST:PORT of a node's API, where that is not the usual one.
	AddressAnnotation = Group + "/address"
)

// The types of condition.
const (
	// Ready is true for a sandbox that runs, a snapshot that can be started, and
	// a capability that the nodes have.
	Ready = "Ready"
	// Durable is true for a snapshot or a suspended sandbox that is in the registry.
	Durable = "Durable"
	// Complete is true for a fork or a session that has ended well.
	Complete = "Complete"
	// Stalled is present while a step keeps failing. Its reason is the kind of the error.
	Stalled = "Stalled"
)

// Phase says where an object stands.
type Phase string

// The phases. Each kind has some of them.
const (
	Pending    Phase = "Pending"
	Running    Phase = "Running"
	Suspending Phase = "Suspending"
	Suspended  Phase = "Suspended"
	Resuming   Phase = "Resuming"
	Saving     Phase = "Saving"
	Saved      Phase = "Saved"
	Succeeded  Phase = "Succeeded"
	Failed     Phase = "Failed"
)

// Progress is what the status of each kind begins with.
type Progress struct {
	Phase Phase `json:"phase,omitempty"`
	// Since is when the phase began.
	Since *metav1.Time `json:"since,omitempty"`
	// Reason is the kind of the error that has led to Failed.
	Reason string `json:"reason,omitempty"`
	// Message says why it has failed, or what it is waiting for.
	Message string `json:"message,omitempty"`
	// ObservedGeneration is the last one whose spec has been carried out.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Object is any of the resources.
// +kubebuilder:object:generate=false
type Object interface {
	metav1.Object
	runtime.Object
}

// Reconciled is a resource with a Progress.
// +kubebuilder:object:generate=false
type Reconciled interface {
	Object
	Progress() *Progress
}

// AddToScheme registers the resources.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&Sandbox{}, &SandboxList{}, &SandboxTemplate{}, &SandboxTemplateList{}, &SandboxSession{}, &SandboxSessionList{},
		&Snapshot{}, &SnapshotList{}, &Fork{}, &ForkList{}, &Capability{}, &CapabilityList{}, &APIKey{}, &APIKeyList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
