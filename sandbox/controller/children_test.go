package controller

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/enginetest"
	"github.com/edera-shim/edera/shim/plan"
)

const parentPod = `
metadata:
  name: web-abc
  labels: {app: web, pod-template-hash: abc}
  annotations: {dev.edera/capabilities: "github,index", dev.edera/identity: spiffe}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: owner, controller: true}]
spec:
  runtimeClassName: edera
  nodeName: a
  containers: [{name: app, image: "web:1", volumeMounts: [{name: data, mountPath: /data, readOnly: true}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`

func (s *site) parent(replace ...string) {
	pod := &corev1.Pod{}
	s.add(pod, strings.NewReplacer(replace...).Replace(parentPod))
	s.setPhase(pod, corev1.PodRunning)
	s.nodes["a"].Pods[pod.Name] = &enginetest.Pod{}
}

func (s *site) fork(spec string) *api.Fork {
	f := &api.Fork{}
	s.add(f, "{metadata: {name: branch}, spec: {pod: web-abc, count: 2, "+spec+"}}")
	s.work()
	s.reload(f)
	return f
}

func TestAForkOfAPodMakesPods(t *testing.T) {
	s := newSite(t, "")
	s.parent()
	f := s.fork("child: {capabilities: [index]}")
	assert.Equal(t, "the phase while the children start", f.Status.Phase, api.Running)
	stored := s.snapshots()[0].Status.Stored.Name
	for _, name := range f.ChildNames() {
		child := &corev1.Pod{}
		child.Namespace, child.Name = "default", name
		assert.Equal(t, "whether the child exists", s.reload(child), true)
		assert.Equal(t, "its labels", child.Labels, map[string]string{"app": "web", api.ForkLabel: "branch"})
		assert.Equal(t, "its owners", child.OwnerReferences, nil)
		assert.Equal(t, "its snapshot", child.Annotations[plan.RestoreFrom], stored)
		assert.Equal(t, "its grants", child.Annotations[plan.Capabilities], "index")
		terms := child.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		assert.Equal(t, "the nodes that it may have", terms[0].MatchFields[0].Values, []string{"a"})
		s.setPhase(child, corev1.PodRunning)
	}
	s.work()
	s.reload(f)
	assert.Equal(t, "the phase", f.Status.Phase, api.Succeeded)
	assert.Equal(t, "the snapshots on the node", len(s.nodes["a"].Snapshots), 0)
}

func TestForksOfPodsThatAreRefused(t *testing.T) {
	for _, c := range []struct{ old, replacement, spec, want string }{
		{", readOnly: true", "", "", `the writable volume "data"`},
		{"ReplicaSet", "DaemonSet", "", "would adopt the children"},
		{"runtimeClassName: edera", "", "", "does not have the RuntimeClass"},
		{"app: web", "sandbox.edera.dev/sandbox: a", "", "belongs to a sandbox"},
		{"name: web-abc", "name: other", "", "not found"},
		{"", "", "child: {capabilities: [database]}", `does not have the capability "database"`},
		{"", "", "child: {env: {A: b}}", "nothing in child but capabilities"},
	} {
		s := newSite(t, "")
		s.parent(c.old, c.replacement)
		f := s.fork(c.spec)
		assert.Equal(t, "the phase", f.Status.Phase, api.Failed)
		assert.Contains(t, "the message", f.Status.Message, c.want)
		assert.Equal(t, "the number of Snapshots", len(s.snapshots()), 0)
	}
}

func TestAPodsSnapshotReachesTheNodeOfAPodThatNamesIt(t *testing.T) {
	s := newSite(t, "registry.invalid/states")
	s.parent()
	s.add(&api.Snapshot{}, "{metadata: {name: before}, spec: {pod: web-abc}}")
	s.add(&corev1.Pod{}, `{metadata: {name: copy, annotations: {dev.edera/restore-from: before}},
		spec: {runtimeClassName: edera, nodeName: b}, status: {phase: Pending}}`)
	s.work()
	assert.Equal(t, "whether the node has it", s.nodes["b"].Snapshots[s.snapshots()[0].Status.Stored.Name], true)
}

func TestNoSandboxStartsFromAPodsSnapshot(t *testing.T) {
	s := newSite(t, "")
	s.parent()
	s.add(&api.Snapshot{}, "{metadata: {name: before}, spec: {pod: web-abc}}")
	s.work()
	sandbox := &api.Sandbox{}
	s.add(sandbox, "{metadata: {name: thief}, spec: {snapshot: before}}")
	assert.Must(s.engine.Sandboxes()(t.Context(), "default", "thief"))(t)
	s.reload(sandbox)
	assert.Contains(t, "the message", sandbox.Status.Message, "is of an ordinary pod")
}
