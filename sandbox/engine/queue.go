package engine

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/log"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
	"github.com/edera-shim/edera/sandbox/resource"
)

const (
	// Workers is how many objects are reconciled at once. A worker spends most of its time waiting.
	Workers  = 128
	minRetry = 200 * time.Millisecond
	maxRetry = 30 * time.Second
	// resync is how often all objects are reconciled, in case a change to a pod or a template was missed.
	resync = 30 * time.Second
)

type key struct{ kind, namespace, name string }

// Queue calls an Engine's reconcilers on a single node, where there is no Kubernetes to do so.
type Queue struct {
	keys workqueue.TypedRateLimitingInterface[key]
}

// Backoff returns the rate limiter that sets the pause after each failure of a Reconciler.
func Backoff[Key comparable]() workqueue.TypedRateLimiter[Key] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[Key](minRetry, maxRetry)
}

// NewQueue returns an empty Queue.
func NewQueue() Queue {
	return Queue{workqueue.NewTypedRateLimitingQueue(Backoff[key]())}
}

// Add schedules an object to be reconciled.
func (q Queue) Add(o api.Object) { q.keys.Add(key{resource.KindOf(o), o.GetNamespace(), o.GetName()}) }

// Run reconciles objects and keeps standby pods until ctx ends, and then waits for its workers. It sets e.Requeue.
func (q Queue) Run(ctx context.Context, e *Engine) {
	e.Requeue = q.Add
	reconcilers := map[string]Reconciler{
		"Sandbox":         e.Sandboxes(),
		"Snapshot":        e.Snapshots(),
		"Fork":            e.Forks(),
		"SandboxSession":  e.Sessions(),
		"Build":           e.Builds(),
		"SandboxTemplate": e.Templates(),
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	defer q.keys.ShutDown()
	for range Workers {
		workers.Go(func() {
			for {
				k, closed := q.keys.Get()
				if closed {
					return
				}
				if reconcile, ok := reconcilers[k.kind]; ok && ctx.Err() == nil {
					q.work(ctx, k, reconcile)
				}
				q.keys.Done(k)
			}
		})
	}
	if e.Standby != nil {
		workers.Go(func() { e.KeepStandby(ctx) })
	}
	tick := time.Tick(resync)
	for {
		if err := q.addAll(ctx, e.Resources); err != nil {
			log.G(ctx).WithError(err).Error("list the resources")
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (q Queue) work(ctx context.Context, k key, reconcile Reconciler) {
	after, err := reconcile(ctx, k.namespace, k.name)
	if err != nil {
		q.keys.AddRateLimited(k)
		return
	}
	q.keys.Forget(k)
	if after > 0 {
		q.keys.AddAfter(k, after)
	}
}

func (q Queue) addAll(ctx context.Context, objects resource.Repository) error {
	lists := []runtime.Object{
		&api.SandboxList{}, &api.SnapshotList{}, &api.ForkList{}, &api.SandboxSessionList{}, &api.BuildList{},
		&api.SandboxTemplateList{},
	}
	for _, list := range lists {
		if err := objects.List(ctx, "", list); err != nil {
			return err
		}
		err := meta.EachListItem(list, func(o runtime.Object) error {
			if t, ok := o.(*api.SandboxTemplate); !ok || t.Spec.Warm() {
				q.Add(o.(api.Object))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
