package egress

import (
	"sync"
	"sync/atomic"

	"github.com/edera-shim/edera/capability/policy"
)

// maxStreams bounds the open requests of HTTP/2. The connections bound those of HTTP/1.
const maxStreams = 1024

type flowKind int

const (
	// zoneFlow is a connection from the zone that is passed on unread, or a request of HTTP/1.
	zoneFlow flowKind = iota
	// streamFlow is a request of HTTP/2.
	streamFlow
	// serverFlow is a connection to a server. These are cut last, or the zone could
	// mistake a download that was cut for a complete one.
	serverFlow
)

// A flow is a connection or request that stays open only while the policy allows it.
type flow struct {
	allowed func(*policy.Policy) bool
	// cut must not block.
	cut  func()
	kind flowKind
}

// flows holds the policy in force, and the flows that depend on it.
type flows struct {
	policy atomic.Pointer[policy.Policy]

	mu   sync.Mutex
	open map[*flow]bool
	// streams counts the open flows of that kind.
	streams int
}

// add returns the reason if the flow cannot begin. Otherwise the caller ends it with done, which
// may be called again.
func (s *flows) add(f *flow) (done func(), reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !f.allowed(s.policy.Load()):
		return nil, notGranted
	case f.kind == streamFlow && s.streams == maxStreams:
		return nil, tooManyStreams
	case s.open == nil:
		s.open = map[*flow]bool{}
	}
	s.open[f] = true
	if f.kind == streamFlow {
		s.streams++
	}
	return sync.OnceFunc(func() { s.remove(f) }), ""
}

func (s *flows) remove(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, f)
	if f.kind == streamFlow {
		s.streams--
	}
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
		if f.kind == serverFlow {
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
