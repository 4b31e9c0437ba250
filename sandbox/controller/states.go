package controller

// A pod with the annotation plan.OnStop is suspended by its shim when it is stopped. The result is its
// state. This file keeps the account of those:
//
//  1. Before such a pod starts, it gets a finalizer. So no pod of its name can follow it unseen.
//  2. Once it has stopped, its state becomes a Snapshot of its owner, and the finalizer is removed.
//  3. The next pod of the name and the owner is given that Snapshot. See answers.go.
//  4. That pod's shim removes its node's copy before any process runs. So a Snapshot that has been
//     given to a pod is used up if, and only if, that copy is gone.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

// The reasons of the events about a pod's state.
const (
	reasonSaved    = "StateSaved"
	reasonNotSaved = "StateNotSaved"
	reasonResumed  = "StateResumed"
	reasonNotUsed  = "StateNotUsed"
)

// states looks after the ordinary pods that have a state, or start from a Snapshot.
type states struct {
	cluster.Backend
	engine *engine.Engine
}

func keepsState(pod *corev1.Pod) bool { return pod.Annotations[plan.OnStop] == plan.Suspend }

// ownerOf returns the owner to which a pod's state is bound. It is zero for a pod without one.
func ownerOf(pod *corev1.Pod) metav1.OwnerReference {
	if controller := metav1.GetControllerOf(pod); controller != nil {
		return *controller
	}
	if len(pod.OwnerReferences) > 0 {
		return pod.OwnerReferences[0]
	}
	return metav1.OwnerReference{}
}

// statesOf lists the states that pods of this name have left, and that have not ended.
// own has those of the same owner, newest first.
func statesOf(ctx context.Context, from client.Reader, pod *corev1.Pod) (own, others []*api.Snapshot, _ error) {
	var list api.SnapshotList
	err := from.List(ctx, &list, client.InNamespace(pod.Namespace), client.MatchingLabels{api.StateLabel: api.Digest(pod.Name)})
	for i := range list.Items {
		switch s := &list.Items[i]; {
		case s.Spec.Stop == nil || s.Spec.Pod != pod.Name || api.EndOf(s) != "":
		case s.Spec.Stop.OwnerUID == ownerOf(pod).UID:
			own = append(own, s)
		default:
			others = append(others, s)
		}
	}
	slices.SortFunc(own, func(a, b *api.Snapshot) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	return own, others, cluster.Translate(err)
}

// endIfUsed deletes a state that is used up, and reports whether it is. pod is the present one of its name.
func (k states) endIfUsed(ctx context.Context, s *api.Snapshot, pod *corev1.Pod) (used bool, err error) {
	node := s.Annotations[api.GivenToAnnotation]
	if node == "" || s.Status.Stored == nil {
		return false, nil
	}
	saved, err := k.engine.FindOn(ctx, node, s.Namespace, s.Status.Stored.Name)
	if problem.NotFound.Ignore(err) != nil || saved != nil {
		return false, err
	}
	reason, cause := reasonResumed, "the pod has gone on from it"
	if err != nil {
		reason, cause = reasonNotUsed, "the node "+node+", on which it may have been resumed, is gone"
	}
	err = k.end(ctx, s, pod, reason, cause)
	return err == nil, err
}

// end deletes a state, and tells the pod why. That is a warning unless the pod has resumed it.
func (k states) end(ctx context.Context, s *api.Snapshot, pod *corev1.Pod, reason, cause string) error {
	if err := engine.End(ctx, k, s, cause); err != nil {
		return err
	}
	k.engine.Notify(pod, reason != reasonResumed, reason, fmt.Sprintf("the Snapshot %s is deleted, since %s", s.Name, cause))
	return nil
}

// keep makes a Snapshot of the state that a stopped pod has saved, or else tells why there is none.
// It reports whether that is done, which with a registry includes the push.
func (k states) keep(ctx context.Context, pod *corev1.Pod) (done bool, err error) {
	name := pod.Annotations[api.SavedAsAnnotation]
	if name == "" {
		return k.record(ctx, pod)
	}
	var s api.Snapshot
	err = k.Get(ctx, pod.Namespace, name, &s)
	if problem.NotFound.Is(err) {
		// It has gone with its owner, perhaps before it had a finalizer.
		return true, k.discard(ctx, pod)
	}
	return s.Status.Phase == api.Saved || s.Status.Phase == api.Failed || s.DeletionTimestamp != nil, err
}

// record is the first step of keep.
func (k states) record(ctx context.Context, pod *corev1.Pod) (done bool, err error) {
	ending, err := k.engine.AskEnding(ctx, pod.Spec.NodeName, nodeapi.EndingQuery{
		Pod:      nodeapi.Name{Namespace: pod.Namespace, Name: pod.Name},
		Snapshot: plan.StateName(string(pod.UID)),
		Started:  cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Time,
	})
	if problem.NotFound.Is(err) {
		ending.Cause = "its node has been removed from the cluster"
	} else if err != nil {
		return false, err
	}
	if ending.Saved == nil {
		k.reportUnsaved(pod, ending.Cause)
		return true, nil
	}
	s, err := k.snapshotOf(ctx, pod)
	if err != nil {
		return false, err
	}
	err = k.Client.Create(ctx, s)
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return true, k.discard(ctx, pod)
	}
	if client.IgnoreAlreadyExists(err) != nil {
		return false, cluster.Translate(err)
	}
	before := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, api.SavedAsAnnotation, s.Name)
	if err := k.Client.Patch(ctx, pod, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return false, cluster.Translate(err)
	}
	k.engine.Notify(pod, false, reasonSaved, "the next pod of this name goes on from the Snapshot "+s.Name)
	return false, nil
}

