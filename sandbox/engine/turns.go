package engine

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "github.com/edera-shim/edera/sandbox/api/v1alpha1"
)

const (
	// turnLength is how long a turn keeps others waiting. A start that takes longer, such
	// as one with a slow pull of its image, goes on beside theirs.
	turnLength = 2 * time.Minute
	// patience is how long an object waits before it counts as urgent too.
	patience = time.Minute
	// askAgain is how often a waiting object asks for its turn. It is also woken when that has come.
	askAgain       = 15 * time.Second
	waitingForTurn = "waiting for its turn"
)

// turns limits how many sandboxes or snapshots do a heavy step at once, and shares those
// places among tenants. Nothing blocks in it, so a tenant's queue takes no workers either.
// The zero value is ready for use.
type turns struct {
	mu sync.Mutex
	// limit and wake are from the latest call of take.
	limit   int
	wake    func(api.Object)
	holding map[types.UID]*turn
	waiting map[types.UID]*turn
	// served has the number of the latest turn of each tenant that has had one since the queue was empty.
	served map[tenant]int
	number int
}

// A tenant is a namespace, or one API key in it. Namespaces take turns, and so do the keys of each.
type tenant struct{ namespace, key string }

type turn struct {
	tenant
	object api.Object
	urgent bool
	// number gives the order of arrival, and since is when the wait or the turn began.
	number int
	since  time.Time
}

func (t *turn) inNamespace() tenant { return tenant{namespace: t.namespace, key: "*"} }

// take reports whether it is an object's turn. If not, the object waits in line, and wake is
// called with it when its turn has come. In both cases the caller must call leave in the end.
func (q *turns) take(o api.Object, urgent bool, limit int, wake func(api.Object)) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
	q.wake = wake
	if q.holding == nil {
		q.holding = map[types.UID]*turn{}
		q.waiting = map[types.UID]*turn{}
		q.served = map[tenant]int{}
	}
	if q.holding[o.GetUID()] == nil && q.waiting[o.GetUID()] == nil {
		q.number++
		q.waiting[o.GetUID()] = &turn{
			tenant: tenant{o.GetNamespace(), o.GetLabels()[api.KeyLabel]},
			object: o.DeepCopyObject().(api.Object),
			number: q.number,
			since:  time.Now(),
		}
	}
	if t := q.waiting[o.GetUID()]; t != nil {
		t.urgent = urgent
	}
	q.admit(o.GetUID())
	return q.holding[o.GetUID()] != nil
}

// leave ends an object's turn or its wait, if it has one.
func (q *turns) leave(o api.Object) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.waiting, o.GetUID())
	delete(q.holding, o.GetUID())
	q.admit("")
}

// count returns how many objects have a turn or wait for one.
func (q *turns) count() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.holding) + len(q.waiting)
}

// admit gives out the free places, and wakes those that get one, except for the one that is asking.
func (q *turns) admit(asking types.UID) {
	if len(q.waiting) > 0 {
		maps.DeleteFunc(q.holding, func(_ types.UID, t *turn) bool { return time.Since(t.since) > turnLength })
	}
	for len(q.waiting) > 0 && len(q.holding) < q.limit {
		next := q.next()
		uid := next.object.GetUID()
		delete(q.waiting, uid)
		q.holding[uid] = next
		next.since = time.Now()
		q.number++
		q.served[next.tenant] = q.number
		q.served[next.inNamespace()] = q.number
		if uid != asking {
			q.wake(next.object)
		}
	}
	if len(q.waiting) == 0 && len(q.holding) == 0 {
		clear(q.served)
	}
}

// next picks the waiting object whose turn is next. Namespaces that hold fewer places go
// first. Among those, urgent objects do, and then the tenant that was served longest ago.
func (q *turns) next() *turn {
	held := map[string]int{}
	for _, t := range q.holding {
		held[t.namespace]++
	}
	now := time.Now()
	rank := func(t *turn) int {
		switch {
		case t.urgent:
			return 0
		case now.Sub(t.since) > patience && q.served[t.inNamespace()] < t.number:
			return 0 // Its namespace has had no turn in all that time.
		}
		return 1
	}
	return slices.MinFunc(slices.Collect(maps.Values(q.waiting)), func(a, b *turn) int {
		return cmp.Or(
			cmp.Compare(held[a.namespace], held[b.namespace]),
			cmp.Compare(rank(a), rank(b)),
			cmp.Compare(q.served[a.inNamespace()], q.served[b.inNamespace()]),
			cmp.Compare(q.served[a.tenant], q.served[b.tenant]),
			cmp.Compare(a.number, b.number))
	})
}
