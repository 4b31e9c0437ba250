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
	// patience is how long a sandbox waits before it counts as urgent too.
	patience = time.Minute
	// askAgain is how often a waiting sandbox asks for its turn. It is also woken when that has come.
	askAgain       = 15 * time.Second
	waitingForTurn = "waiting for its turn"
)

// turns limits how many sandboxes do a heavy step at once, and shares those places
// among tenants. Nothing blocks in it, so a tenant's queue takes no workers either.
// The zero value is ready for use.
type turns struct {
	mu sync.Mutex
	// limit and wake are from the latest call of take.
	limit   int
	wake    func(namespace, name string)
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
	uid    types.UID
	name   string
	urgent bool
	// number gives the order of arrival, and since is when the wait or the turn began.
	number int
	since  time.Time
}

func (t *turn) inNamespace() tenant { return tenant{namespace: t.namespace, key: "*"} }

// take reports whether it is a sandbox's turn. If not, the sandbox waits in line, and wake is
// called with it when its turn has come. In both cases the caller must call leave in the end.
func (q *turns) take(s *api.Sandbox, urgent bool, limit int, wake func(namespace, name string)) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
	q.wake = wake
	if q.holding == nil {
		q.holding = map[types.UID]*turn{}
		q.waiting = map[types.UID]*turn{}
		q.served = map[tenant]int{}
	}
	if q.holding[s.UID] == nil && q.waiting[s.UID] == nil {
		q.number++
		q.waiting[s.UID] = &turn{
			tenant: tenant{s.Namespace, s.Labels[api.KeyLabel]},
			uid:    s.UID,
			name:   s.Name,
			number: q.number,
			since:  time.Now(),
		}
	}
	if t := q.waiting[s.UID]; t != nil {
		t.urgent = urgent
	}
	q.admit(s.UID)
	return q.holding[s.UID] != nil
}

// leave ends a sandbox's turn or its wait, if it has one.
func (q *turns) leave(s *api.Sandbox) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.waiting, s.UID)
	delete(q.holding, s.UID)
	q.admit("")
}

// admit gives out the free places, and wakes those that get one, except for the sandbox that is asking.
func (q *turns) admit(asking types.UID) {
	if len(q.waiting) > 0 {
		maps.DeleteFunc(q.holding, func(_ types.UID, t *turn) bool { return time.Since(t.since) > turnLength })
	}
	for len(q.waiting) > 0 && len(q.holding) < q.limit {
		next := q.next()
		delete(q.waiting, next.uid)
		q.holding[next.uid] = next
		next.since = time.Now()
		q.number++
		q.served[next.tenant] = q.number
		q.served[next.inNamespace()] = q.number
		if next.uid != asking {
			q.wake(next.namespace, next.name)
		}
	}
	if len(q.waiting) == 0 && len(q.holding) == 0 {
		clear(q.served)
	}
}

// next picks the waiting sandbox whose turn is next. Namespaces that hold fewer places go
// first. Among those, urgent sandboxes do, and then the tenant that was served longest ago.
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
