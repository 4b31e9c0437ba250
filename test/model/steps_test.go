package model

import (
	"context"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// steps gets each step of the fakes, and each write and log line of the gateway. It makes
// steps take time, so that the work of concurrent calls interleaves, and it springs traps.
type steps struct {
	seed    uint64
	journal *journal

	mu sync.Mutex
	// counts has the number of steps of each name so far.
	counts map[string]uint64
	traps  []*trap
	// open is the number of steps that are taking their time now.
	open     int
	lastWork time.Time
	// off makes all steps succeed at once, while the node has no power.
	off bool
}

// A trap waits for a step.
type trap struct {
	// fits reports whether a step counts. skip is how many of those pass before the trap springs.
	fits func(name string) bool
	skip int
	// spring runs in the step's goroutine. If it returns an error, the step fails.
	spring func(ctx context.Context, name string) error
}

// hasPrefix reports whether a name begins with any of some prefixes.
func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// watches reports whether a step belongs to a goroutine that watches a zone for its whole life.
func watches(name string) bool { return hasPrefix(name, "agent.Wait", "agent.Read") }

// polls reports whether a step is also taken on a node that has nothing to do.
func polls(name string) bool {
	return hasPrefix(name, "cri.List", "cri.ContainerStatus", "cri.PodSandboxStatus")
}

// mayWait reports whether a step can take time. The others may be taken under a file lock
// or a mutex, and a wait for such a lock would stop the bubble's clock for good.
func mayWait(name string) bool {
	return hasPrefix(name, "cri.", "agent.", "workspace.", "guest.", "xen.Save", "xen.WriteMemory", "link.Attach")
}

// reach is a faulttest.Hook.
func (s *steps) reach(ctx context.Context, name string) error {
	if watches(name) {
		return nil
	}
	sprung, delay := s.begin(name)
	defer s.end()
	if *trace {
		s.journal.note("        %s", name)
	}
	for _, t := range sprung {
		if err := t.spring(ctx, name); err != nil {
			return err
		}
	}
	if delay > 0 {
		time.Sleep(delay)
	}
	return nil
}

// begin returns the traps that a step springs, and how long it takes.
func (s *steps) begin(name string) (sprung []*trap, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open++
	if s.off {
		return nil, 0
	}
	if !polls(name) {
		s.lastWork = time.Now()
	}
	s.traps = slices.DeleteFunc(s.traps, func(t *trap) bool {
		if t.fits(name) {
			t.skip--
		}
		if t.skip < 0 {
			sprung = append(sprung, t)
		}
		return t.skip < 0
	})
	if mayWait(name) {
		s.counts[name]++
		delay = s.duration(name, s.counts[name])
	}
	return sprung, delay
}

func (s *steps) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
}

// duration depends only on the seed and the step, so that runs of a seed are much alike.
func (s *steps) duration(name string, count uint64) time.Duration {
	hash := fnv.New64()
	hash.Write([]byte(name))
	random := rand.NewPCG(s.seed, hash.Sum64()+count).Uint64()
	longest := 30 * time.Millisecond
	if hasPrefix(name, "guest.Boot", "agent.PageOut", "xen.WriteMemory") {
		longest = 500 * time.Millisecond
	}
	return time.Microsecond + time.Duration(random%uint64(longest))
}

func (s *steps) arm(t *trap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.traps = append(s.traps, t)
}

func (s *steps) disarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.traps = nil
}

func (s *steps) switchOff(off bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.off = off
}

// idle returns for how long the node has done nothing but poll. It is 0 during any step.
func (s *steps) idle() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open > 0 {
		return 0
	}
	return time.Since(s.lastWork)
}
