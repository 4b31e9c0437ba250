// Package cluster is the gateway's backend on Kubernetes. The controller also uses
// it to reach resources and nodes. It keeps no state.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"reflect"
	"slices"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edera-shim/edera/capability"
	"github.com/edera-shim/edera/internal/document"
	"github.com/edera-shim/edera/internal/problem"
	"github.com/edera-shim/edera/node/nodeapi"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

// Backend implements gateway.Backend.
type Backend struct {
	// Client may read from a cache. Live always reads from the API server.
	Client      client.Client
	Live        client.Reader
	Credentials nodeapi.Credentials
}

// Scheme returns a scheme with all the types that the gateway and the controller use.
func Scheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(api.AddToScheme, corev1.AddToScheme, admissionv1.AddToScheme)
	return scheme, builder.AddToScheme(scheme)
}

// Connect returns a Backend that has no cache.
func Connect(config *rest.Config, credentials nodeapi.Credentials) (Backend, error) {
	if err := credentials.Check(); err != nil {
		return Backend{}, err
	}
	scheme, err := Scheme()
	if err != nil {
		return Backend{}, err
	}
	c, err := client.New(config, client.Options{Scheme: scheme})
	return Backend{Client: c, Live: c, Credentials: credentials}, err
}

// Translate gives an error of the API server a kind of package problem.
func Translate(err error) error {
	kind := problem.Unavailable
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled):
		return err
	case apierrors.IsNotFound(err):
		kind = problem.NotFound
	case apierrors.IsAlreadyExists(err):
		kind = problem.Exists
	case apierrors.IsConflict(err):
		kind = problem.Conflict
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsRequestEntityTooLargeError(err):
		kind = problem.Invalid
	case apierrors.IsForbidden(err):
		kind = problem.Denied
	}
	return kind.Errorf("%w", err)
}

// Get implements resource.Repository.
func (b Backend) Get(ctx context.Context, namespace, name string, into api.Object) error {
	if document.IsName(namespace) && document.IsName(name) {
		reflect.ValueOf(into).Elem().SetZero()
		err := b.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
		if !apierrors.IsNotFound(err) {
			return Translate(err)
		}
	}
	return problem.NotFound.Errorf("there is no %s %.200q", resource.KindOf(into), name)
}

// List implements resource.Repository.
func (b Backend) List(ctx context.Context, namespace string, into runtime.Object) error {
	return Translate(b.Client.List(ctx, into.(client.ObjectList), client.InNamespace(namespace)))
}

// Create implements resource.Repository.
func (b Backend) Create(ctx context.Context, o api.Object) error {
	return Translate(b.Client.Create(ctx, o))
}

// Update implements resource.Repository.
func (b Backend) Update(ctx context.Context, o api.Object) error {
	return Translate(b.Client.Update(ctx, o))
}

// SetStatus implements resource.Repository.
func (b Backend) SetStatus(ctx context.Context, o api.Object) error {
	patch, err := json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": o.GetUID()},
		{"op": "add", "path": "/status", "value": reflect.ValueOf(o).Elem().FieldByName("Status").Interface()},
	})
	if err != nil {
		return err
	}
	return Translate(b.Client.Status().Patch(ctx, o, client.RawPatch(types.JSONPatchType, patch)))
}

// Delete implements resource.Repository.
func (b Backend) Delete(ctx context.Context, o api.Object) error {
	err := Translate(b.Client.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}))
	if problem.Conflict.Is(err) {
		return problem.NotFound.Errorf("%s %q has been replaced", resource.KindOf(o), o.GetName())
	}
	return err
}

// Capability implements gateway.Backend.
func (b Backend) Capability(ctx context.Context, namespace, name string) (capability.Spec, error) {
	c, err := resource.Get[api.Capability](ctx, b, namespace, name)
	if err != nil {
		return capability.Spec{}, err
	}
	parsed, err := c.Parse()
	if err != nil {
		return capability.Spec{}, problem.WrongState.Errorf("the capability %q is malformed: %w", name, err)
	}
	return parsed.Spec, nil
}

// EndOf implements gateway.Backend. It reads the controller's event, which a cluster usually keeps for an hour.
func (b Backend) EndOf(ctx context.Context, namespace, name string) string {
	if !document.IsName(name) {
		return ""
	}
	var events corev1.EventList
	about := client.MatchingFields{"involvedObject.kind": "Sandbox", "involvedObject.name": name, "reason": api.Ended}
	if b.Live.List(ctx, &events, client.InNamespace(namespace), about) != nil || len(events.Items) == 0 {
		return ""
	}
	latest := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	return latest.Message
}

// Node implements gateway.Backend.
func (b Backend) Node(ctx context.Context, name string) (nodeapi.Node, error) {
	var node corev1.Node
	if err := b.Client.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return nil, Translate(err)
	}
	address := Address(&node)
	switch {
	case !Trusted(&node):
		return nil, problem.Unavailable.Errorf("the node %q lacks the label %s=true", name, api.RuntimeLabel)
	case address == "":
		return nil, problem.Unavailable.Errorf("the node %q is not ready", name)
	}
	return nodeapi.Client{Name: name, Address: address, Credentials: b.Credentials}, nil
}

// Trusted reports whether an admin has admitted a node for zones. No other node is ever called.
func Trusted(node *corev1.Node) bool { return node.Labels[api.RuntimeLabel] == "true" }

// Address returns the address of a node's API, or "" if the node is not ready or not trusted.
func Address(node *corev1.Node) string {
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return ""
	}
	return LastAddress(node)
}

// LastAddress is Address, whether or not the node's kubelet still reports.
func LastAddress(node *corev1.Node) string {
	if !Trusted(node) {
		return ""
	}
	if address := node.Annotations[api.AddressAnnotation]; address != "" {
		return address
	}
	for _, a := range node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			return net.JoinHostPort(a.Address, strconv.Itoa(nodeapi.Port))
		}
	}
	return ""
}
