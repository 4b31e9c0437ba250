package controller

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
)

// The API server gives the refusals of its admission plugins no reasons of their own, so their texts are matched.

// A sandbox whose template has no cpus names CPU only where a quota insists. It then asks for these.
const (
	cpuRequest = "100m"
	cpuLimit   = "1"
)

// submit creates the pod of a sandbox, or a standby pod.
func (p pods) submit(ctx context.Context, pod *corev1.Pod) error {
	err := p.create(ctx, pod)
	if problem.Denied.Is(err) && wantsCPU(err.Error()) {
		resources := pod.Spec.Containers[0].Resources
		resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpuRequest)
		resources.Limits[corev1.ResourceCPU] = resource.MustParse(cpuLimit)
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

// wantsCPU reports whether a quota has refused a pod because it names no CPU.
func wantsCPU(refusal string) bool {
	_, missing, _ := strings.Cut(refusal, "must specify")
	return strings.Contains(missing, "cpu for:")
}

func isPrivileged(pod *corev1.Pod) bool {
	privileged := pod.Spec.Containers[0].SecurityContext.Privileged
	return privileged != nil && *privileged
}
