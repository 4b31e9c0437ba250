package mirror

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// A world has one capability and one node, whose calls go wrong in every way.
type world struct {
	*testing.T
	random *rand.Rand
	book   *book
	// content and listed are what the API server has.
	content *content
	listed  []string
	wanted  bool
	// inUse is the version that a pod of the node uses, until the node's lease ends.
	inUse     string
	leaseEnds time.Time
	// call is the one that is under way, or nil.
	call *parcel
}

var web = capabilityName{Namespace: "team", Name: "web"}

func (w *world) restartController() {
	w.book = newBook(DefaultLease)
	w.book.wakeCapability, w.book.wakeNode = func(capabilityName) {}, func(string) {}
	w.call = nil
}

func (w *world) reconcileCapability() {
	w.book.open(web, w.listed)
	w.book.resolve(web, w.content)
	s := w.book.review(web)
	if w.random.IntN(5) == 0 {
		return // The annotation could not be written.
	}
	w.listed = s.nodes
	w.book.list(web, s.nodes)
	stale := w.using() != "" && w.using() != versionOf(w.content)
	if stale && !s.pending {
		w.Fatalf("the node uses the version %q of %q, and nothing is pending", w.using(), versionOf(w.content))
	}
}

func (w *world) using() string {
	if time.Now().After(w.leaseEnds) {
		return ""
	}
	return w.inUse
}

// stepCall begins a call, or ends the one that is under way.
func (w *world) stepCall() {
	if w.call == nil {
		w.book.want("node", map[capabilityName]bool{web: w.wanted})
		if p, ok := w.book.pack("node"); ok {
			w.call = &p
		}
		return
	}
	p := *w.call
	w.call = nil
	store := func() { w.inUse, w.leaseEnds = versionOf(p.contents[web]), time.Now().Add(DefaultLease) }
	switch w.random.IntN(6) {
	case 0:
		w.book.unsent("node", "it is down")
	case 1:
		w.book.failed("node", p, "the request was lost")
	case 2:
		store()
		w.book.failed("node", p, "the answer was lost")
	case 3:
		w.book.delivered("node", p, map[string]string{"team": ""}) // The pod goes on with what it had.
	default:
		store()
		w.book.delivered("node", p, nil)
	}
}

func TestTheBookNeverMissesACopy(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{T: t, random: rand.New(rand.NewPCG(seed, 0))}
			w.restartController()
			for step := range 300 {
				switch n := w.random.IntN(20); {
				case n == 0:
					w.restartController()
				case n == 1:
					w.content = nil
				case n < 4:
					w.content = &content{version: strconv.Itoa(w.random.IntN(3))}
				case n < 6:
					w.wanted = !w.wanted
				case n < 8:
					time.Sleep(time.Duration(w.random.Int64N(int64(DefaultLease))))
				case n < 13:
					w.reconcileCapability()
				default:
					w.stepCall()
				}
				if w.using() != "" && !slices.Contains(w.listed, "node") {
					t.Fatalf("with the seed %d, the node has a copy that is not listed at step %d", seed, step)
				}
			}
		})
	}
}
