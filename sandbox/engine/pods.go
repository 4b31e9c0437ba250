package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// ContainerName is the name of a sandbox's only container.
const ContainerName = "sandbox"

// PodRunner manages the pod of a sandbox, which nodes know by the sandbox's PodName.
type PodRunner interface {
	Get(context.Context, *api.Sandbox) (PodStatus, error)
	// Create may return before the pod runs. from is nil for a cold start.
	Create(ctx context.Context, s *api.Sandbox, from *api.Stored) error
	// Delete reports whether nothing is left of the pod.
	// It does not give the pod the time to suspend itself.
	Delete(context.Context, *api.Sandbox) (gone bool, err error)
	// Concurrency returns the limit on concurrent starts of pods, which is also that on concurrent saves.
	Concurrency(context.Context) int
	// Absence says why a node takes no pods, such as "is cordoned". It returns "" if the node does.
	Absence(ctx context.Context, node string) string
}

// An imageChooser is a PodRunner that may create a pod before it knows the pod's node.
type imageChooser interface {
	// ChooseImage gives a pod an image that its node has. That node must have the snapshot.
	ChooseImage(ctx context.Context, s *api.Sandbox, from *api.Stored) error
}

// PodState says how far a pod has come.
type PodState int

// The states, in their order.
const (
	Absent PodState = iota
	Starting
	Started
	// Stopping means that the pod has been evicted or deleted, but has not ended yet.
	Stopping
	Ended
)

// PodStatus describes a sandbox's pod.
type PodStatus struct {
	State PodState
	// Name is the pod's own name. Standby is true if the pod was made as a standby pod.
	Name    string
	Standby bool
	// Node is empty until the pod has been scheduled.
	Node string
	// Message says what the pod is waiting for, or why it has ended.
	Message string
	// Created is when the pod was asked for. It is needed only while the pod is Starting.
	Created time.Time
	// Unschedulable is true if no node can take the pod for now.
	Unschedulable bool
	// Crowded is true if that is for lack of room.
	Crowded bool
	// Rejected is true for a pod that has ended because its node would not start it.
	Rejected bool
	// Draining is true if the pod's node is cordoned, and Unreachable if it is not ready.
	Draining, Unreachable bool
	// CPU is the same for nodes that can restore each other's snapshots.
	CPU string
}

// failed reports whether a pod that nobody has used has ended for a reason that another would meet too.
func (p PodStatus) failed() bool { return p.State == Ended && !p.Standby && !p.Rejected }

// Annotations returns the annotations of a sandbox's pod. from is nil for a cold start.
func Annotations(s *api.Sandbox, from *api.Stored) map[string]string {
	values := map[string]string{
		"capabilities": strings.Join(s.Status.Granted, ","),
		"suspend-to":   s.SuspendName(),
	}
	if s.Status.Saved != nil {
		values["resume-from"] = from.Name
	} else if from != nil {
		values["restore-from"] = from.Name
	}
	return podAnnotations(s.Status.Origin.Machine, values)
}

// StandbyAnnotations returns the annotations of a template's standby pod.
func StandbyAnnotations(t *api.SandboxTemplate) map[string]string {
	annotations := podAnnotations(t.Spec.Machine, map[string]string{"standby": "true"})
	annotations[api.TemplateAnnotation] = t.Name
	return annotations
}

// StandbyName returns a new name for a standby pod. It ends with a letter, unlike any PodName.
func StandbyName() string { return fmt.Sprintf("standby-%.10sx", strings.ToLower(rand.Text())) }

// podAnnotations adds a machine's settings to the runtime's annotations, which values has without their prefix.
func podAnnotations(machine api.Machine, values map[string]string) map[string]string {
	values["identity"] = "spiffe"
	if machine.VirtBackend != "" {
		values["virt-backend"] = machine.VirtBackend
	}
	if machine.CPUs > 0 {
		values["cpu"] = fmt.Sprint(machine.CPUs)
	}
	if request, _ := machine.Memory.Bytes(); request >= quantity.MiB {
		values["memory-request"] = fmt.Sprintf("%dKi", request/quantity.KiB)
	}
	annotations := map[string]string{}
	for key, value := range values {
		annotations["dev.edera/"+key] = value
	}
	return annotations
}
