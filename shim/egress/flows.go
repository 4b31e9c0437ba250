package egress

import (
	"sync"
	"sync/atomic"

	"github.com/edera-shim/edera/capability/policy"
)

// maxFlows bounds the connections and requests that the proxy has open.
const maxFlows = 1024

// A flow is something that goes on for only as long as the policy allows it.
type flow struct {
	allowed func(*policy.Policy) bool
	// cut must not block.
	cut func()
	// server is set for a connection to one. These are cut last, or the zone
	// could take the end of a download for a clean one.
	server bool
}

// flows holds the policy in force, and all that depends on it.
type flows struct {
	policy atomic.Pointer[policy.Policy]

	mu   sync.Mutex
	open map[*flow]bool
}

// add returns the reason if the flow cannot begin. Otherwise the caller ends it with done.
func (s *flows) add(f *flow) (done func(), reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !f.allowed(s.policy.Load()):
		return nil, notGranted
	case len(s.open) == maxFlows:
		return nil, tooMany
	case s.open == nil:
		s.open = map[*flow]bool{}
	}
	s.open[f] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, f)
	}, ""
}

// set returns once all that the new policy does not allow has been cut.
func (s *flows) set(p *policy.Policy) {
	var first, last []*flow
	s.mu.Lock()
	s.policy.Store(p)
	for f := range s.open {
		if f.allowed(p) {
			continue
		}
		if f.server {
			last = append(last, f)
		} else {
			first = append(first, f)
		}
	}
	s.mu.Unlock()
	for _, f := range append(first, last...) {
		f.cut()
	}
}
