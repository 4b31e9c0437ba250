package controller

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

// permanentReasons lists the reasons for a waiting container that will not go away by themselves.
var permanentReasons = []string{"ErrImageNeverPull", "InvalidImageName"}

// passingErrors are in the message of a CreateContainerError that the kubelet's next attempt can get past.
// A node that is busy or restarting is slow, and containerd keeps a name until it has undone a slow attempt.
var passingErrors = []string{
	"deadline exceeded", "DeadlineExceeded", "context canceled", "failed to reserve container name",
	"connection refused", "connection error", "error reading from server", "unavailable", "no space left on device",
}

// stuck reports whether a container will wait for ever.
func stuck(waiting *corev1.ContainerStateWaiting) bool {
	passing := slices.ContainsFunc(passingErrors, func(text string) bool { return strings.Contains(waiting.Message, text) })
	if waiting.Reason == "CreateContainerError" {
		return !passing
	}
	return slices.Contains(permanentReasons, waiting.Reason)
}

// describe translates the status of a pod.
func describe(pod *corev1.Pod) engine.PodStatus {
	result := engine.PodStatus{
		State:   engine.Starting,
		Name:    pod.Name,
		Standby: pod.Labels[api.StandbyLabel] != "",
		Node:    pod.Spec.NodeName,
		Message: "waiting for pod " + pod.Name,
		Created: pod.CreationTimestamp.Time,
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			result.Message = c.Message
			result.Unschedulable = true
			result.Crowded = strings.Contains(c.Message, "Insufficient") || strings.Contains(c.Message, "Too many pods")
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		switch state := c.State; {
		case c.Name != engine.ContainerName:
		case state.Running != nil:
			result.State, result.Message = engine.Started, ""
		case state.Terminated != nil:
			ended := state.Terminated
			result.State = engine.Ended
			result.Message = fmt.Sprintf("%s, with the status %d %s", ended.Reason, ended.ExitCode, ended.Message)
		case state.Waiting != nil && strings.Contains(state.Waiting.Message, undecidedImage):
			// This may still be the status for a moment after the image has been chosen.
			result.Message = "its node is fetching the snapshot"
		case state.Waiting != nil:
			detail := cmp.Or(state.Waiting.Message, "see the events of pod "+pod.Name)
			result.Message = state.Waiting.Reason + ": " + detail
			if stuck(state.Waiting) {
				result.State = engine.Ended
			}
		}
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed && (result.State != engine.Ended || pod.Status.Message != ""):
		result.State, result.Message = engine.Ended, pod.Status.Message
		// The scheduler's picture of a node lags, as when its store has just filled.
		result.Rejected = strings.HasPrefix(pod.Status.Message, "Pod was rejected")
	case pod.DeletionTimestamp != nil && result.State != engine.Ended:
		result.State, result.Message = engine.Stopping, "it was deleted"
	}
	return result
}
