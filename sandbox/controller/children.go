package controller

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

// This file implements engine.OrdinaryPods.

// ordinary reads a pod that runs in a zone and is not one of the controller's own.
func (p pods) ordinary(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if err := p.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, pod); err != nil {
		return nil, cluster.Translate(err)
	}
	switch {
	case ofSandbox(pod):
		return nil, problem.Invalid.Errorf("the pod %q belongs to a sandbox, so name that in spec.sandbox", name)
	case !inZone(pod, p.runtimeClass):
		return nil, problem.Invalid.Errorf("the pod %q does not have the RuntimeClass %s", name, p.runtimeClass)
	}
	return pod, nil
}

func ofSandbox(pod *corev1.Pod) bool {
	_, labelled := pod.Labels[api.SandboxLabel]
	return labelled
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// Describe gives a pod that has ended a message only if it has failed.
func (p pods) Describe(ctx context.Context, namespace, name string) (engine.PodStatus, error) {
	pod, err := p.ordinary(ctx, namespace, name)
	if err != nil {
		return engine.PodStatus{}, err
	}
	status := engine.PodStatus{Name: name, Node: pod.Spec.NodeName, State: engine.Started}
	switch {
	case pod.DeletionTimestamp != nil:
		status.State = engine.Stopping
	case pod.Status.Phase == corev1.PodSucceeded:
		status.State = engine.Ended
	case pod.Status.Phase == corev1.PodFailed:
		status.State = engine.Ended
		status.Message = cmp.Or(pod.Status.Message, "the pod "+name+" has failed")
	case pod.Status.Phase != corev1.PodRunning:
		status.State = engine.Starting
		status.Message = "waiting for pod " + name + ", whose events say more"
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if cause := startFailure(c); cause != "" && status.State != engine.Stopping {
			status.State = engine.Ended
			status.Message = "its container " + c.Name + " cannot start: " + cause
		}
	}
	return status, nil
}

// startFailure returns why a container that has never run cannot start, or "".
func startFailure(c corev1.ContainerStatus) string {
	if waiting := c.State.Waiting; waiting != nil && stuck(waiting) {
		return waiting.Reason + ": " + waiting.Message
	}
	ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	if c.State.Running == nil && ended != nil && ended.Reason == "StartError" {
		return ended.Message
	}
	return ""
}

func (p pods) CheckFork(ctx context.Context, f *api.Fork) error {
	parent, err := p.ordinary(ctx, f.Namespace, f.Spec.Pod)
	if err != nil {
		return err
	}
	others := f.Spec.Child
	others.Capabilities = nil
	if !reflect.ValueOf(others).IsZero() || len(f.Spec.ChildEnv) > 0 || f.Spec.Keep != nil && f.Spec.Keep.Alias != "" {
		return problem.Invalid.Errorf("a fork of a pod can have no childEnv, no alias, and nothing in child but capabilities")
	}
	granted, _ := plan.ParseGrants(parent.Annotations[plan.Capabilities]) // A pod with a mistake there has none.
	for _, grant := range f.Spec.Child.Capabilities {
		if !slices.Contains(granted, grant) {
			return problem.Denied.Errorf("the pod %q does not have the capability %.300q to give", parent.Name, grant)
		}
	}
	if volume := writableVolume(parent, onHost); volume != "" {
		return problem.WrongState.Errorf("the pod %q has the writable volume %q, which cannot be copied for a child",
			parent.Name, volume)
	}
	if owner := metav1.GetControllerOf(parent); owner != nil && adopts(owner.Kind, parent) {
		return problem.Unsupported.Errorf("the %s %q would adopt the children of its pod, and delete them", owner.Kind, owner.Name)
	}
	return nil
}

// onHost reports whether a volume's files are outside the zone, and so in no snapshot.
func onHost(v corev1.Volume) bool {
	return v.EmptyDir == nil && v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil &&
		v.Image == nil
}

// writableVolume names a volume of some kind that a container of the pod can write to, or returns "".
func writableVolume(pod *corev1.Pod, ofKind func(corev1.Volume) bool) string {
	for _, v := range pod.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; !ofKind(v) || claim != nil && claim.ReadOnly {
			continue
		}
		for _, c := range longLived(pod) {
			mounts := func(m corev1.VolumeMount) bool { return m.Name == v.Name && !m.ReadOnly }
			attaches := func(d corev1.VolumeDevice) bool { return d.Name == v.Name }
			if slices.ContainsFunc(c.VolumeMounts, mounts) || slices.ContainsFunc(c.VolumeDevices, attaches) {
				return v.Name
			}
		}
	}
	return ""
}

