package engine

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/edera-shim/edera/internal/quantity"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// ContainerName is the name of a sandbox's only container.
const ContainerName = "sandbox"

// PodRunner manages the pod of a sandbox, whose name is the sandbox's PodName.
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
	// Node is empty until the pod has been scheduled.
	Node string
	// Message says what the pod is waiting for, or why it has ended.
	Message string
	// Created is when the pod was asked for. It is needed only while the pod is Starting.
	Created time.Time
	// Unschedulable is true if no node can take the pod for now.
	Unschedulable bool
	// Draining is true if the pod's node is cordoned.
	Draining bool
}

// Annotations returns the annotations of a sandbox's pod. from is nil for a cold start.
func Annotations(s *api.Sandbox, from *api.Stored) map[string]string {
	machine := s.Status.Origin.Machine
	values := map[string]string{
		"identity":     "spiffe",
		"capabilities": strings.Join(s.Status.Granted, ","),
		"suspend-to":   s.SuspendName(),
	}
	if s.Status.Saved != nil {
		values["resume-from"] = from.Name
	} else if from != nil {
		values["restore-from"] = from.Name
	}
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
