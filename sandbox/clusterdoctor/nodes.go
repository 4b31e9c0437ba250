package clusterdoctor

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/edera-shim/edera/node/doctor"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	handler = "edera"
	// claimedLabel is what a node says of itself when it has the runtime. Nothing trusts it.
	claimedLabel = api.Group + "/runtime"

	reinstall = "Run helm upgrade, which restores the chart's RuntimeClass."
)

var (
	// zonesTaint is that of the node image.
	zonesTaint = corev1.Taint{Key: api.Group + "/zones", Value: "true", Effect: corev1.TaintEffectNoSchedule}
	// leastOverhead is what an empty zone takes.
	leastOverhead = resource.MustParse("144Mi")
)

func (e *examination) checkRuntimeClass(ctx context.Context, r *report) error {
	err := e.get(ctx, "/apis/node.k8s.io/v1/runtimeclasses/"+e.className, &e.class)
	if apierrors.IsNotFound(err) {
		r.stop(doctor.Fault, "there is no RuntimeClass "+e.className, "Install the Helm chart, or set --runtime-class.")
		return nil
	}
	if err != nil {
		return err
	}
	if e.class.Handler != handler {
		r.add(doctor.Fault, "", fmt.Sprintf("its handler is %s, so its pods are not zones", e.class.Handler),
			"Delete the RuntimeClass, since its handler cannot change. "+reinstall)
	}
	if e.class.Overhead == nil || e.class.Overhead.PodFixed.Memory().Cmp(leastOverhead) < 0 {
		r.add(doctor.Warning, "", fmt.Sprintf("its overhead is less than the %v that a zone takes, "+
			"so the scheduler may send a node more pods than it can start", &leastOverhead), reinstall)
	}
	placement := e.placement()
	if placement.NodeSelector[api.RuntimeLabel] != "true" {
		r.add(doctor.Fault, "", "it does not select the trusted nodes, by "+api.RuntimeLabel+"=true", reinstall)
	}
	if !tolerates(placement, zonesTaint) {
		r.add(doctor.Warning, "", "it does not tolerate the node image's taint "+zonesTaint.ToString(), reinstall)
	}
	r.ok("%s has the handler, the overhead, the selector and the toleration", e.className)
	return nil
}

// placement returns what the RuntimeClass adds to the spec of each pod.
func (e *examination) placement() *corev1.PodSpec {
	if e.class.Scheduling == nil {
		return &corev1.PodSpec{}
	}
	return &corev1.PodSpec{NodeSelector: e.class.Scheduling.NodeSelector, Tolerations: e.class.Scheduling.Tolerations}
}

func (e *examination) checkNodes(ctx context.Context, r *report) error {
	all, err := list[corev1.Node](ctx, e.server, "/api/v1/nodes")
	if err != nil {
		return err
	}
	for _, node := range all {
		handlers := node.Status.RuntimeHandlers
		hasHandler := slices.ContainsFunc(handlers, func(h corev1.NodeRuntimeHandler) bool { return h.Name == handler })
		if node.Labels[api.RuntimeLabel] != "true" {
			if hasHandler || node.Labels[claimedLabel] == "true" {
				r.add(doctor.Warning, node.Name,
					"the node says that it has the runtime, but it is not trusted and gets no zones",
					"If you know the machine, run: kubectl label node NAME "+api.RuntimeLabel+"=true")
			}
			continue
		}
		e.nodes = append(e.nodes, node)
		if len(handlers) > 0 && !hasHandler {
			r.add(doctor.Fault, node.Name,
				"the node is trusted for zones, but its containerd lacks the handler "+handler,
				"Run edera doctor on that node, or remove its label "+api.RuntimeLabel+".")
		}
	}
	if why := e.whyNoNodeFits(e.placement()); why != "" {
		r.add(doctor.Fault, "", "no node takes zones: "+why, "Join a node that has the runtime, give it the label "+
			api.RuntimeLabel+"=true, and add its taints to the RuntimeClass's tolerations.")
	}
	r.ok("the number of nodes that are trusted for zones is %d", len(e.nodes))
	return nil
}

// whyNoNodeFits returns "" if some trusted node could take the pod when it is empty. It ignores affinity.
func (e *examination) whyNoNodeFits(pod *corev1.PodSpec) string {
	if len(e.nodes) == 0 {
		return "none has the label " + api.RuntimeLabel + "=true"
	}
	var reasons []string
	for i := range e.nodes {
		why := misfit(pod, &e.nodes[i])
		if why == "" {
			return ""
		}
		reasons = append(reasons, e.nodes[i].Name+" "+why)
	}
	return enumerate(reasons)
}

func misfit(pod *corev1.PodSpec, node *corev1.Node) string {
	switch selector := labels.Set(pod.NodeSelector).AsSelectorPreValidated(); {
	case !isReady(node):
		return "is not ready"
	case node.Spec.Unschedulable:
		return "is cordoned"
	case !selector.Matches(labels.Set(node.Labels)):
		return "does not match " + selector.String()
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, taint) {
			return "has the taint " + taint.ToString()
		}
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		need := pod.Overhead[name].DeepCopy()
		for _, c := range pod.Containers {
			need.Add(c.Resources.Requests[name])
		}
		if have := node.Status.Allocatable[name]; have.Cmp(need) < 0 {
			return fmt.Sprintf("offers %v of %s and the pod requests %v", &have, name, &need)
		}
	}
	return ""
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func tolerates(pod *corev1.PodSpec, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(logr.Discard(), &taint, true)
	})
}

// checkNodeRestriction asks, by a dry run, whether a kubelet could give its node a label like the trusted one.
func (e *examination) checkNodeRestriction(ctx context.Context, r *report) error {
	if len(e.nodes) == 0 {
		r.stop(doctor.Skipped, "there is no node to check", "")
		return nil
	}
	name := e.nodes[0].Name
	patch := map[string]any{"metadata": map[string]any{"labels": labels.Set{api.RuntimeLabel + "-doctor": "true"}}}
	kubelet := e.as("system:node:"+name, "system:nodes")
	err := kubelet.try(ctx, http.MethodPatch, "/api/v1/nodes/"+name, patch, &struct{}{})
	switch {
	case err == nil:
		r.add(doctor.Fault, "",
			"any kubelet can give its node the trusted label, and then gets sandboxes and their secrets",
			"Add NodeRestriction to --enable-admission-plugins of the API server.")
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "not allowed to modify labels"):
		r.ok("a kubelet cannot give its node the trusted label")
	case lacksRight(err) && !mayNotImpersonate(err):
		r.add(doctor.Warning, "", "kubelets do not act as system:node:NAME here, which NodeRestriction goes by",
			"Give each kubelet that name, and add Node to --authorization-mode of the API server.")
	default:
		return err
	}
	return nil
}
