package controller

import (
	"context"
	"sync"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// queues lets the engine add objects to the work queues of the controllers.
type queues struct{ byKind sync.Map }

// source returns the source through which the controller of a kind hands its queue over.
func (q *queues) source(kind api.Object) source.Source {
	return source.Func(func(_ context.Context, its queue) error {
		q.byKind.Store(resource.KindOf(kind), its)
		return nil
	})
}

func (q *queues) add(o api.Object) {
	if its, started := q.byKind.Load(resource.KindOf(o)); started {
		its.(queue).Add(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(o)})
	}
}
