package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
)

// capabilities puts each Capability into the book, and reports on it what the book knows.
type capabilities struct {
	cluster.Backend
	Options
	book *book
}

func (r capabilities) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	name := capabilityName(request.NamespacedName)
	var c api.Capability
	// The cache may lack the annotation that was written last, or a capability that a pod already names.
	err := r.Live.Get(ctx, request.NamespacedName, &c)
	if apierrors.IsNotFound(err) {
		r.book.open(name, nil)
		r.book.resolve(name, nil)
		return after(r.book.review(name).recheck), nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	listed, err := r.listedNodes(ctx, &c)
	if err != nil {
		return reconcile.Result{}, err
	}
	r.book.open(name, listed)
	now, fault := r.read(ctx, &c)
	if problem.Unavailable.Is(fault) || ctx.Err() != nil {
		return reconcile.Result{}, fault // The nodes keep what they have.
	}
	r.book.resolve(name, now)
	s := r.book.review(name)
	if err := r.record(ctx, &c, s.nodes); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	r.book.list(name, s.nodes)
	if c.DeletionTimestamp != nil && len(s.nodes) == 0 {
		return reconcile.Result{}, nil
	}
	if err := r.report(ctx, &c, s, fault); err != nil {
		return reconcile.Result{}, err
	}
	next := time.Now().Add(r.renewEvery())
	if !s.recheck.IsZero() && s.recheck.Before(next) {
		next = s.recheck
	}
	return after(next), nil
}

// after asks for another run at a time, unless that is zero.
func after(t time.Time) reconcile.Result {
	if t.IsZero() {
		return reconcile.Result{}
	}
	return reconcile.Result{RequeueAfter: max(time.Until(t), time.Millisecond)}
}

// listedNodes returns the nodes that may have a capability, according to its annotation.
// One that has only the finalizer was given to every node by an earlier release.
func (r capabilities) listedNodes(ctx context.Context, c *api.Capability) ([]string, error) {
	text, annotated := c.Annotations[api.CopiesAnnotation]
	if annotated || !controllerutil.ContainsFinalizer(c, api.Finalizer) {
		return strings.FieldsFunc(text, func(r rune) bool { return r == ',' }), nil
	}
	var nodes corev1.NodeList
	err := r.Client.List(ctx, &nodes, client.HasLabels{api.CPULabel}, client.UnsafeDisableDeepCopy)
	var names []string
	for i := range nodes.Items {
		names = append(names, nodes.Items[i].Name)
	}
	return names, err
}

// read checks a capability, and returns it with its secrets. The result is nil if it grants nothing.
func (r capabilities) read(ctx context.Context, c *api.Capability) (*content, error) {
	if c.DeletionTimestamp != nil {
		return nil, nil
	}
	parsed, err := c.Parse()
	if err != nil {
		return nil, problem.Invalid.Errorf("%w", err)
	}
	result := &content{Capability: parsed, secrets: map[capability.SecretKeyRef][]byte{}, read: time.Now()}
	var values [][]byte
	for _, h := range parsed.Spec.HTTP {
		if h.Credential == nil {
			continue
		}
		ref := h.Credential.SecretKeyRef
		var secret corev1.Secret
		if err := r.Live.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: ref.Name}, &secret); err != nil {
			return nil, cluster.Translate(err)
		}
		if _, _, err := h.Credential.Render(secret.Data[ref.Key]); err != nil {
			return nil, problem.Invalid.Errorf("the key %q of the secret %s: %w", ref.Key, ref.Name, err)
		}
		result.secrets[ref] = secret.Data[ref.Key]
		values = append(values, secret.Data[ref.Key])
	}
	text, err := json.Marshal([]any{parsed.Spec, values})
	if err != nil {
		return nil, err
	}
	result.version = fmt.Sprintf("%x", sha256.Sum256(text))
	return result, nil
}

// record lists the nodes in a capability's annotation. A deleted capability keeps its finalizer while there are any.
func (r capabilities) record(ctx context.Context, c *api.Capability, nodes []string) error {
	var changed bool
	switch {
	case c.DeletionTimestamp == nil:
		changed = controllerutil.AddFinalizer(c, api.Finalizer)
	case len(nodes) == 0:
		changed = controllerutil.RemoveFinalizer(c, api.Finalizer)
	}
	text := strings.Join(nodes, ",")
	if old, annotated := c.Annotations[api.CopiesAnnotation]; !changed && annotated && old == text {
		return nil
	}
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, api.CopiesAnnotation, text)
	return r.Client.Update(ctx, c)
}

// report updates a capability's Ready condition. fault is the capability's own mistake.
func (r capabilities) report(ctx context.Context, c *api.Capability, s standing, fault error) error {
	ready := metav1.Condition{Type: api.Ready, Status: metav1.ConditionFalse, ObservedGeneration: c.Generation}
	faults := s.failures
	switch {
	case c.DeletionTimestamp != nil && len(faults) > 0:
		ready.Reason = "StillOnNodes"
	case fault != nil && !s.pending:
		ready.Reason = "GrantsNothing"
	case len(faults) > 0:
		ready.Reason = "NotOnAllNodes"
	case s.pending, c.DeletionTimestamp != nil:
		return nil // The nodes are about to answer.
	default:
		ready.Status = metav1.ConditionTrue
		ready.Reason = "OnAllNodes"
	}
	if fault != nil {
		faults = slices.Insert(faults, 0, fault.Error())
	}
	ready.Message = printable.Line(strings.Join(faults, "; "), 2048)
	if !meta.SetStatusCondition(&c.Status.Conditions, ready) {
		return nil
	}
	r.Notify(c, ready.Status == metav1.ConditionFalse, ready.Reason, ready.Message)
	return problem.NotFound.Ignore(r.SetStatus(ctx, c))
}
