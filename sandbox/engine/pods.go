package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/edera-shim/edera/host/config"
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
	Delete(context.Context, *api.Sandbox) (gone bool, err error)
}

// PodState says how far a pod has come.
type PodState int

// The states, in their order.
const (
	Absent PodState = iota
	Starting
	Started
	Ended
)

// PodStatus describes a sandbox's pod.
type PodStatus struct {
	State PodState
	// Node is empty until the pod has been scheduled.
	Node string
	// Message says what the pod is waiting for, or why it has ended.
	Message string
	// Draining is true if the pod's node is cordoned.
	Draining bool
}

// Annotations returns the annotations of a sandbox's pod. from is nil for a cold start.
func Annotations(s *api.Sandbox, from *api.Stored) map[string]string {
	machine := s.Status.Origin.Machine
	values := map[string]string{"identity": "spiffe", "capabilities": strings.Join(s.Status.Granted, ",")}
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
	if request, _ := machine.Memory.Bytes(); request >= config.MinZoneMemory {
		values["initial-memory-request"] = string(machine.Memory.Request)
	}
	annotations := map[string]string{}
	for key, value := range values {
		annotations["dev.edera/"+key] = value
	}
	return annotations
}
