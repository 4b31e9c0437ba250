package controller

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/podspec"
)

// The API server gives the refusals of its admission plugins no reasons of their own, so their texts are matched.

// submit creates the pod of a sandbox, or a standby pod.
func (p pods) submit(ctx context.Context, pod *corev1.Pod) error {
	err := p.create(ctx, pod)
	if problem.Denied.Is(err) && podspec.MeetQuota(pod, err) {
		err = p.create(ctx, pod)
	}
	if problem.Denied.Is(err) && strings.Contains(err.Error(), "violates PodSecurity") && isPrivileged(pod) {
		return fmt.Errorf("a template with privileged needs a namespace whose Pod Security level is privileged: %w", err)
	}
	return err
}

// create creates any pod. It fails with engine.ErrNoQuota if the pod may be admitted later.
func (p pods) create(ctx context.Context, pod *corev1.Pod) error {
	err := cluster.Translate(p.Client.Create(ctx, pod))
	if !problem.Denied.Is(err) {
		return err
	}
	switch text := err.Error(); {
	case strings.Contains(text, "exceeded quota"):
		return fmt.Errorf("%w: %w", engine.ErrNoQuota, err)
	case strings.Contains(text, "status unknown for quota"), strings.Contains(text, "error looking up service account"):
		// Kubernetes has yet to set up a new namespace or quota.
		return problem.Unavailable.Errorf("%w", err)
	}
	return err
}

func isPrivileged(pod *corev1.Pod) bool {
	privileged := pod.Spec.Containers[0].SecurityContext.Privileged
	return privileged != nil && *privileged
}
