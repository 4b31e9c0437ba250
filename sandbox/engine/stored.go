package engine

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/log"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/snapshotter/registry"
)

// tellTimeout bounds the wait for nodes that are told something which no sandbox needs.
const tellTimeout = 5 * time.Second

func (e *Engine) save(ctx context.Context, pod nodeapi.Name, stored *api.Stored, suspend bool) error {
	node, err := e.Node(ctx, stored.Nodes[0])
	if err != nil {
		return err
	}
	saved, err := node.Save(ctx, nodeapi.Save{Pod: pod, Snapshot: stored.Name, Suspend: suspend})
	if err != nil {
		return err
	}
	noteSaved(stored, saved)
	return nil
}

func noteSaved(stored *api.Stored, saved nodeapi.Saved) {
	stored.Taken = new(metav1.NewMicroTime(saved.Taken))
	stored.Bytes = saved.Bytes
	stored.CPU = saved.CPU
}

// reference returns a snapshot's place in the registry. The snapshots of a namespace
// are in one repository, so that they share their blobs.
func (e *Engine) reference(namespace string, stored *api.Stored) string {
	return e.Registry + "/" + namespace + ":" + stored.Name
}

func (e *Engine) transfer(ctx context.Context, on string, r nodeapi.Transfer) error {
	node, err := e.Node(ctx, on)
	if err != nil {
		return err
	}
	return node.Transfer(ctx, r)
}

func (e *Engine) push(ctx context.Context, o api.Reconciled, stored *api.Stored) error {
	reference := e.reference(o.GetNamespace(), stored)
	snapshot := nodeapi.Name{Namespace: o.GetNamespace(), Name: stored.Name}
	err := e.transfer(ctx, stored.Nodes[0], nodeapi.Transfer{Snapshot: snapshot, Reference: reference})
	if err == nil {
		stored.Reference = reference
	}
	setDurable(o, stored)
	return err
}

// pull has a node fetch the snapshot that a pod starts from, if there is one and the registry has it.
func (e *Engine) pull(ctx context.Context, namespace string, from *api.Stored, node string) error {
	if from == nil || from.Reference == "" {
		return nil
	}
	snapshot := nodeapi.Name{Namespace: namespace, Name: from.Name}
	return e.transfer(ctx, node, nodeapi.Transfer{Snapshot: snapshot, Reference: from.Reference, Pull: true})
}

func setDurable(o api.Reconciled, stored *api.Stored) {
	if stored.Reference != "" {
		setCondition(o, api.Durable, true, "Pushed", "")
	} else {
		setCondition(o, api.Durable, false, "OnOneNode", "only the node "+stored.Nodes[0]+" has it")
	}
}

func copies(s *api.Snapshot) []string { return strings.Fields(s.Annotations[api.CopiesAnnotation]) }

// noteCopy records that a node has a copy of a snapshot. It uses an annotation, because
// only the snapshot's own reconciler may write the status.
func (e *Engine) noteCopy(ctx context.Context, s *api.Snapshot, node string) error {
	if slices.Contains(copies(s), node) {
		return nil
	}
	annotate(s, api.CopiesAnnotation, strings.Join(append(copies(s), node), " "))
	return e.Resources.Update(ctx, s)
}

// tellNames gives some nodes a snapshot's names in the API, because a node cannot read a cluster's resources.
// Only the nodes' commands use them, so a failure holds nothing up.
func (e *Engine) tellNames(ctx context.Context, s *api.Snapshot, nodes ...string) {
	ctx, cancel := context.WithTimeout(ctx, tellTimeout)
	defer cancel()
	aliases := nodeapi.Aliases{Snapshot: nodeapi.Name{Namespace: s.Namespace, Name: s.Status.Stored.Name}, Names: []string{s.Name}}
	if s.Spec.Alias != "" {
		aliases.Names = append(aliases.Names, s.Spec.Alias)
	}
	for _, name := range nodes {
		node, err := e.Node(ctx, name)
		if err == nil {
			err = node.SetAliases(ctx, aliases)
		}
		if problem.NotFound.Ignore(err) != nil {
			log.G(ctx).WithError(err).Warnf("the node %s has not learnt the names of snapshot %s/%s", name, s.Namespace, s.Name)
		}
	}
}

// removeFromNodes deletes the copies of a snapshot that nodes have.
func (e *Engine) removeFromNodes(ctx context.Context, namespace string, stored api.Stored) (err error) {
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	for _, name := range stored.Nodes {
		node, failure := e.Node(ctx, name)
		if failure == nil {
			failure = node.Remove(ctx, nodeapi.Name{Namespace: namespace, Name: stored.Name})
		}
		err = errors.Join(err, problem.NotFound.Ignore(failure))
	}
	return err
}

// remove deletes every copy of a snapshot. That includes a copy in the registry whose
// push was not recorded because of a crash. What the registry refuses to delete is no
// failure, since no retry would help. The snapshot's owner gets a warning that names it.
func (e *Engine) remove(ctx context.Context, owner api.Object, stored api.Stored) error {
	err := e.removeFromNodes(ctx, owner.GetNamespace(), stored)
	reference := stored.Reference
	if reference == "" && e.Registry != "" {
		reference = e.reference(owner.GetNamespace(), &stored)
	}
	if reference == "" {
		return err
	}
	failure := removeFromRegistry(ctx, reference)
	if leftover, final := errors.AsType[*registry.Leftover](failure); final {
		e.Notify(owner, true, "LeftInRegistry", printable.Line(leftover.Error(), maxMessage))
		return err
	}
	return errors.Join(err, failure)
}

// ownTag matches the tags that the engine pushes. Each has a manifest of its own.
var ownTag = regexp.MustCompile(`^(sandbox|snapshot|pod)-[0-9a-f-]{36}(-[0-9]+)?$`)

func removeFromRegistry(ctx context.Context, reference string) error {
	remote, err := registry.Open(reference, false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, workspaceTimeout)
	defer cancel()
	return remote.Delete(ctx, ownTag.MatchString)
}
