package clusterdoctor

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/node/doctor"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/podspec"
)

// trialName is the name of each pod that is tried, so that equal refusals have equal words.
const trialName = "edera-doctor"

// refusals has a remedy for each kind of admission. The API server tells them apart only in its words.
var refusals = []struct {
	words  string
	status doctor.Status
	remedy string
}{
	{"webhook", doctor.Fault, "Meet the webhook's policy with the template's spec.pod, or exempt the controller."},
	{"ValidatingAdmissionPolicy", doctor.Fault, "Meet that policy with spec.pod, or exempt the controller."},
	{"violates PodSecurity", doctor.Fault, podSecurityRemedy},
	{"exceeded quota", doctor.Warning, "Raise the ResourceQuota. Until it has room, new sandboxes wait."},
	{"failed quota", doctor.Fault, "Give the template what the quota counts, or add a LimitRange with defaults."},
	{" per Container", doctor.Fault, limitRangeRemedy},
	{" per Pod", doctor.Fault, limitRangeRemedy},
	{"must be less than or equal to", doctor.Fault, limitRangeRemedy},
	{"", doctor.Fault, "Change the template or the namespace as the message says."},
}

const (
	podSecurityRemedy = "Change the template, or the namespace's label pod-security.kubernetes.io/enforce."
	limitRangeRemedy  = "Bring the template's cpus and memory within the namespace's LimitRange, or widen that."
)

// checkAdmission tries the pod of each template by a dry run.
func (e *examination) checkAdmission(ctx context.Context, r *report) error {
	templates, err := list[api.SandboxTemplate](ctx, e.server, "/apis/"+api.GroupVersion.String()+"/sandboxtemplates")
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	namespaces, err := list[metav1.PartialObjectMetadata](ctx, e.server, "/api/v1/namespaces")
	if err != nil {
		return err
	}
	labels := map[string]map[string]string{}
	for _, namespace := range namespaces {
		labels[namespace.Name] = namespace.Labels
	}
	each(templates, func(t *api.SandboxTemplate) { e.judgeTemplate(ctx, r, t, labels[t.Namespace]) })
	r.ok("the pod of each template is admitted and fits a node; the number of templates is %d", len(templates))
	return nil
}

func (e *examination) judgeTemplate(
	ctx context.Context, r *report, t *api.SandboxTemplate, namespaceLabels map[string]string,
) {
	object := "template " + t.Namespace + "/" + t.Name
	sent := podspec.Standby(t, e.className)
	sent.Name = trialName
	pod, err := e.tryPod(ctx, sent)
	if err != nil && podspec.MeetQuota(sent, err) {
		pod, err = e.tryPod(ctx, sent)
	}
	if err != nil {
		status, remedy := judgeRefusal(err)
		r.add(status, object, strings.TrimPrefix(err.Error(), `pods "`+trialName+`" is forbidden: `), remedy)
		return
	}
	const exempt = "Exempt the pods with the label " + api.SandboxLabel + " from that webhook."
	if !e.isZone(pod) {
		r.add(doctor.Fault, object, "a webhook changes the pod's RuntimeClass, so it would not run in a zone", exempt)
	}
	var added []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c.Name != sent.Spec.Containers[0].Name {
			added = append(added, c.Name)
		}
	}
	if len(added) > 0 {
		r.add(doctor.Warning, object,
			"a webhook adds "+enumerate(added)+" to the pod, where a sandbox expects one container", exempt)
	}
	judgeMesh(r, object, pod, namespaceLabels)
	// If no node takes any zone, the check of the nodes has said so.
	if why := e.whyNoNodeFits(&pod.Spec); why != "" && e.whyNoNodeFits(e.placement()) == "" {
		r.add(doctor.Warning, object, "no node fits the pod: "+why,
			"Change the template's requests or its spec.pod, unless an autoscaler can add such a node.")
	}
}

// tryPod returns the pod as admission leaves it. It acts as the controller if it may, since policies go by the user.
func (e *examination) tryPod(ctx context.Context, sent *corev1.Pod) (*corev1.Pod, error) {
	var pod corev1.Pod
	path := "/api/v1/namespaces/" + sent.Namespace + "/pods"
	if e.namespace != "" {
		controller := e.as("system:serviceaccount:"+e.namespace+":"+controllerName, "")
		switch err := controller.try(ctx, http.MethodPost, path, sent, &pod); {
		case !lacksRight(err):
			return &pod, err
		case !mayNotImpersonate(err):
			return nil, controllerError{err}
		}
	}
	err := e.try(ctx, http.MethodPost, path, sent, &pod)
	return &pod, err
}

// A controllerError says that the controller lacks a right.
type controllerError struct{ error }

func judgeRefusal(err error) (_ doctor.Status, remedy string) {
	if _, ok := errors.AsType[controllerError](err); ok {
		return doctor.Fault, "Run helm upgrade, which restores the controller's ClusterRole."
	}
	if lacksRight(err) {
		return doctor.Skipped, "Use the kubeconfig of a cluster's admin."
	}
	i := 0
	for !strings.Contains(err.Error(), refusals[i].words) {
		i++
	}
	return refusals[i].status, refusals[i].remedy
}
