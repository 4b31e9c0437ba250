package controller

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/assert"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/shim/plan"
)

const keeperPod = `
metadata:
  name: db-0
  annotations: {dev.edera/on-stop: suspend}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: owner, controller: true}]
spec:
  runtimeClassName: edera
  nodeName: a
  terminationGracePeriodSeconds: 30
  containers: [{name: app, image: "db:1", volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
status: {phase: Pending}`

// keeper creates keeperPod, with pairs of texts to replace and their replacements.
func (s *site) keeper(replace ...string) *corev1.Pod {
	pod := &corev1.Pod{}
	s.add(pod, strings.NewReplacer(replace...).Replace(keeperPod))
	return pod
}

func (s *site) ask(topic consult.Topic, pod *corev1.Pod) consult.Answer {
	q := consult.Question{Topic: topic, Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Container: "app"}
	return s.answer(s.Context(), pod.Spec.NodeName, q)
}

// run starts a pod as its shim does, and returns the state that it has gone on from.
func (s *site) run(pod *corev1.Pod) string {
	s.Helper()
	answer := s.ask(consult.Start, pod)
	if answer.Verdict != consult.Yes {
		s.Fatalf("the pod may not start: %+v", answer)
	}
	store := s.nodes[pod.Spec.NodeName].Snapshots
	assert.Equal(s, "whether the node has the state", store[answer.Resume], answer.Resume != "")
	delete(store, answer.Resume)
	s.setPhase(pod, corev1.PodRunning)
	s.work()
	return answer.Resume
}

// suspend deletes a pod and saves it as its shim does. It returns the state's name.
func (s *site) suspend(pod *corev1.Pod) string {
	s.Helper()
	assert.Check(s, s.Client.Delete(s.Context(), pod))
	assert.Equal(s, "whether the signal is a stop", s.ask(consult.Signal, pod), yes)
	state := plan.StateName(string(pod.UID))
	s.nodes[pod.Spec.NodeName].Snapshots[state] = true
	return state
}

func (s *site) stop(pod *corev1.Pod) string {
	s.Helper()
	state := s.suspend(pod)
	s.setPhase(pod, corev1.PodFailed)
	s.work()
	assert.Equal(s, "whether the stopped pod is left", s.reload(pod), false)
	return state
}

// withState returns a site on whose node "a" a pod has been stopped, and that pod's state.
func withState(t *testing.T) (*site, string) {
	s := newSite(t, "")
	first := s.keeper()
	assert.Equal(t, "the first pod's state", s.run(first), "")
	return s, s.stop(first)
}

func (s *site) wantRefusal(pod *corev1.Pod, reason ...string) {
	s.Helper()
	answer := s.ask(consult.Start, pod)
	assert.Equal(s, "the verdict", answer.Verdict, consult.No)
	assert.Contains(s, "the reason", answer.Reason, reason...)
}

func TestAStateGoesFromPodToPod(t *testing.T) {
	s, state := withState(t)
	for range 3 {
		saved := s.snapshots()
		assert.Equal(t, "the number of Snapshots", len(saved), 1)
		assert.Equal(t, "its phase", saved[0].Status.Phase, api.Saved)
		assert.Equal(t, "its owner", saved[0].OwnerReferences[0].UID, "owner")

		next := s.keeper()
		assert.Equal(t, "the next pod's state", s.run(next), state)
		assert.Equal(t, "the number of Snapshots after the thaw", len(s.snapshots()), 0)
		state = s.stop(next)
	}
	s.wantEvent("db-0 StateSaved", "db-0 StateResumed")
}

func TestAStrangerGetsNoneOfAState(t *testing.T) {
	s, state := withState(t)
	stranger := s.keeper("uid: owner", "uid: stranger")
	assert.Equal(t, "the stranger's state", s.run(stranger), "")
	s.wantEvent("db-0 StateNotUsed", "another owner")
	s.stop(stranger)
	assert.Equal(t, "the owner's state", s.run(s.keeper()), state)
}

func TestAPodThatCannotResumeWaitsUntilItsStateIsDeleted(t *testing.T) {
	for reason, change := range map[string][]string{
		"the image of container app":       {"db:1", "db:2"},
		"the mounts of container app":      {"/data}", "/other}"},
		"the volume data":                  {"claimName: data", "claimName: other"},
		"only the node a has the snapshot": {"nodeName: a", "nodeName: b"},
	} {
		s, _ := withState(t)
		saved := s.snapshots()[0]
		next := s.keeper(change...)
		s.wantRefusal(next, reason, "delete the Snapshot "+saved.Name)
		assert.Check(t, s.Client.Delete(t.Context(), &saved))
		assert.Equal(t, "the state after the deletion", s.run(next), "")
		assert.Equal(t, "the snapshots on the node", len(s.nodes["a"].Snapshots), 0)
	}
}

func TestAStateThatItsNodeHasLostIsNotSkipped(t *testing.T) {
	s, state := withState(t)
	delete(s.nodes["a"].Snapshots, state)
	next := s.keeper()
	for range 2 {
		s.wantRefusal(next, "no longer on the node a")
	}
}

