package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/edera-shim/edera/host/consult"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

var (
	yes = consult.Answer{Verdict: consult.Yes}
	no  = consult.Answer{Verdict: consult.No}
)

func refuse(format string, args ...any) consult.Answer {
	return consult.Answer{Verdict: consult.No, Reason: fmt.Sprintf(format, args...)}
}

// answer answers a question from a shim. A node may ask only about the pods that are bound to it.
func (k states) answer(ctx context.Context, node string, q consult.Question) consult.Answer {
	ctx, cancel := context.WithTimeout(ctx, consult.Promptly)
	defer cancel()
	var pod corev1.Pod
	err := cluster.Translate(k.Live.Get(ctx, client.ObjectKey{Namespace: q.Namespace, Name: q.Name}, &pod))
	unknown := problem.NotFound.Is(err) || err == nil && (string(pod.UID) != q.UID || pod.Spec.NodeName != node)
	var result consult.Answer
	switch {
	case unknown:
		// Nobody would ever collect a state of this pod, so it is neither started nor suspended.
		return refuse("the cluster has no such pod on this node")
	case err != nil:
	case q.Topic == consult.Start:
		result, err = k.mayStart(ctx, &pod)
	case q.Topic == consult.Signal:
		result, err = k.isStop(ctx, &pod, q.Container)
	case q.Topic == consult.Saved:
		result, err = k.mayExit(ctx, &pod)
	default:
		return refuse("the controller is older than the node, and does not know the question %.40q", q.Topic)
	}
	if err != nil {
		return consult.Answer{Verdict: consult.Wait, Reason: err.Error()}
	}
	return result
}

// mayStart gives a pod its finalizer and, if there is one, its state.
func (k states) mayStart(ctx context.Context, pod *corev1.Pod) (consult.Answer, error) {
	if reason := cannotKeepState(pod); reason != "" {
		return refuse("%s", reason), nil
	}
	before := pod.DeepCopy()
	if controllerutil.AddFinalizer(pod, api.Finalizer) {
		if err := k.Client.Patch(ctx, pod, client.StrategicMergeFrom(before, client.MergeFromWithOptimisticLock{})); err != nil {
			return no, err
		}
	}
	own, others, err := statesOf(ctx, k.Live, pod)
	if err != nil {
		return no, err
	}
	for _, s := range own {
		used, err := k.endIfUsed(ctx, s, pod)
		if err != nil {
			return no, fmt.Errorf("find out whether the Snapshot %s is used up: %w", s.Name, err)
		}
		if !used {
			return k.give(ctx, s, pod)
		}
	}
	for _, s := range others {
		k.engine.Notify(pod, true, reasonNotUsed, "the Snapshot "+s.Name+" is of a pod of this name with another owner")
	}
	return yes, nil
}

// cannotKeepState returns why a pod must not start with plan.OnStop, or "".
func cannotKeepState(pod *corev1.Pod) string {
	kind := ownerOf(pod).Kind
	randomName := slices.Contains([]string{"ReplicaSet", "ReplicationController", "DaemonSet", "Job"}, kind)
	ephemeral := writableVolume(pod, func(v corev1.Volume) bool { return v.Ephemeral != nil })
	switch {
	case pod.DeletionTimestamp != nil:
		return "it is being deleted"
	case ofSandbox(pod):
		return "it has the label " + api.SandboxLabel
	case randomName, kind == "" && pod.GenerateName != "":
		return "its name is random, so no later pod would get its state; use a StatefulSet, or a pod with a name"
	case ephemeral != "":
		return fmt.Sprintf("its volume %q is deleted with the pod, and the next pod could not go on without it", ephemeral)
	}
	return ""
}

