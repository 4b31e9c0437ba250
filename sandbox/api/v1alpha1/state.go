package v1alpha1

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
)

// State is what a sandbox is to its users. It follows from what has happened, and never
// from what was only asked for.
type State string

// The states.
const (
	// StatePending means that the sandbox cannot be used yet, or for the time being.
	StatePending   State = "pending"
	StateRunning   State = "running"
	StateSuspended State = "suspended"
	StateFailed    State = "failed"
)

// State returns the sandbox's state. The reason says why it has failed or what it waits
// for, and is empty if it is at rest.
func (s *Sandbox) State() (state State, reason string) {
	status := s.Status
	if status.Phase == Failed {
		return StateFailed, status.Message
	}
	if away := meta.FindStatusCondition(status.Conditions, Away); away != nil {
		return StatePending, away.Message
	}
	obstacle := status.Message
	if stalled := meta.FindStatusCondition(status.Conditions, Stalled); stalled != nil {
		obstacle = stalled.Message
	}
	doing := func(activity string) string {
		if obstacle == "" {
			return activity
		}
		return activity + ": " + obstacle
	}
	switch phase := status.Phase; {
	case phase == Running && s.RollingBack():
		return StateRunning, doing("it is being rolled back")
	case phase == Running && !s.Spec.Suspended:
		return StateRunning, ""
	case phase == Running, phase == Suspending && status.Saved.Taken == nil:
		return StateRunning, doing("it is being suspended")
	case phase == Suspending:
		return StatePending, doing("it has been saved, and is being suspended")
	case phase == Suspended && s.Spec.Suspended:
		return StateSuspended, ""
	case phase == Suspended, phase == Resuming:
		return StatePending, doing("it is being resumed")
	default:
		return StatePending, doing("it is starting")
	}
}

// Reached reports whether the sandbox is in a phase, and stays there under its current spec.
// The phase alone may be from before the latest change of the spec.
func (s *Sandbox) Reached(phase Phase) bool {
	ready := meta.FindStatusCondition(s.Status.Conditions, Ready)
	return s.Status.Phase == phase && ready != nil && ready.ObservedGeneration == s.Generation
}

// EndOf returns why an object has ended, or "" if it has not. An object that has ended
// remains until the nodes have freed what it used.
func EndOf(o Object) string {
	cause := o.GetAnnotations()[EndedAnnotation]
	if o.GetDeletionTimestamp() == nil {
		return cause
	}
	if _, ok := o.(*Sandbox); ok {
		return cmp.Or(cause, "it was killed")
	}
	return cmp.Or(cause, "it was deleted")
}

// OfBuild reports whether a sandbox or a snapshot belongs to a build, and so is hidden from keys.
func OfBuild(o Object) bool { return o.GetLabels()[BuildLabel] != "" }
