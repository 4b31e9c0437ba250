package cli

// The sandbox API keeps its own account of its pods and snapshots. A command that changed one
// of them behind its back would lose a sandbox or make that account untrue, so it is refused.

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/containerd/errdefs"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/edera-shim/edera/host/record"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/criclient"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
	"github.com/edera-shim/edera/shim/plan"
	"github.com/edera-shim/edera/snapshotter/snapshot"
)

// A remedy says how to do through the API what a command refuses. ID stands for the id of the sandbox or snapshot.
type remedy struct{ sdk, rest, resource string }

var (
	toSuspend = remedy{`Sandbox("ID").suspend()`, "POST /sandboxes/ID/pause", "set spec.suspended of its Sandbox"}
	toResume  = remedy{`Sandbox.resume("ID")`, "POST /sandboxes/ID/connect", "clear spec.suspended of its Sandbox"}
	toKill    = remedy{`Sandbox("ID").kill()`, "DELETE /sandboxes/ID", "delete its Sandbox"}
	toDelete  = remedy{`Snapshot("ID").delete()`, "DELETE /templates/ID", "delete its Snapshot"}
	toGrant   = remedy{`Sandbox("ID").grant(NAME)`, "PUT /sandboxes/ID/capabilities/NAME", editCapabilities}
	toRevoke  = remedy{`Sandbox("ID").revoke(NAME)`, "DELETE /sandboxes/ID/capabilities/NAME", editCapabilities}
)

const editCapabilities = "edit spec.capabilities of its Sandbox"

// refuse returns the error for a pod or a snapshot that belongs to the API's object id.
func (r remedy) refuse(what, id string, inCluster bool) error {
	advice := fmt.Sprintf("use %s in the SDK, or %s", r.sdk, r.rest)
	if inCluster {
		advice += ", or " + r.resource + " resource"
	}
	return problem.WrongState.Errorf("%s belongs to %s of the sandbox API: %s",
		what, id, strings.ReplaceAll(advice, "ID", id))
}

// inCluster reports whether this node serves a cluster, whose resources the command cannot read.
func (a *app) inCluster() bool { return a.config.NodeAPI.Listen != "" }

// hasSandbox reports whether this node's own gateway has a sandbox that runs, or can run again.
func (a *app) hasSandbox(ctx context.Context, namespace, id string) (bool, error) {
	s, err := resource.Get[api.Sandbox](ctx, a.resources(), namespace, id)
	if err != nil {
		return false, problem.NotFound.Ignore(err)
	}
	return s.Status.Phase != api.Failed, nil
}

// hasSandboxLabel reports whether a kubelet's pod is labelled as that of a sandbox.
func (a *app) hasSandboxLabel(ctx context.Context, pod record.Record, id string) (bool, error) {
	node, err := criclient.Connect(a.machine, a.config.ContainerdAddress)
	if err != nil {
		return false, err
	}
	defer node.Close()
	filter := &cri.PodSandboxFilter{Id: pod.ID, LabelSelector: map[string]string{api.SandboxLabel: id}}
	list, err := node.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: filter})
	return len(list.GetItems()) > 0, err
}

// ownPod finds a pod, and refuses it if it runs a sandbox of the API.
func (a *app) ownPod(ctx context.Context, ref string, instead remedy) (record.Record, error) {
	pod, err := a.pod(ref)
	id := api.SandboxInPodName(pod.Name)
	if err != nil || id == "" {
		return pod, err
	}
	var owned bool
	switch {
	case pod.Kubelet && pod.StandbyName != "":
		owned = true // CRI still shows the labels of the standby pod.
	case pod.Kubelet:
		owned, err = a.hasSandboxLabel(ctx, pod, id)
	default:
		owned, err = a.hasSandbox(ctx, pod.Namespace, id)
	}
	if err != nil {
		return record.Record{}, fmt.Errorf("find out whether the sandbox API owns pod %s: %w", pod.Name, err)
	}
	if owned {
		return record.Record{}, instead.refuse("pod "+pod.Namespace+"/"+pod.Name, id, pod.Kubelet)
	}
	return pod, nil
}