// longLived lists a pod's containers and sidecars.
func longLived(pod *corev1.Pod) []corev1.Container {
	runsOnce := func(c corev1.Container) bool { return c.RestartPolicy == nil }
	return append(slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), runsOnce), pod.Spec.Containers...)
}

// ownersLabels are the labels, or their prefixes, by which a pod's owner tells its pods from others.
var ownersLabels = []string{
	"pod-template-hash", "controller-revision-hash", "controller-uid", "job-name",
	"statefulset.kubernetes.io/", "apps.kubernetes.io/", "batch.kubernetes.io/", "agents.x-k8s.io/",
}

// adopts reports whether the owner of a pod selects by labels that a child keeps.
func adopts(kind string, pod *corev1.Pod) bool {
	ofDeployment := pod.Labels["pod-template-hash"] != ""
	return kind == "DaemonSet" || kind == "ReplicationController" || kind == "ReplicaSet" && !ofDeployment
}

func (p pods) CreateChild(ctx context.Context, f *api.Fork, child metav1.ObjectMeta, from *api.Stored) error {
	existing, err := p.ordinary(ctx, child.Namespace, child.Name)
	if err == nil && existing.Annotations[engine.ForkUID] == string(f.UID) {
		return nil
	}
	parent, err := p.ordinary(ctx, f.Namespace, f.Spec.Pod)
	if err != nil {
		return err
	}
	return p.create(ctx, childOf(parent, child, f.Spec.Child.Capabilities, from))
}

// childOf returns a copy of a pod that has no owner, and starts from a snapshot. It keeps the
// parent's labels, so that the same network policies apply to it.
func childOf(parent *corev1.Pod, meta metav1.ObjectMeta, grants []string, from *api.Stored) *corev1.Pod {
	child := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name}, Spec: *parent.Spec.DeepCopy()}
	child.Labels = without(parent.Labels, ownersLabels...)
	child.Labels[api.ForkLabel] = meta.Labels[api.ForkLabel]
	child.Annotations = without(parent.Annotations, api.Group+"/", plan.OnStop, plan.SuspendTo, plan.ResumeFrom,
		corev1.LastAppliedConfigAnnotation, "cni.projectcalico.org/", "k8s.v1.cni.cncf.io/network-status")
	maps.Copy(child.Annotations, meta.Annotations)
	child.Annotations[plan.RestoreFrom] = from.Name
	if _, restricted := child.Annotations[plan.Capabilities]; restricted {
		child.Annotations[plan.Capabilities] = strings.Join(grants, ",")
	}

	spec := &child.Spec
	spec.NodeName, spec.Hostname, spec.Subdomain = "", "", ""
	spec.EphemeralContainers = nil
	// Admission sets these, and refuses a pod that has other values than it would set now.
	spec.Priority, spec.PreemptionPolicy, spec.Overhead = nil, nil, nil
	pinImages(spec.InitContainers, parent.Status.InitContainerStatuses)
	pinImages(spec.Containers, parent.Status.ContainerStatuses)
	steerTo(spec, from)
	return child
}

// without returns a copy of labels or annotations that lacks the keys with some prefixes.
func without(values map[string]string, prefixes ...string) map[string]string {
	kept := map[string]string{}
	for key, value := range values {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			kept[key] = value
		}
	}
	return kept
}

// pinImages names by its digest each image that was pulled, since its tag may have moved.
func pinImages(containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for i := range containers {
		c := &containers[i]
		for _, status := range statuses {
			repository, _, pulled := strings.Cut(status.ImageID, "@")
			sameRepository := strings.HasPrefix(status.Image, repository+":")
			if status.Name == c.Name && pulled && sameRepository && c.ImagePullPolicy != corev1.PullNever {
				c.Image = status.ImageID
			}
		}
	}
}
