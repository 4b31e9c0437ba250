package model

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edera-shim/edera/internal/assert"
	ct "github.com/edera-shim/edera/shim/containerdtest"
)

var snapshotNames = []string{"nightly", "golden"}

// A world is a node, its tenants, and the model of what they have been promised.
type world struct {
	*node
	seed uint64

	// mu guards the rest, and the model. A goroutine holds it except while it waits.
	mu      sync.Mutex
	gateway *process
	tenants []*tenant
	writes  int
	// blows has, by the id of a sandbox, what may have destroyed it.
	blows map[string][]blow
	// stopped has the zones whose pods have been stopped since the node was at rest.
	stopped []zone
	// chores has the goroutines that stop pods or shut the node down.
	chores sync.WaitGroup
	// full is set while the store may have no room for new zones and snapshots.
	full bool
	// troubled is set by any fault, and inDoubt by a call that may still be at work
	// after its client has gone. Both hold until the node is at rest again.
	troubled, inDoubt bool
	// due carries a fault from the step that has set it off to the main goroutine.
	due chan func()
	// powerOff ends the stalls.
	powerOff chan struct{}
}

// A blow is an event that a sandbox need not survive.
type blow struct {
	// cause must be a part of the reason that is reported.
	cause string
	at    time.Time
}

func (b blow) String() string { return b.cause }

func newWorld(t *testing.T, c *ct.Containerd, j *journal, seed uint64) *world {
	s := &steps{seed: seed, journal: j, counts: map[string]uint64{}}
	c.Node.Faults.Intercept(s.reach)
	return &world{
		node:     &node{Node: c.Node, journal: j, t: t, containerd: c, steps: s, suspends: map[string]string{}},
		seed:     seed,
		blows:    map[string][]blow{},
		due:      make(chan func(), 8),
		powerOff: make(chan struct{}),
	}
}

// violated fails the test. The round still ends, so that no goroutine is left.
func (w *world) violated(format string, args ...any) {
	w.note("VIOLATION: "+format, args...)
	w.t.Fail()
}

// unlocked lets other goroutines use the model during a wait.
func (w *world) unlocked(wait func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	wait()
}

func (w *world) sleep(d time.Duration) { w.unlocked(func() { time.Sleep(d) }) }

// dice makes the choices of one round. Each round has its own, so that it makes the same
// choices in each run of a seed, even if earlier calls have come out another way.
type dice struct{ *rand.Rand }

