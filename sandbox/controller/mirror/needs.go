package mirror

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/engine"
	"github.com/edera-shim/edera/shim/plan"
)

// needs is what the pods of one node need. It follows only from what that node's kubelet cannot write.
type needs struct {
	capabilities map[capabilityName]bool
	declared     []nodeapi.Declaration
	revoked      []nodeapi.PodGrants
	// declaring has the pods of declared. They are the cache's, and must not be changed.
	declaring []*corev1.Pod
}

// needsOf reads a node's needs from the cache.
func needsOf(ctx context.Context, cache client.Reader, node string, ready bool) (needs, error) {
	n := needs{capabilities: map[capabilityName]bool{}}
	var pods corev1.PodList
	if err := cache.List(ctx, &pods, client.MatchingFields{byNode: node}, client.UnsafeDisableDeepCopy); err != nil {
		return n, err
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	for i := range pods.Items {
		pod := &pods.Items[i]
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		var err error
		switch {
		case static: // A kubelet can make up such a pod in any namespace.
		case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		case ownerOf(pod, "Sandbox") != nil:
			err = n.addSandbox(ctx, cache, pod, ready)
		case ownerOf(pod, "SandboxTemplate") != nil:
			err = n.addStandby(ctx, cache, pod)
		default:
			n.addPod(pod)
		}
		if client.IgnoreNotFound(err) != nil {
			return n, err
		}
	}
	return n, nil
}

// ownerOf returns the reference to an object's controller, if that is our resource of the given kind.
func ownerOf(o client.Object, kind string) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil || owner.Kind != kind || owner.APIVersion != api.GroupVersion.String() {
		return nil
	}
	return owner
}

func (n *needs) add(namespace string, grants []string) {
	for _, text := range grants {
		if grant, err := capability.ParseGrant(text); err == nil {
			n.capabilities[capabilityName{Namespace: namespace, Name: grant.Name}] = true
		}
	}
}

// addPod adds an ordinary pod. If its annotation is malformed, it gets no grants.
func (n *needs) addPod(pod *corev1.Pod) {
	text, restricted := pod.Annotations[plan.Capabilities]
	if !restricted {
		return
	}
	grants, _ := plan.ParseGrants(text)
	n.add(pod.Namespace, grants)
	name := nodeapi.Name{Namespace: pod.Namespace, Name: pod.Name}
	declaration := nodeapi.Declaration{PodGrants: nodeapi.PodGrants{Pod: name, Grants: grants}, UID: string(pod.UID)}
	n.declared = append(n.declared, declaration)
	n.declaring = append(n.declaring, pod)
}

// addStandby adds what most claims of a standby pod will grant.
func (n *needs) addStandby(ctx context.Context, cache client.Reader, pod *corev1.Pod) error {
	policy, err := policyOf(ctx, cache, pod.Namespace, ownerOf(pod, "SandboxTemplate").Name)
	n.add(pod.Namespace, policy.Default)
	return err
}

// addSandbox adds a sandbox's grants, and all that its template allows. A gateway grants
// those for one command without the controller, which may be down.
func (n *needs) addSandbox(ctx context.Context, cache client.Reader, pod *corev1.Pod, ready bool) error {
	var s api.Sandbox
	key := client.ObjectKey{Namespace: pod.Namespace, Name: ownerOf(pod, "Sandbox").Name}
	if err := cache.Get(ctx, key, &s, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	if !metav1.IsControlledBy(pod, &s) || s.Status.Origin == nil {
		return nil
	}
	n.add(s.Namespace, s.Status.Granted)
	// The engine revokes grants itself, but not on a node whose kubelet is silent, and not
	// before its next attempt. The lease that is being renewed must not keep them alive.
	if !ready || meta.IsStatusConditionTrue(s.Status.Conditions, api.Stalled) {
		wanted := s.Wanted()
		kept := func(grant string) bool { return slices.Contains(wanted, grant) }
		if revoked := slices.DeleteFunc(slices.Clone(s.Status.Granted), kept); len(revoked) > 0 {
			n.revoked = append(n.revoked, nodeapi.PodGrants{Pod: engine.PodOf(&s), Grants: revoked})
		}
	}
	policy, err := policyOf(ctx, cache, s.Namespace, s.Status.Origin.Template)
	n.add(s.Namespace, policy.All())
	return err
}

func policyOf(ctx context.Context, cache client.Reader, namespace, template string) (api.GrantPolicy, error) {
	var t api.SandboxTemplate
	err := cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: template}, &t, client.UnsafeDisableDeepCopy)
	return t.Spec.Capabilities, err
}
