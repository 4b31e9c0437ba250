package mirror

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/edera-shim/edera/internal/printable"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/backend/cluster"
	"github.com/edera-shim/edera/shim/identity/trust"
	"github.com/edera-shim/edera/shim/plan"
)

const (
	callTimeout = time.Minute
	// A node is called again after slowPause if one of its pods is slow, and after failurePause if anything has failed.
	slowPause    = 500 * time.Millisecond
	failurePause = 5 * time.Second
)

// nodes calls each trusted node whenever there is news for it, and to renew its lease.
type nodes struct {
	cluster.Backend
	Options
	book    *book
	domains *domains
	// sessions has a *session for each trusted node, by name. Only the node's own reconcile uses it.
	sessions sync.Map
}

// A session is what the controller remembers of its calls to one node.
type session struct {
	// sent is what the latest call has had besides its parcel. The node needs no other call before next.
	sent rest
	next time.Time
	// signer is the node's since the time admitted, or nil.
	signer   *trust.Signer
	admitted time.Time
	// certificate is the signer's, which the given root has issued at the given time.
	certificate, root []byte
	issued            time.Time
	// warned has the latest warning about each pod, by UID.
	warned map[string]string
	// logged is when a failure was last logged.
	logged time.Time
}

// rest is all that can be news for a node, except for the capabilities themselves.
type rest struct {
	nodeapi.Mirror
	contact contact
	// running counts the declared pods that have started, and so can take their declaration.
	running int
}

func (r *nodes) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var node corev1.Node
	err := r.Client.Get(ctx, request.NamespacedName, &node)
	switch {
	case apierrors.IsNotFound(err):
		r.dismiss(request.Name, "it is not in the cluster, but may still be running")
		return reconcile.Result{}, nil
	case err != nil:
		return reconcile.Result{}, err
	case cluster.LastAddress(&node) == "":
		r.dismiss(request.Name, "it has no address, or lacks the label "+api.RuntimeLabel)
		return reconcile.Result{}, nil
	}
	stored, _ := r.sessions.LoadOrStore(node.Name, &session{})
	s := stored.(*session)
	if err := r.update(ctx, &node, s); err != nil {
		if time.Since(s.logged) > refreshEvery && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "update the node's mirror")
			s.logged = time.Now()
		}
		s.next = time.Now().Add(min(failurePause, r.renewEvery()))
	}
	return after(s.next), nil
}

// dismiss stops calling a node. Whatever it has lapses.
func (r *nodes) dismiss(node, reason string) {
	r.sessions.Delete(node)
	r.book.want(node, nil)
	r.book.unsent(node, reason)
}

// update calls a node, unless that is not due and there is no news.
func (r *nodes) update(ctx context.Context, node *corev1.Node, s *session) error {
	contact := contactOf(node)
	n, err := needsOf(ctx, r.Client, node.Name, contact.ready)
	if err != nil {
		return err
	}
	r.book.want(node.Name, n.capabilities)
	p, ok := r.book.pack(node.Name)
	if !ok {
		s.next = time.Time{} // The book wakes the node.
		return nil
	}
	m := nodeapi.Mirror{Absent: p.absent, Lease: r.Lease, Declared: n.declared, Revoked: n.revoked}
	m.Membership = r.domains.membership(ctx, s)
	now := rest{Mirror: m, contact: contact, running: countRunning(n.declaring)}
	if !p.news && reflect.DeepEqual(now, s.sent) && time.Now().Before(s.next) {
		r.book.unsent(node.Name, "")
		return nil
	}
	s.sent = now
	m.File = p.file()
	answer, err := r.call(ctx, node, m, p)
	if err != nil {
		return errors.Join(err, r.confirmPods(ctx, s, n, nodeapi.Mirrored{}, err))
	}
	pause := r.renewEvery()
	for _, lag := range answer.Behind {
		if lag.Failure == "" {
			pause = min(pause, slowPause)
		}
		pause = min(pause, failurePause)
	}
	s.next = time.Now().Add(pause)
	if p.partial {
		answer.InForce = nil // The book wakes the node when it has the rest.
	}
	confirmed := r.confirmPods(ctx, s, n, answer, nil)
	admitted := r.domains.admit(ctx, node.Name, s, answer.Signer)
	return errors.Join(confirmed, admitted, r.label(ctx, node, answer))
}

