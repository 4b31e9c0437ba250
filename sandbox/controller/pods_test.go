package controller

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/sandbox/podspec"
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

func TestASlowCreationIsNotFinal(t *testing.T) {
	for message, want := range map[string]engine.PodState{
		"context deadline exceeded": engine.Starting,
		`failed to reserve container name "sandbox": name is reserved for "3f9c"`: engine.Starting,
		"failed to generate container spec: no such user":                         engine.Ended,
	} {
		var pod corev1.Pod
		waiting := &corev1.ContainerStateWaiting{Reason: "CreateContainerError", Message: message}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: engine.ContainerName, State: corev1.ContainerState{Waiting: waiting}}}
		assert.Equal(t, "the state after "+message, describe(&pod).State, want)
	}
}

func TestASandboxWaitsForQuota(t *testing.T) {
	s := newSite(t, "")
	s.add(&api.SandboxTemplate{}, "{metadata: {name: base}, spec: {image: image}}")
	sandbox := &api.Sandbox{}
	s.add(sandbox, "{metadata: {name: agent}, spec: {template: base}}")
	s.refuse = func(*corev1.Pod) error {
		return apierrors.NewForbidden(corev1.Resource("pods"), "agent-0", errors.New("exceeded quota: compute"))
	}
	_, err := s.engine.Sandboxes()(t.Context(), "default", "agent")
	assert.Fails(t, err, "exceeded quota")
	s.reload(sandbox)
	state, reason := sandbox.State()
	assert.Equal(t, "the state", state, api.StatePending)
	assert.Contains(t, "the reason", reason, "exceeded quota: compute")

	s.refuse = func(*corev1.Pod) error { return nil }
	assert.Must(s.engine.Sandboxes()(t.Context(), "default", "agent"))(t)
	s.reload(sandbox)
	assert.Equal(t, "the message once there is room", sandbox.Status.Message, "waiting for pod agent-0")
}

func TestATemplatesSettingsReachItsPods(t *testing.T) {
	var template api.SandboxTemplate
	assert.Check(t, yaml.UnmarshalStrict([]byte(`
spec:
  image: image
  virtBackend: pvh
  pod:
    labels: {team: search}
    nodeSelector: {pool: agents, `+api.RuntimeLabel+`: "false"}
    tolerations: [{key: spot, operator: Exists}]
    priorityClassName: batch
    imagePullSecrets: [{name: pull}]
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [west]}]}]
    volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
    volumeMounts: [{name: models, mountPath: /models}]`), &template))
	s := &api.Sandbox{Status: api.SandboxStatus{Origin: &api.Origin{Machine: template.Spec.Machine}}}
	restored := pods{}.pod(s, &api.Stored{Nodes: []string{"home"}, Reference: "pushed", CPU: "kind"}, "image")
	for _, pod := range []*corev1.Pod{pods{}.pod(s, nil, "image"), podspec.Standby(&template, ""), restored} {
		spec := pod.Spec
		assert.Equal(t, "the label", pod.Labels["team"], "search")
		assert.Equal(t, "the selector", spec.NodeSelector, map[string]string{"pool": "agents", api.RuntimeLabel: "true", api.PVHLabel: "true"})
		assert.Equal(t, "the tolerations", len(spec.Tolerations), 3)
		assert.Equal(t, "the priority", spec.PriorityClassName, "batch")
		assert.Equal(t, "the pull secret", spec.ImagePullSecrets[0].Name, "pull")
		assert.Equal(t, "the claim", *spec.Volumes[0].PersistentVolumeClaim, corev1.PersistentVolumeClaimVolumeSource{ClaimName: "models", ReadOnly: true})
		assert.Equal(t, "the mount", spec.Containers[0].VolumeMounts, []corev1.VolumeMount{{Name: "models", MountPath: "/models", ReadOnly: true}})
		for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			assert.Equal(t, "the first requirement of a term", term.MatchExpressions[0].Key, "zone")
		}
	}
	assert.Equal(t, "the terms of a restored pod", len(restored.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms), 2)

	plain := template.Spec.Machine
	plain.Pod = nil
	assert.Equal(t, "whether a standby pod without the settings would do", engine.Shape(plain) == engine.Shape(template.Spec.Machine), false)
}

func TestARecordCannotMountASecret(t *testing.T) {
	s := newSite(t, "")
	s.add(&api.SandboxTemplate{}, "{metadata: {name: base}, spec: {image: image, pod: {labels: {team: search}}}}")
	sandbox := &api.Sandbox{}
	s.add(sandbox, `{metadata: {name: agent, annotations: {sandbox.edera.dev/record: '{"version": 1, "namespace": "default", "name": "agent",
		"phase": "Suspended", "stored": {"name": "sandbox-1", "nodes": ["a"], "taken": "2026-01-01T00:00:00.000000Z"},
		"origin": {"template": "base", "image": "image", "pod": {"volumes": [{"name": "v", "secret": {"secretName": "admin"}}]}}}'}},
		spec: {template: base, suspended: true}}`)
	assert.Must(s.engine.Sandboxes()(t.Context(), "default", "agent"))(t)
	s.reload(sandbox)
	assert.Equal(t, "the pod's settings", *sandbox.Status.Origin.Pod, api.PodSettings{Labels: map[string]string{"team": "search"}})
}

func TestASandboxWhosePodIsRejectedGetsAnother(t *testing.T) {
	s := newSite(t, "")
	s.add(&api.SandboxTemplate{}, "{metadata: {name: base}, spec: {image: image}}")
	sandbox := &api.Sandbox{}
	s.add(sandbox, "{metadata: {name: agent}, spec: {template: base}}")
	assert.Must(s.engine.Sandboxes()(t.Context(), "default", "agent"))(t)
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent-0"}}
	s.reload(pod)
	pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Message: "Pod was rejected: The node had condition: [DiskPressure]."}
	assert.Check(t, s.Client.Status().Update(t.Context(), pod))
	for range 2 {
		assert.Must(s.engine.Sandboxes()(t.Context(), "default", "agent"))(t)
	}
	rejected := pod.UID
	assert.Equal(t, "whether it has another pod", s.reload(pod) && pod.UID != rejected, true)
	s.reload(sandbox)
	assert.Equal(t, "the phase", sandbox.Status.Phase, api.Pending)
}
