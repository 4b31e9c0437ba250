package model

import (
	"fmt"
	"slices"
	"time"
)

// A state is what a sandbox is to its owner. A sandbox that is on its way from one state to
// another may have either. A failure is no state, because no call of the owner's can undo it.
type state string

const (
	running state = "running"
	// These three are suspended: by a call, by the timeout, and by a shutdown of the node.
	paused state = "paused"
	dozing state = "dozing"
	parked state = "parked"
	// These three are gone. A discarded sandbox is one whose create has failed.
	killed    state = "killed"
	timedOut  state = "timed out"
	discarded state = "discarded"
)

var (
	suspended = []state{paused, dozing, parked}
	gone      = []state{killed, timedOut, discarded}
)

// A policy says what a sandbox's timeout does.
type policy struct {
	name                                    string
	autoPause, wakeAfterTimeout, autoResume bool
}

var policies = []policy{
	{name: "kill"},
	{name: "wakeAfterTimeout", autoPause: true, wakeAfterTimeout: true},
	{name: "autoPause", autoPause: true},
	{name: "autoResume", autoPause: true, autoResume: true},
}

// usable returns the states in which a use of a sandbox succeeds, if need be by waking it.
func (p policy) usable() []state {
	switch {
	case p.autoResume:
		return []state{running, parked, dozing, paused}
	case p.wakeAfterTimeout:
		return []state{running, parked, dozing}
	}
	return []state{running, parked}
}

// A lease bounds a sandbox's timeout. That began no earlier than from, and
// its length is between shortest and longest.
type lease struct {
	from              time.Time
	shortest, longest time.Duration
}

func newLease(length time.Duration) *lease { return &lease{time.Now(), length, length} }

// The files that tenants write. The first is on a zone's disk, and the second in its memory.
var paths = []string{"/note", "/dev/shm/note"}

// A tenant is a namespace with one key.
type tenant struct {
	name, key string
	// limit is the key's maxSandboxes.
	limit     int
	births    []*birth
	sandboxes []*sandbox
	snapshots []*snapshot
	// named says for each name whether some snapshot has it.
	named map[string]*fact[bool]
}

// A birth is a create or a fork. Its sandboxes carry its mark in their metadata, by which
// the model recognizes them in a list even if the call was never answered.
type birth struct {
	mark    string
	count   int
	policy  policy
	lease   lease
	granted bool
	// sources returns what the sandboxes may be copies of. It is nil for a cold start.
	sources  func() []*capture
	children []*sandbox
	// parked is set if the node has shut down during the call.
	parked bool
	// ended is the moment from which the call makes no more sandboxes.
	began, ended moment
}

// A capture is a copy of a sandbox that was made at some moment of a period.
type capture struct {
	of           *sandbox
	began, ended moment
}

func (c *capture) end() {
	if c.ended == 0 {
		c.ended = now()
	}
}

// contents returns what a file of the copy may hold.
func (c *capture) contents(path string) []string {
	if c.ended == 0 {
		return c.of.files[path].since(c.began)
	}
	return c.of.files[path].between(c.began, c.ended)
}

type sandbox struct {
	id, label string
	owner     *tenant
	policy    policy
	state     fact[state]
	lease     fact[*lease]
	granted   fact[bool]
	// files has the text of each path. An empty text stands for a missing file.
	files map[string]*fact[string]
	// starting is set until the sandbox is known to have started. So far it may fail for any cause.
	starting bool
	// failedBy is when the sandbox was first reported as failed.
	failedBy time.Time
	// dead is the moment at which a kill was acknowledged. No call that overlaps with that can undo it.
	dead moment
	// endAt is the end of the timeout, as it was last reported.
	endAt time.Time
}

func (s *sandbox) String() string { return s.label }