func countRunning(pods []*corev1.Pod) (count int) {
	for _, pod := range pods {
		if pod.Status.PodIP != "" {
			count++
		}
	}
	return count
}

// call sends a Mirror, and tells the book the outcome.
func (r *nodes) call(ctx context.Context, node *corev1.Node, m nodeapi.Mirror, p parcel) (nodeapi.Mirrored, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	agent := nodeapi.Client{Name: node.Name, Address: cluster.LastAddress(node), Credentials: r.Credentials}
	answer, err := agent.Mirror(ctx, m)
	switch {
	case nodeapi.Unsent(err):
		r.book.unsent(node.Name, err.Error())
	case err != nil:
		r.book.failed(node.Name, p, err.Error())
	default:
		behind := map[string]string{}
		for _, lag := range answer.Behind {
			if lag.Failure != "" {
				lag.Failure = printable.Line("pod "+lag.Pod.Name+": "+lag.Failure, 500)
			}
			behind[lag.Pod.Namespace] = max(behind[lag.Pod.Namespace], lag.Failure)
		}
		r.book.delivered(node.Name, p, behind)
	}
	return answer, err
}

// confirmPods tells on each Pod whether its annotation is in force. failure is that of the whole call.
func (r *nodes) confirmPods(ctx context.Context, s *session, n needs, answer nodeapi.Mirrored, failure error) error {
	warned := map[string]string{}
	var errs []error
	for _, pod := range n.declaring {
		uid, text := string(pod.UID), pod.Annotations[plan.Capabilities]
		granted, confirmed := pod.Annotations[api.GrantedAnnotation]
		_, malformed := plan.ParseGrants(text)
		switch {
		case confirmed && granted == text:
		case malformed != nil:
			warned[uid] = "the pod has no grants, because " + plan.Capabilities + " is malformed: " + malformed.Error()
		case slices.Contains(answer.InForce, uid):
			errs = append(errs, r.confirm(ctx, pod, text))
		case failure != nil:
			warned[uid] = "the pod's node has not been told of " + plan.Capabilities + ": " + failure.Error()
		default:
			warned[uid] = failureOf(pod, answer.Behind)
		}
		if message := warned[uid]; message != "" && s.warned[uid] == "" {
			r.Notify(pod, true, "CapabilitiesNotInForce", message)
		}
	}
	s.warned = warned
	return errors.Join(errs...)
}

func (r *nodes) confirm(ctx context.Context, pod *corev1.Pod, granted string) error {
	marked := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, api.GrantedAnnotation, granted)
	// With the UID in it, the patch cannot be applied to a later pod of the same name.
	before := pod.DeepCopy()
	before.UID = ""
	return client.IgnoreNotFound(r.Client.Patch(ctx, marked, client.MergeFrom(before)))
}

func failureOf(pod *corev1.Pod, behind []nodeapi.Lag) (failure string) {
	for _, lag := range behind {
		if lag.Pod == (nodeapi.Name{Namespace: pod.Namespace, Name: pod.Name}) {
			failure = cmp.Or(failure, lag.Failure)
		}
	}
	return failure
}

// label says in a node's labels what it can run. It also puts back a label that the node's kubelet has changed.
func (r *nodes) label(ctx context.Context, node *corev1.Node, answer nodeapi.Mirrored) error {
	labelled := node.DeepCopy()
	labelled.Labels[api.CPULabel] = answer.CPU
	labelled.Labels[api.PVHLabel] = strconv.FormatBool(answer.PVH)
	if maps.Equal(labelled.Labels, node.Labels) {
		return nil
	}
	return r.Client.Patch(ctx, labelled, client.MergeFrom(node))
}