// checkResumable refuses the snapshot of a sandbox that the API has suspended, and any copy
// of it. The API could not resume the sandbox while the other pod lived.
func (a *app) checkResumable(ctx context.Context, m *snapshot.Manifest) error {
	if plan.IsState(m.Name) {
		return errState(m.Name)
	}
	pod := m.Pod.Config.Value
	id := pod.GetLabels()[api.SandboxLabel]
	if id == "" || id != api.SandboxInPodName(pod.GetMetadata().GetName()) {
		return nil
	}
	owned, err := a.hasSandbox(ctx, m.Namespace, id)
	if err != nil {
		return err
	}
	inCluster := a.inCluster() && ofKubelet(m)
	if owned || inCluster {
		return fmt.Errorf(`%w; "edera restore" starts a copy instead`, toResume.refuse("snapshot "+m.Name, id, inCluster))
	}
	// A resume removes the snapshot, which a failed sandbox may still own.
	return a.checkSnapshotName(ctx, m.Namespace, m.Name, false)
}

func ofKubelet(m *snapshot.Manifest) bool {
	_, ok := m.Pod.Config.Value.GetAnnotations()[plan.KubeletAnnotation]
	return ok
}

// disown removes what ties a snapshot's pod to a sandbox of the API. The API would take a pod
// with these labels for its own, and the pod's stop would overwrite the sandbox's snapshot.
func disown(m *snapshot.Manifest) {
	pod := m.Pod.Config.Value
	if pod.GetLabels()[api.SandboxLabel] != "" {
		maps.DeleteFunc(pod.GetLabels(), func(key, _ string) bool { return strings.HasPrefix(key, api.Group+"/") })
		delete(pod.GetAnnotations(), plan.SuspendTo)
	}
}

// apiSnapshotName matches sandbox-UID-LIFE and snapshot-UID, which are the API's names in the store.
var apiSnapshotName = regexp.MustCompile(`^(sandbox|snapshot)-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(-[0-9]+)?$`)

// checkSnapshotName refuses to remove or write a snapshot whose name a resource of the API owns.
// That includes the name to which a running sandbox will be suspended. On a cluster's node, every
// name of the API's form counts as owned, unless the admin has said that its resource is gone.
func (a *app) checkSnapshotName(ctx context.Context, namespace, name string, resourceIsGone bool) error {
	if plan.IsState(name) && !resourceIsGone {
		return errState(name)
	}
	match := apiSnapshotName.FindStringSubmatch(name)
	if match == nil {
		return nil
	}
	kind, uid := match[1], match[2]
	find, instead := a.snapshotByUID, toDelete
	if kind == "sandbox" {
		find, instead = a.sandboxByUID, toKill
	}
	id, err := find(ctx, namespace, uid)
	switch {
	case err != nil:
		return fmt.Errorf("find out whether the sandbox API owns snapshot %s: %w", name, err)
	case id != "":
		return fmt.Errorf("%w, to remove it", instead.refuse("the name "+name, id, false))
	case resourceIsGone || !a.mayBeOfCluster(namespace, name):
		return nil
	}
	return fmt.Errorf("the name %s belongs to the %s with the UID %s in this node's cluster: delete that resource, "+
		`or use "edera snapshot rm --orphaned" if it is gone: %w`, name, kind, uid, errdefs.ErrFailedPrecondition)
}

// errState refuses the snapshot of a pod that keeps its state.
func errState(name string) error {
	return fmt.Errorf("the name %s belongs to a pod with %s, and to the next pod of its name: delete its Snapshot "+
		`resource, or use "edera snapshot rm --orphaned" if that is gone: %w`, name, plan.OnStop, errdefs.ErrFailedPrecondition)
}

// mayBeOfCluster is false if there is no cluster, or if the snapshot shows that no kubelet ran its pod.
func (a *app) mayBeOfCluster(namespace, name string) bool {
	if !a.inCluster() {
		return false
	}
	s, err := a.catalog.Open(namespace, name)
	if err != nil {
		return true
	}
	defer s.Close()
	return ofKubelet(s.Manifest)
}

func (a *app) sandboxByUID(ctx context.Context, namespace, uid string) (id string, err error) {
	var list api.SandboxList
	err = a.resources().List(ctx, namespace, &list)
	return nameByUID(list.Items, uid), err
}

func (a *app) snapshotByUID(ctx context.Context, namespace, uid string) (id string, err error) {
	var list api.SnapshotList
	err = a.resources().List(ctx, namespace, &list)
	return nameByUID(list.Items, uid), err
}

func nameByUID[T any, P resource.Pointer[T]](objects []T, uid string) string {
	for i := range objects {
		if o := P(&objects[i]); string(o.GetUID()) == uid {
			return o.GetName()
		}
	}
	return ""
}
