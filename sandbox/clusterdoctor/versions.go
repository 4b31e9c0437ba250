package clusterdoctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	kubeversion "k8s.io/apimachinery/pkg/version"

	"github.com/edera-shim/edera/node/doctor"
)

// The oldest supported releases.
const (
	leastKubernetes = "1.32"
	leastContainerd = "2.3"
)

// controllerName is that of the controller's Deployment, ServiceAccount and ClusterRoleBinding.
const controllerName = "edera-controller"

// judgeVersion reports a version that is older than least, or that cannot be read.
func judgeVersion(r *report, object, program, have, least string) {
	remedy := fmt.Sprintf("Upgrade %s to %s or later.", program, least)
	parsed, err := utilversion.ParseGeneric(have)
	if err != nil {
		r.add(doctor.Warning, object, fmt.Sprintf("%s has the unrecognized version %.60q", program, have), remedy)
	} else if parsed.LessThan(utilversion.MustParseGeneric(least)) {
		r.add(doctor.Fault, object, fmt.Sprintf("%s %s is too old", program, have), remedy)
	}
}

func (e *examination) checkServer(ctx context.Context, r *report) error {
	var info kubeversion.Info
	if err := e.get(ctx, "/version", &info); err != nil {
		return err
	}
	judgeVersion(r, "", "Kubernetes", info.GitVersion, leastKubernetes)
	r.ok("Kubernetes %s at %s", info.GitVersion, e.base.Redacted())
	return nil
}

func (e *examination) checkNodeVersions(_ context.Context, r *report) error {
	var kubelets, runtimes []string
	for _, node := range e.nodes {
		info := node.Status.NodeInfo
		judgeVersion(r, node.Name, "the kubelet", info.KubeletVersion, leastKubernetes)
		containerd, isContainerd := strings.CutPrefix(info.ContainerRuntimeVersion, "containerd://")
		if isContainerd {
			judgeVersion(r, node.Name, "containerd", containerd, leastContainerd)
		} else {
			r.add(doctor.Fault, node.Name, fmt.Sprintf("the runtime is %q", info.ContainerRuntimeVersion),
				"Zones need containerd. Install it there, or remove the node's label.")
		}
		kubelets = append(kubelets, info.KubeletVersion)
		runtimes = append(runtimes, containerd)
	}
	r.ok("kubelet %s; containerd %s", enumerate(kubelets), enumerate(runtimes))
	if len(e.nodes) == 0 {
		r.ok("there is no node to check")
	}
	return nil
}

// checkController finds the chart by its ClusterRoleBinding, which no tenant can imitate.
func (e *examination) checkController(ctx context.Context, r *report) error {
	var binding struct{ Subjects []struct{ Namespace string } }
	err := e.get(ctx, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"+controllerName, &binding)
	if apierrors.IsNotFound(err) || err == nil && len(binding.Subjects) == 0 {
		r.stop(doctor.Warning, "the chart is not installed, so the cluster runs pods in zones but no sandboxes",
			"For sandboxes, install the Helm chart.")
		return nil
	}
	if err != nil {
		return err
	}
	e.namespace = binding.Subjects[0].Namespace
	var deployment struct {
		Spec   struct{ Template corev1.PodTemplateSpec }
		Status struct{ AvailableReplicas int }
	}
	err = e.get(ctx, "/apis/apps/v1/namespaces/"+e.namespace+"/deployments/"+controllerName, &deployment)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	if deployment.Status.AvailableReplicas == 0 {
		r.add(doctor.Fault, "", "no replica of the controller is available",
			"Run: kubectl -n "+e.namespace+" describe deployment,pods -l app.kubernetes.io/name="+controllerName)
	}
	containers := deployment.Spec.Template.Spec.Containers
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == "controller" }); i >= 0 {
		e.version = tagOf(containers[i].Image)
	}
	r.ok("version %q in the namespace %s", e.version, e.namespace)
	return nil
}

// tagOf returns the tag of an image, or "" if it has none.
func tagOf(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return tag
}

// sameRelease is false only if both are versions, and differ. An image's tag may be any word.
func sameRelease(a, b string) bool {
	first, errA := utilversion.ParseGeneric(a)
	second, errB := utilversion.ParseGeneric(b)
	return errA != nil || errB != nil || first.EqualTo(second)
}
