package clusterdoctor

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/node/doctor"
)

const (
	// dataplaneLabel puts a namespace or a pod into Istio's ambient mode, or keeps a pod out of it.
	dataplaneLabel = "istio.io/dataplane-mode"

	leaveAmbient = "Give those pods the label " + dataplaneLabel + "=none, or use a namespace outside ambient mode."
)

// cniModes describes the meshes that can have a CNI plugin set up their sidecars.
var cniModes = []struct {
	// daemonSet is the value of its label k8s-app.
	daemonSet string
	// validator is the init container that the mesh injects in that mode.
	validator      string
	detail, remedy string
}{
	{
		"istio-cni-node", "istio-validation",
		"Istio's CNI plugin cannot redirect a zone, so such a pod is refused",
		"Inject zones from a revision with pilot.cni.enabled=false, or label them sidecar.istio.io/inject=false.",
	},
	{
		"linkerd-cni", "linkerd-network-validator",
		"Linkerd's CNI plugin cannot redirect a zone, so such a pod is refused",
		"Install Linkerd with cniEnabled=false, or annotate zones with linkerd.io/inject=disabled.",
	},
}

// checkCNI looks for load balancing at the socket, which happens in dom0's kernel and so never sees a zone's sockets.
func (e *examination) checkCNI(ctx context.Context, r *report) error {
	maps, err := list[corev1.ConfigMap](ctx, e.server, "/api/v1/configmaps",
		"fieldSelector", "metadata.name=cilium-config")
	for _, m := range maps {
		replaces := slices.Contains([]string{"true", "strict"}, m.Data["kube-proxy-replacement"])
		if (replaces || m.Data["bpf-lb-sock"] == "true") && m.Data["bpf-lb-sock-hostns-only"] != "true" {
			status := doctor.Warning // kube-proxy may still serve the zones.
			if replaces {
				status = doctor.Fault
			}
			r.add(status, m.Namespace+"/"+m.Name,
				"Cilium resolves Services at the socket, so it gives zones no Services and no DNS",
				"Set socketLB.hostNamespaceOnly=true in Cilium's Helm values, and restart its agents.")
		}
	}
	r.ok("the cluster has no Cilium, the only CNI with settings to check")
	if len(maps) > 0 {
		r.ok("Cilium resolves Services at a pod's interface, where zones get them too")
	}
	return err
}

func (e *examination) checkMesh(ctx context.Context, r *report) error {
	namespaces, err := list[metav1.PartialObjectMetadata](ctx, e.server, "/api/v1/namespaces")
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		if !isMeshed(namespace.ObjectMeta) {
			continue
		}
		if err := e.judgeZones(ctx, r, "/api/v1/namespaces/"+namespace.Name+"/pods", namespace.Labels); err != nil {
			return err
		}
	}
	if err := e.judgeZones(ctx, r, "/api/v1/pods", nil, "labelSelector", dataplaneLabel+"=ambient"); err != nil {
		return err
	}
	for _, mode := range cniModes {
		found, err := list[metav1.PartialObjectMetadata](ctx, e.server, "/apis/apps/v1/daemonsets",
			"labelSelector", "k8s-app="+mode.daemonSet)
		if err != nil {
			return err
		}
		for _, daemonSet := range found {
			r.add(doctor.Warning, "DaemonSet "+daemonSet.Namespace+"/"+daemonSet.Name, mode.detail, mode.remedy)
		}
	}
	r.ok("no mesh's CNI plugin is installed, and no zone is in ambient mode")
	return nil
}

func isMeshed(namespace metav1.ObjectMeta) bool {
	return namespace.Labels[dataplaneLabel] == "ambient" || namespace.Labels["istio-injection"] == "enabled" ||
		namespace.Labels["istio.io/rev"] != "" || namespace.Annotations["linkerd.io/inject"] != ""
}

// judgeZones calls judgeMesh for the pods of a collection that are zones.
func (e *examination) judgeZones(
	ctx context.Context, r *report, path string, namespaceLabels map[string]string, selector ...string,
) error {
	pods, err := list[corev1.Pod](ctx, e.server, path, selector...)
	for i := range pods {
		if pod := &pods[i]; e.isZone(pod) {
			judgeMesh(r, "pod "+pod.Namespace+"/"+pod.Name, pod, namespaceLabels)
		}
	}
	return err
}

func (e *examination) isZone(pod *corev1.Pod) bool {
	return pod.Spec.RuntimeClassName != nil && *pod.Spec.RuntimeClassName == e.className
}

// judgeMesh reports a zone into whose namespace a mesh would put its rules.
func judgeMesh(r *report, object string, pod *corev1.Pod, namespaceLabels map[string]string) {
	mode, own := pod.Labels[dataplaneLabel]
	if !own {
		mode = namespaceLabels[dataplaneLabel]
	}
	// Istio leaves a pod that has a sidecar out of ambient mode.
	if _, hasSidecar := pod.Annotations["sidecar.istio.io/status"]; mode == "ambient" && !hasSidecar {
		r.add(doctor.Fault, object,
			"Istio's ambient mode cannot carry a zone's traffic, so such a pod is refused or cut off", leaveAmbient)
	}
	for _, mode := range cniModes {
		isValidator := func(c corev1.Container) bool { return c.Name == mode.validator }
		if slices.ContainsFunc(pod.Spec.InitContainers, isValidator) {
			r.add(doctor.Fault, object, mode.detail, mode.remedy)
		}
	}
}