// give has a pod's node fetch the state, and records that the pod may resume it.
func (k states) give(ctx context.Context, s *api.Snapshot, pod *corev1.Pod) (consult.Answer, error) {
	cannot := func(why string) (consult.Answer, error) {
		return refuse("%s; to start afresh, delete the Snapshot %s", why, s.Name), nil
	}
	if s.Status.Phase == api.Failed {
		return cannot("its state has failed: " + s.Status.Message)
	}
	if s.Status.Phase != api.Saved {
		return no, fmt.Errorf("the Snapshot %s is still being saved", s.Name)
	}
	needs, err := k.needsOf(ctx, pod)
	if err != nil {
		return no, err
	}
	if what := difference(s.Spec.Stop.Needs, needs); what != "" {
		return cannot("since its state was saved, there has been a change in " + what)
	}
	node, stored := pod.Spec.NodeName, s.Status.Stored
	resume := consult.Answer{Verdict: consult.Yes, Resume: stored.Name}
	if s.Annotations[api.GivenToAnnotation] != node {
		// A copy that is gone from a node which was given the state means that it is used up, and must not be pulled again.
		err = k.supplyState(ctx, s, node)
	}
	if problem.WrongState.Is(err) || problem.NotFound.Is(err) {
		return cannot(err.Error())
	}
	if err != nil {
		return no, fmt.Errorf("its node is fetching the Snapshot %s: %w", s.Name, err)
	}
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, api.GivenToAnnotation, node)
	return resume, k.Update(ctx, s)
}

// supplyState returns once a node has a state that it can resume.
func (k states) supplyState(ctx context.Context, s *api.Snapshot, name string) error {
	var node corev1.Node
	if err := k.Client.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return problem.Unavailable.Errorf("%w", err)
	}
	stored := s.Status.Stored
	if cpu := node.Labels[api.CPULabel]; name != stored.Nodes[0] && cpu != "" && cpu != stored.CPU {
		return problem.WrongState.Errorf("its state is from the node %s, and %s has another kind of CPU", stored.Nodes[0], name)
	}
	if err := k.engine.Supply(ctx, s, name); err != nil {
		return err
	}
	saved, err := k.engine.FindOn(ctx, name, s.Namespace, stored.Name)
	if err == nil && saved == nil {
		return problem.NotFound.Errorf("its state is no longer on the node %s", name)
	}
	return err
}

// isStop tells whether the kubelet stops a whole pod, or only restarts one of its containers.
func (k states) isStop(ctx context.Context, pod *corev1.Pod, container string) (consult.Answer, error) {
	var node corev1.Node
	if err := k.Live.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
		return no, err
	}
	if pod.DeletionTimestamp != nil || pastDeadline(pod) || mayEvict(&node) || !mayRestart(pod, container) {
		return yes, nil
	}
	return no, nil
}

func pastDeadline(pod *corev1.Pod) bool {
	seconds, started := pod.Spec.ActiveDeadlineSeconds, pod.Status.StartTime
	return seconds != nil && started != nil && time.Since(started.Time).Seconds() >= float64(*seconds)
}

// mayEvict reports whether a node's kubelet may stop pods by itself, which shows in a Pod only afterwards.
// A node that shuts down is not ready. "edera kubelet" has no pod evicted for a full disk.
func mayEvict(node *corev1.Node) bool {
	pressures := []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodePIDPressure}
	return cluster.Address(node) == "" || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return slices.Contains(pressures, c.Type) && c.Status == corev1.ConditionTrue
	})
}

// mayRestart reports whether the kubelet can have a reason to end one container of a pod that goes on.
func mayRestart(pod *corev1.Pod, name string) bool {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		return false
	}
	c := containers[i]
	hooked := c.Lifecycle != nil && c.Lifecycle.PostStart != nil
	edited := pod.Generation > 1 // Its image or its size may have been changed.
	return c.LivenessProbe != nil || c.StartupProbe != nil || hooked || edited
}

// mayExit keeps a deleted pod from ending until its snapshot is in the registry.
func (k states) mayExit(ctx context.Context, pod *corev1.Pod) (consult.Answer, error) {
	if k.engine.Registry == "" || pod.DeletionTimestamp == nil || !controllerutil.ContainsFinalizer(pod, api.Finalizer) {
		return yes, nil
	}
	var safe bool
	var err error
	if ofSandbox(pod) {
		safe, err = k.isPushed(ctx, pod)
	} else {
		safe, err = k.keep(ctx, pod)
	}
	if err == nil && !safe {
		err = fmt.Errorf("the snapshot of pod %s is being pushed", pod.Name)
	}
	return yes, err
}

// isPushed reports whether the sandbox of a stopped pod no longer needs the pod's node.
func (k states) isPushed(ctx context.Context, pod *corev1.Pod) (bool, error) {
	var s api.Sandbox
	if err := k.Get(ctx, pod.Namespace, pod.Labels[api.SandboxLabel], &s); err != nil {
		return problem.NotFound.Is(err), problem.NotFound.Ignore(err)
	}
	return s.Status.Phase == api.Failed || s.Status.Saved != nil && s.Status.Saved.Reference != "", nil
}
