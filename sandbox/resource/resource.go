// Package resource defines the repository that keeps the resources of the sandbox API.
package resource

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/edera-shim/edera/internal/problem"
	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

// Repository behaves as a Kubernetes API server does, with generations and
// finalizers. Its errors have the kinds of package problem. Each call that
// writes an object also brings the caller's copy up to date.
type Repository interface {
	// Get never returns an older state than the caller has seen.
	Get(ctx context.Context, namespace, name string, into api.Object) error
	// List lists a namespace, or all namespaces for "". The result may be slightly out of date.
	List(ctx context.Context, namespace string, into runtime.Object) error
	Create(ctx context.Context, o api.Object) error
	// Update leaves the status alone, and fails with Conflict if the object has changed.
	Update(ctx context.Context, o api.Object) error
	// SetStatus never fails with Conflict, because each object's status has only one writer.
	SetStatus(ctx context.Context, o api.Object) error
	Delete(ctx context.Context, o api.Object) error
}

// Pointer is a pointer to a resource.
type Pointer[T any] interface {
	*T
	api.Object
}

// Get returns an object, or nil with an error.
func Get[T any, P Pointer[T]](ctx context.Context, r Repository, namespace, name string) (P, error) {
	o := P(new(T))
	if err := r.Get(ctx, namespace, name, o); err != nil {
		return nil, err
	}
	return o, nil
}

// Change reads an object, edits it and writes it back. After a conflict it starts
// again, so edit may be called more than once.
func Change[T any, P Pointer[T]](
	ctx context.Context, r Repository, namespace, name string, edit func(P) error,
) (P, error) {
	for {
		o, err := Get[T, P](ctx, r, namespace, name)
		if err != nil {
			return nil, err
		}
		err = edit(o)
		if err == nil {
			err = r.Update(ctx, o)
		}
		if !problem.Conflict.Is(err) {
			return o, err
		}
	}
}