// adopt adds a sandbox of a birth to the model.
func (t *tenant) adopt(b *birth, id string) *sandbox {
	s := &sandbox{id: id, owner: t, policy: b.policy, files: map[string]*fact[string]{}, starting: true}
	s.label = fmt.Sprintf("%s.%d", b.mark, len(b.children)+1)
	s.state.set(running)
	s.state.claims[0].began = b.began // It may have counted towards the limit since then.
	if b.parked {
		s.state.propose(parked)
	}
	s.lease.set(new(b.lease))
	s.granted.set(b.granted)
	for _, path := range paths {
		s.files[path] = &fact[string]{}
		if b.sources == nil {
			s.files[path].set("")
			continue
		}
		for _, source := range b.sources() {
			s.files[path].allow(source.contents(path)...)
		}
	}
	b.children = append(b.children, s)
	t.sandboxes = append(t.sandboxes, s)
	return s
}

// find returns nil if the model knows of no such sandbox of the tenant's.
func (t *tenant) find(id string) *sandbox {
	if i := slices.IndexFunc(t.sandboxes, func(s *sandbox) bool { return s.id == id }); i >= 0 {
		return t.sandboxes[i]
	}
	return nil
}

// mayCount returns the most that can have counted towards the tenant's limit since a moment.
func (t *tenant) mayCount(since moment) (count int) {
	for _, s := range t.sandboxes {
		if slices.Contains(s.state.since(since), running) {
			count++
		}
	}
	for _, b := range t.births {
		if !b.ended.before(since) {
			count += b.count - len(b.children)
		}
	}
	return count
}

// mayExist reports whether the sandbox may still be listed.
func (s *sandbox) mayExist() bool { return s.state.may(alive...) }

// bounds returns the widest bounds of the sandbox's timeout.
func (s *sandbox) bounds() (deadline time.Time, shortest, longest time.Duration) {
	for i, l := range s.lease.values() {
		if end := l.from.Add(l.shortest); i == 0 || end.Before(deadline) {
			deadline = end
		}
		if i == 0 || l.shortest < shortest {
			shortest = l.shortest
		}
		longest = max(longest, l.longest)
	}
	return deadline, shortest, longest
}

// age adds what the passing of time may have done. It must run before the model uses the sandbox's state.
func (s *sandbox) age() {
	if !s.state.may(running) {
		// A suspended sandbox does not time out, and its timeout starts again when it resumes.
		for _, l := range s.lease.values() {
			l.from = time.Now()
		}
		return
	}
	if deadline, _, _ := s.bounds(); time.Now().Before(deadline) {
		return
	}
	if s.policy.autoPause {
		s.state.allow(dozing)
	} else {
		s.state.allow(timedOut)
	}
}

// holdRenewal notes that a renewal was acknowledged. So the timeout before it has not struck.
func (s *sandbox) holdRenewal(woken bool) {
	s.state.replace(now(), func(was state) bool { return was == timedOut || was == dozing && woken })
}

// A snapshot is in the model from the moment that it is asked for. It has no id until the
// answer or a list gives one.
type snapshot struct {
	capture
	id, label, name string
	exists          fact[bool]
}

func (s *snapshot) String() string { return s.label }

// namedSnapshots returns the tenant's snapshots that may have had a name since a moment.
func (t *tenant) namedSnapshots(name string, since moment) (list []*snapshot) {
	for _, s := range t.snapshots {
		if name != "" && s.name == name && slices.Contains(s.exists.since(since), true) {
			list = append(list, s)
		}
	}
	return list
}

// park notes that the node suspends some sandboxes, if they run.
func (t *tenant) park(affected func(*sandbox) bool) {
	for _, b := range t.births {
		b.parked = true
	}
	for _, s := range t.sandboxes {
		if affected(s) && s.state.may(running) {
			s.state.propose(parked)
		}
	}
}

// settle notes that none of the tenant's calls is still at work.
func (t *tenant) settle() {
	for _, b := range t.births {
		if b.ended == 0 {
			b.ended = now()
		}
	}
	for _, s := range t.sandboxes {
		s.state.settle()
		s.lease.settle()
		s.granted.settle()
		for _, f := range s.files {
			f.settle()
		}
	}
	for _, s := range t.snapshots {
		s.end()
		s.exists.settle()
	}
	for _, f := range t.named {
		f.settle()
	}
}
