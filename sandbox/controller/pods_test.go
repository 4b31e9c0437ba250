package controller

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
)

func TestAPodOutlastsANodeThatIsNotReady(t *testing.T) {
	s := &api.Sandbox{Status: api.SandboxStatus{Origin: &api.Origin{}}}
	var tolerated []string
	for _, toleration := range (pods{}).pod(s, nil, "image").Spec.Tolerations {
		if toleration.Effect == corev1.TaintEffectNoExecute && toleration.TolerationSeconds == nil {
			tolerated = append(tolerated, toleration.Key)
		}
	}
	assert.Equal(t, "the taints that it tolerates for ever", tolerated,
		[]string{"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"})
}

func TestDescribe(t *testing.T) {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	missing := func(image string) corev1.ContainerState {
		message := `Container image "` + image + `" is not present with pull policy of Never`
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImageNeverPull", Message: message}}
	}
	for name, c := range map[string]struct {
		container corev1.ContainerState
		deleted   bool
		want      engine.PodState
	}{
		"running":                {running, false, engine.Started},
		"evicted":                {running, true, engine.Stopping},
		"deleted before it runs": {corev1.ContainerState{}, true, engine.Stopping},
		"exited":                 {corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}, false, engine.Ended},
		"without its image":      {missing("image"), false, engine.Ended},
		"before the choice":      {missing(undecidedImage), false, engine.Starting},
	} {
		var pod corev1.Pod
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: engine.ContainerName, State: c.container}}
		if c.deleted {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		assert.Equal(t, "the state of a pod that is "+name, describe(&pod).State, c.want)
	}
}
