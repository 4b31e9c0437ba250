package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

const (
	// mirrorEvery is how soon a changed Secret reaches the nodes. To watch Secrets
	// instead, the controller would need the right to list all of them.
	mirrorEvery = time.Minute
	nodeTimeout = 2 * time.Minute
)

// mirror copies all capabilities to every node, because a pod may be scheduled
// anywhere and needs its capabilities before it sends its first packet. It also
// labels each node with its kind of CPU.
type mirror struct {
	cluster.Backend
	notify func(o api.Object, warning bool, reason, message string)
}

func (m mirror) register(mgr manager.Manager) error {
	// Every change leads to the same request, since one run handles all capabilities and nodes.
	all := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{}}
	})
	return builder.ControllerManagedBy(mgr).Named("capability").WithOptions(options(1)).
		Watches(&api.Capability{}, all, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Node{}, all, builder.WithPredicates(nodeChanged)).
		Complete(m)
}

func (m mirror) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var list api.CapabilityList
	if err := m.Client.List(ctx, &list); err != nil {
		return reconcile.Result{}, err
	}
	var file capability.File
	secrets := map[capability.Name]capability.Secret{}
	faults := make([]error, len(list.Items))
	for i := range list.Items {
		c := &list.Items[i]
		if c.DeletionTimestamp != nil {
			continue
		}
		parsed, err := m.resolve(ctx, c, secrets)
		if problem.Unavailable.Is(err) {
			return reconcile.Result{}, err // Sending the file without this capability would revoke it.
		}
		faults[i] = err
		if err == nil {
			file.Capabilities = append(file.Capabilities, parsed)
		}
	}
	for _, secret := range secrets {
		file.Secrets = append(file.Secrets, secret)
	}
	sendErr := m.send(ctx, file)
	err := sendErr
	for i := range list.Items {
		reportErr := m.report(ctx, &list.Items[i], faults[i], sendErr)
		err = errors.Join(err, client.IgnoreNotFound(reportErr))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: mirrorEvery}, nil
}

// resolve checks a capability, and adds to secrets the values that it needs and no others.
func (m mirror) resolve(
	ctx context.Context, c *api.Capability, secrets map[capability.Name]capability.Secret,
) (capability.Capability, error) {
	parsed, err := c.Parse()
	if err != nil {
		return parsed, problem.Invalid.Errorf("%w", err)
	}
	for _, h := range parsed.Spec.HTTP {
		if h.Credential == nil {
			continue
		}
		ref := h.Credential.SecretKeyRef
		var secret corev1.Secret
		if err := m.Live.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: ref.Name}, &secret); err != nil {
			return parsed, cluster.Translate(err)
		}
		if _, _, err := h.Credential.Render(secret.Data[ref.Key]); err != nil {
			return parsed, problem.Invalid.Errorf("the key %q of the secret %s: %w", ref.Key, ref.Name, err)
		}
		name := capability.Name{Namespace: c.Namespace, Name: ref.Name}
		if _, ok := secrets[name]; !ok {
			secrets[name] = capability.Secret{Name: name, Data: map[string][]byte{}}
		}
		secrets[name].Data[ref.Key] = secret.Data[ref.Key]
	}
	return parsed, nil
}

// send copies the file to the nodes that are ready. The others get it once they become ready.
func (m mirror) send(ctx context.Context, file capability.File) error {
	var list corev1.NodeList
	if err := m.Client.List(ctx, &list, client.MatchingLabels{api.RuntimeLabel: "true"}); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(32)
	for _, node := range list.Items {
		if cluster.Address(&node) == "" {
			continue
		}
		group.Go(func() error {
			if err := m.sendTo(ctx, &node, file); err != nil {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (m mirror) sendTo(ctx context.Context, node *corev1.Node, file capability.File) error {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	agent, err := m.Node(ctx, node.Name)
	if err != nil {
		return err
	}
	info, err := agent.Mirror(ctx, file)
	if err != nil || node.Labels[api.CPULabel] == info.CPU {
		return err
	}
	before := node.DeepCopy()
	node.Labels[api.CPULabel] = info.CPU
	return m.Client.Patch(ctx, node, client.MergeFrom(before))
}

// report updates a capability's finalizer and its Ready condition. fault is the
// capability's own mistake, and sendErr is why a node did not get the file.
func (m mirror) report(ctx context.Context, c *api.Capability, fault, sendErr error) error {
	if c.DeletionTimestamp != nil {
		if sendErr == nil && controllerutil.RemoveFinalizer(c, api.Finalizer) {
			return m.Client.Update(ctx, c)
		}
		return nil
	}
	if controllerutil.AddFinalizer(c, api.Finalizer) {
		if err := m.Client.Update(ctx, c); err != nil {
			return err
		}
	}
	ready := metav1.Condition{Type: api.Ready, Status: metav1.ConditionFalse, ObservedGeneration: c.Generation}
	switch {
	case fault != nil:
		ready.Reason = "GrantsNothing"
		ready.Message = printable.Line(fault.Error(), 2048)
	case sendErr != nil:
		ready.Reason = "NotOnAllNodes"
		ready.Message = printable.Line(sendErr.Error(), 2048)
	default:
		ready.Status = metav1.ConditionTrue
		ready.Reason = "OnAllNodes"
	}
	if !meta.SetStatusCondition(&c.Status.Conditions, ready) {
		return nil
	}
	m.notify(c, ready.Status == metav1.ConditionFalse, ready.Reason, ready.Message)
	return problem.NotFound.Ignore(m.SetStatus(ctx, c))
}