func TestAStateMovesThroughTheRegistryAndIsUsedOnce(t *testing.T) {
	s := newSite(t, "registry.invalid/states")
	first := s.keeper()
	s.run(first)
	state := s.suspend(first)
	assert.Equal(t, "the verdict before the push", s.ask(consult.Saved, first).Verdict, consult.Wait)
	s.work()
	assert.Equal(t, "the verdict after the push", s.ask(consult.Saved, first), yes)
	s.setPhase(first, corev1.PodFailed)
	s.work()
	delete(s.nodes, "a")

	// The pod thaws and crashes before the controller has heard of either.
	next := s.keeper("nodeName: a", "nodeName: b")
	for range 2 {
		assert.Equal(t, "the state", s.ask(consult.Start, next).Resume, state)
	}
	delete(s.nodes["b"].Snapshots, state)
	assert.Equal(t, "the answer to its next attempt", s.ask(consult.Start, next), yes)
	assert.Equal(t, "the number of Snapshots", len(s.snapshots()), 0)
}

func TestAStateOutlastsAPodThatNeverThawed(t *testing.T) {
	s, state := withState(t)
	second := s.keeper()
	assert.Equal(t, "the state", s.ask(consult.Start, second).Resume, state)
	assert.Check(t, s.Client.Delete(t.Context(), second))
	s.reload(second)
	second.Status.Phase = corev1.PodFailed
	assert.Check(t, s.Client.Status().Update(t.Context(), second))
	s.work()
	assert.Equal(t, "whether an event says that memory is lost", strings.Contains(fmt.Sprint(s.events), reasonNotSaved), false)
	assert.Equal(t, "the third pod's state", s.run(s.keeper()), state)
}

func TestAPodThatIsNotSavedGetsAnEvent(t *testing.T) {
	s := newSite(t, "")
	pod := s.keeper()
	s.run(pod)
	assert.Check(t, s.Client.Delete(t.Context(), pod))
	s.setPhase(pod, corev1.PodFailed)

	node := s.nodes["a"]
	s.nodes["a"] = nil
	s.work()
	assert.Equal(t, "whether the pod stays while its node cannot be asked", s.reload(pod), true)
	s.nodes["a"] = node
	s.work()
	assert.Equal(t, "whether it stays afterwards", s.reload(pod), false)
	s.wantEvent("db-0 StateNotSaved", "kernel crashed", "terminationGracePeriodSeconds is 30")
}

func TestAStateWhoseOwnerIsGoneLeavesTheNode(t *testing.T) {
	s := newSite(t, "")
	pod := s.keeper()
	s.run(pod)
	s.suspend(pod)
	s.setPhase(pod, corev1.PodFailed)
	assert.Must(s.reconcile(t.Context(), pod.Namespace, pod.Name))(t)
	assert.Check(t, s.Client.Delete(t.Context(), &s.snapshots()[0])) // As the garbage collector does.
	s.work()
	assert.Equal(t, "whether the pod is left", s.reload(pod), false)
	assert.Equal(t, "the snapshots on the node", len(s.nodes["a"].Snapshots), 0)
}

func TestAPodWithoutTheAnnotationVoidsTheState(t *testing.T) {
	s, _ := withState(t)
	s.setPhase(s.keeper("dev.edera/on-stop: suspend", ""), corev1.PodRunning)
	s.work()
	assert.Equal(t, "the number of Snapshots", len(s.snapshots()), 0)
	s.wantEvent("db-0 StateNotUsed", "started without dev.edera/on-stop")
}

func TestPodsThatCannotKeepAStateAreRefused(t *testing.T) {
	s := newSite(t, "")
	s.wantRefusal(s.keeper("StatefulSet", "ReplicaSet"), "its name is random")
	ephemeral := s.keeper("db-0", "db-1", "persistentVolumeClaim: {claimName: data}", "ephemeral: {}")
	s.wantRefusal(ephemeral, `its volume "data" is deleted with the pod`)

	ofAnother := s.keeper("db-0", "db-2")
	ofAnother.Spec.NodeName = "b"
	s.wantRefusal(ofAnother, "no such pod on this node")
}

func TestWhichSignalsAreStops(t *testing.T) {
	const probed = `image: "db:1", livenessProbe: {exec: {command: [check]}}`
	s := newSite(t, "")
	assert.Equal(t, "the signal for a container without a probe", s.ask(consult.Signal, s.keeper()), yes)
	pod := s.keeper("db-0", "db-1", `image: "db:1"`, probed)
	s.run(pod)
	assert.Equal(t, "the signal for one with a probe", s.ask(consult.Signal, pod), no)

	node := &corev1.Node{}
	node.Name = "a"
	s.reload(node)
	healthy := node.Status.Conditions
	for _, c := range []corev1.NodeCondition{{Type: corev1.NodeReady, Status: "False"}, {Type: corev1.NodeMemoryPressure, Status: "True"}} {
		node.Status.Conditions = []corev1.NodeCondition{c}
		if c.Type != corev1.NodeReady {
			node.Status.Conditions = append(node.Status.Conditions, healthy...)
		}
		assert.Check(t, s.Client.Status().Update(t.Context(), node))
		assert.Equal(t, fmt.Sprint("that signal when ", c.Type, " is ", c.Status), s.ask(consult.Signal, pod), yes)
	}
	node.Status.Conditions = healthy
	assert.Check(t, s.Client.Status().Update(t.Context(), node))
	s.suspend(pod)
}