func (w *world) dice(round int) dice { return dice{rand.New(rand.NewPCG(w.seed, uint64(round)))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

func pick[T any](d dice, list ...T) T { return list[d.IntN(len(list))] }

// live runs the seed.
func (w *world) live() {
	w.mu.Lock()
	defer w.mu.Unlock()
	d := w.dice(0)
	for _, name := range []string{"ann", "bob", "cat"}[:pick(d, 2, 2, 3)] {
		t := &tenant{name: name, limit: pick(d, 2, 4, 100), named: map[string]*fact[bool]{}}
		for _, name := range snapshotNames {
			t.named[name] = &fact[bool]{}
			t.named[name].set(false)
		}
		w.enrol(t)
		w.tenants = append(w.tenants, t)
	}
	w.gateway = startGateway(w.node)
	defer w.stopGateway()
	defer w.steps.disarm()
	defer w.unlocked(w.chores.Wait)

	// In some seeds nothing goes wrong, so that no fault excuses a wrong answer.
	faultOneIn := pick(d, 1, 1, 2, 2, 2, 3, math.MaxInt)
	for round := 1; round <= *rounds && !w.t.Failed(); round++ {
		w.note("-- round %d", round)
		w.round(w.dice(round), faultOneIn)
	}
	for _, end := range []func(){w.settle, func() { w.openEverything(d) }, w.settle, w.wantNothingLeft} {
		if !w.t.Failed() {
			end()
		}
	}
}

// round makes a few calls at once, perhaps with a fault among them.
func (w *world) round(d dice, faultOneIn int) {
	var calls []func(*call)
	var tenants []*tenant
	var targets []*sandbox
	for range pick(d, 1, 1, 2, 2, 3, 4) {
		t, do := w.choose(d, &targets)
		tenants = append(tenants, t)
		calls = append(calls, do)
	}
	if d.oneIn(faultOneIn) {
		w.disturb(d, targets)
	}
	var clients sync.WaitGroup
	for i, do := range calls {
		delay := pick(d, 0, d.upTo(50*time.Millisecond), d.upTo(time.Second))
		var patience time.Duration
		if d.oneIn(7) {
			patience = time.Millisecond + d.upTo(time.Second).Truncate(time.Millisecond)
		}
		clients.Go(func() {
			time.Sleep(delay)
			w.mu.Lock()
			defer w.mu.Unlock()
			c := w.newCall(tenants[i])
			c.patience = patience
			do(c)
		})
	}
	w.watch(&clients, d.upTo(1500*time.Millisecond))

	w.endFaults()
	if d.oneIn(3) {
		w.makeRoom()
	}
	switch {
	case d.oneIn(6):
		w.sleep(d.upTo(90 * time.Second))
	case !w.full && (w.troubled && d.oneIn(2) || d.oneIn(8)):
		w.settle()
	}
	w.glance()
}

// watch waits for a round's clients. Meanwhile it takes one glance, and lets the faults strike that fall due.
func (w *world) watch(clients *sync.WaitGroup, glanceAfter time.Duration) {
	done := make(chan struct{})
	go func() {
		clients.Wait()
		close(done)
	}()
	glance := time.After(glanceAfter)
	// On a store with no room at all, a call to a zone waits for room.
	room := time.NewTicker(100 * time.Second)
	defer room.Stop()
	for {
		var next func()
		w.mu.Unlock()
		select {
		case next = <-w.due:
		case <-glance:
			next = func() {
				w.unlocked(w.collect)
				w.glance()
			}
		case <-room.C:
			next = w.makeRoom
		case <-done:
		}
		w.mu.Lock()
		if next == nil {
			return
		}
		next()
	}
}

// openEverything checks the contents of each suspended sandbox and each snapshot, and
// removes them all. They must not need their template for that.
func (w *world) openEverything(d dice) {
	w.note("-- the end")
	for _, t := range w.tenants {
		if d.oneIn(2) {
			w.note("%s loses its template", t.name)
			assert.Check(w.t, w.resources().Delete(w.t.Context(), templateOf(t)))
		}
		next := func() *call { return w.newCall(t) }
		open := func(s *sandbox) {
			for _, path := range paths {
				next().read(s, path)
			}
			next().kill(s)
		}
		// The running ones have been checked. They go first, to make room for the others.
		for _, s := range t.sandboxes {
			if s.mayExist() && (s.state.may(running) || !s.failedBy.IsZero()) {
				next().kill(s)
			}
		}
		for _, s := range t.sandboxes {
			if s.state.may(suspended...) && s.dead == 0 {
				if !s.state.may(s.policy.usable()...) {
					next().connect(s, time.Hour)
				}
				open(s)
			}
		}
		for _, s := range t.snapshots {
			if !s.exists.may(true) {
				continue
			}
			for _, child := range next().create(settings{policy: policies[0], timeout: time.Hour}, s, false).children {
				open(child)
			}
			next().deleteSnapshot(s)
		}
	}
}

// wantNothingLeft gives the engine and the collector time to remove what they still have to.
func (w *world) wantNothingLeft() {
	var left []string
	for _, pause := range []time.Duration{0, time.Minute, 2 * time.Minute, 10 * time.Minute} {
		w.sleep(pause)
		w.collect()
		if left = w.leftovers(); len(left) == 0 {
			return
		}
	}
	slices.Sort(left)
	w.violated("these are left behind:\n%s", strings.Join(left, "\n"))
}