// reportUnsaved warns that a pod has ended without a state, unless it had nothing to save.
func (k states) reportUnsaved(pod *corev1.Pod, cause string) {
	completed := pod.Status.Phase == corev1.PodSucceeded && pod.DeletionTimestamp == nil
	if completed || !hasRun(pod) {
		return
	}
	message := "its memory is lost, and the next pod of this name starts afresh: " + cmp.Or(cause, "it ended without a stop signal")
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		message += fmt.Sprintf("; its terminationGracePeriodSeconds is %d", *grace)
	}
	k.engine.Notify(pod, true, reasonNotSaved, message)
}

// hasRun reports whether any of a pod's containers has started, other than its init containers.
func hasRun(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		return c.State.Running != nil || ended != nil && !ended.StartedAt.IsZero() && ended.Reason != "StartError"
	})
}

// discard removes a state that no Snapshot can own.
func (k states) discard(ctx context.Context, pod *corev1.Pod) error {
	node, err := k.engine.Node(ctx, pod.Spec.NodeName)
	if err == nil {
		err = node.Remove(ctx, nodeapi.Name{Namespace: pod.Namespace, Name: plan.StateName(string(pod.UID))})
	}
	return problem.NotFound.Ignore(err)
}

// snapshotOf returns the resource for the state of a stopped pod.
func (k states) snapshotOf(ctx context.Context, pod *corev1.Pod) (*api.Snapshot, error) {
	needs, err := k.needsOf(ctx, pod)
	if err != nil {
		return nil, err
	}
	owner := ownerOf(pod)
	s := &api.Snapshot{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace,
			Name:      fmt.Sprintf("%.50s-%.8s", strings.ReplaceAll(pod.Name, ".", "-"), pod.UID),
			Labels:    map[string]string{api.StateLabel: api.Digest(pod.Name)},
		},
		Spec: api.SnapshotSpec{
			Pod:  pod.Name,
			Stop: &api.Stop{PodUID: pod.UID, OwnerUID: owner.UID, Node: pod.Spec.NodeName, Needs: needs},
		},
	}
	if owner.UID != "" {
		owner.Controller, owner.BlockOwnerDeletion = nil, nil
		s.OwnerReferences = []metav1.OwnerReference{owner}
	}
	return s, nil
}

// needsOf returns the digests of all that a pod's running processes depend on, and that a resume cannot change.
func (k states) needsOf(ctx context.Context, pod *corev1.Pod) (map[string]string, error) {
	needs := map[string]string{}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		needs["the image of container "+c.Name] = api.Digest(c.Image)
		needs["the command of container "+c.Name] = api.Digest(c.Command, c.Args, c.TTY)
		needs["the environment of container "+c.Name] = api.Digest(c.Env, c.EnvFrom)
		var mounts []any
		for _, m := range c.VolumeMounts {
			mounts = append(mounts, m.MountPath, m.SubPath, m.ReadOnly) // The name of a token's volume is random.
		}
		needs["the mounts of container "+c.Name] = api.Digest(mounts, c.VolumeDevices)
	}
	for _, v := range pod.Spec.Volumes {
		if !onHost(v) {
			continue
		}
		// A claim that was deleted and made again has the same name, and other files.
		var claim corev1.PersistentVolumeClaim
		if v.PersistentVolumeClaim != nil {
			key := client.ObjectKey{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName}
			if err := k.Live.Get(ctx, key, &claim); client.IgnoreNotFound(err) != nil {
				return nil, cluster.Translate(err)
			}
		}
		needs["the volume "+v.Name] = api.Digest(v.VolumeSource, claim.Spec.VolumeName)
	}
	return needs, nil
}

// difference names something that differs between two results of needsOf, or returns "".
func difference(saved, now map[string]string) string {
	keys := slices.Concat(slices.Collect(maps.Keys(saved)), slices.Collect(maps.Keys(now)))
	slices.Sort(keys)
	for _, key := range keys {
		if saved[key] != now[key] {
			return key
		}
	}
	return ""
}
