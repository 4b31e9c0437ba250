// Package v1alpha1 defines the resources of sandbox.edera.dev. In a cluster,
// Kubernetes keeps them. On a single node, package resource does.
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

// GroupVersion is the API group and version of these resources.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

const (
	// Finalizer delays an object's deletion until its pods and snapshots have left the nodes.
	Finalizer = Group + "/cleanup"
	// SandboxLabel is a label of a pod. It names the pod's sandbox, and is empty on a standby pod.
	SandboxLabel = Group + "/sandbox"
	// StandbyLabel is on a pod that was made as a standby pod. Pods with the same value are interchangeable.
	StandbyLabel = Group + "/standby"
	// TemplateAnnotation names the template for which such a pod was made.
	TemplateAnnotation = Group + "/template"
	// KeyLabel names the APIKey whose limits an object counts against.
	KeyLabel = Group + "/key"
	// ForkLabel names the Fork that has made a sandbox or a snapshot.
	ForkLabel = Group + "/fork"
	// BuildLabel names the Build that has made a sandbox or a snapshot for its own use. Keys cannot see those.
	BuildLabel = Group + "/build"
	// CopiesAnnotation lists the nodes that may have pulled a snapshot.
	CopiesAnnotation = Group + "/copies"
	// RecordAnnotation holds the part of an object's status that cannot be found again,
	// because a backup of the cluster's resources may drop the status.
	RecordAnnotation = Group + "/record"
	// EndedAnnotation says why the engine deletes an object, such as at its timeout.
	EndedAnnotation = Group + "/ended"

	// RuntimeLabel is "true" on the nodes that are trusted to run zones. The admission plugin
	// NodeRestriction keeps a kubelet from giving its node a label with this prefix.
	RuntimeLabel = "node-restriction.kubernetes.io/edera"
	// CPULabel is the same on nodes that can restore each other's snapshots.
	CPULabel = Group + "/cpu"
	// AddressAnnotation gives the HOST:PORT of a node's API, if it differs from the default.
	AddressAnnotation = Group + "/address"
)

// The types of condition.
const (
	// Ready is true for a sandbox that runs, a snapshot that can be started, and
	// a capability that the nodes have.
	Ready = "Ready"
	// Durable is true for a snapshot or a suspended sandbox that is in the registry.
	Durable = "Durable"
	// Complete is true for a fork, a session or a build that has succeeded.
	Complete = "Complete"
	// Stalled is present while a step keeps failing. Its reason is the kind of the error.
	Stalled = "Stalled"
	// Away is present while the only node that has a sandbox cannot run it or cannot be asked about it.
	Away = "Away"
)

// Ended is the reason of the event that tells why a sandbox or a snapshot is gone.
const Ended = "Ended"

// Phase is the stage that an object has reached.
type Phase string

// The phases. Each kind uses only some of them.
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

// Progress holds the status fields that sandboxes, snapshots, forks, sessions and builds share.
type Progress struct {
	Phase Phase `json:"phase,omitempty"`
	// Since is when the phase began.
	Since *metav1.Time `json:"since,omitempty"`
	// Reason is the kind of the error that has led to Failed.
	Reason string `json:"reason,omitempty"`
	// Message says why the object has failed, or what it is waiting for.
	Message string `json:"message,omitempty"`
	// ObservedGeneration is the latest generation whose spec has been carried out.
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
		&Sandbox{}, &SandboxList{},
		&SandboxTemplate{}, &SandboxTemplateList{},
		&SandboxSession{}, &SandboxSessionList{},
		&Snapshot{}, &SnapshotList{},
		&Fork{}, &ForkList{},
		&Build{}, &BuildList{},
		&Capability{}, &CapabilityList{},
		&APIKey{}, &APIKeyList{},
	)
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
