package egress

import (
	"sync"
	"sync/atomic"

	"github.com/edera-shim/edera/capability/policy"
)

// maxFlows bounds the connections and requests that the proxy has open.
const maxFlows = 1024

// A flow is a connection or request that stays open only while the policy allows it.
type flow struct {
	allowed func(*policy.Policy) bool
	// cut must not block.
	cut func()
	// server is set for a connection to a server. These are cut last, or the
	// zone could mistake a download that was cut for a complete one.
	server bool
}

// flows holds the policy in force, and the flows that depend on it.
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

// set puts a policy in force. It returns once it has cut every flow that the policy forbids.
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
