package model

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// This file has the calls that start, suspend, resume, renew and end a sandbox.

var (
	alive    = []state{running, paused, dozing, parked}
	anyState = slices.Concat(alive, gone)
)

// settings are what a tenant chooses for a new sandbox.
type settings struct {
	policy  policy
	timeout time.Duration
	granted bool
}

func (s settings) String() string {
	return fmt.Sprintf("%s after %v, granted: %v", s.policy.name, s.timeout, s.granted)
}

// conceive adds a birth, and returns it with the fields that creates and forks have in common.
func (c *call) conceive(count int, s settings) (*birth, object) {
	b := &birth{count: count, policy: s.policy, lease: *newLease(s.timeout), granted: s.granted, began: c.began}
	b.mark = fmt.Sprintf("%s%d", c.tenant.name, len(c.tenant.births)+1)
	c.tenant.births = append(c.tenant.births, b)
	body := object{"timeout": s.timeout.Seconds(), "metadata": object{"mark": b.mark}}
	if s.granted {
		body["capabilities"] = []string{capabilityName}
	}
	return b, body
}

// deliver ends a birth that has been answered. It has made the sandboxes of the answer, and
// it must leave no others.
func (c *call) deliver(b *birth, views ...sandboxView) {
	for _, v := range views {
		if s := c.recognize(c.tenant, v); s != nil {
			s.starting = false
		}
	}
	for _, s := range b.children {
		if !slices.ContainsFunc(views, func(v sandboxView) bool { return v.SandboxID == s.id }) {
			s.state.set(discarded)
		}
	}
	b.ended = now()
}

// interrupted reports whether another call may have killed or suspended a sandbox that a list showed early.
func (b *birth) interrupted() bool {
	return slices.ContainsFunc(b.children, func(s *sandbox) bool { return len(s.state.since(b.began)) > 1 })
}

// create starts a sandbox from the template, or from a snapshot by its id or its name.
func (c *call) create(s settings, from *snapshot, byName bool) *birth {
	b, body := c.conceive(1, s)
	body["autoPause"] = s.policy.autoPause
	body["wakeAfterTimeout"] = s.policy.wakeAfterTimeout
	body["autoResume"] = object{"enabled": s.policy.autoResume}
	source := templateName
	exists := &fact[bool]{}
	switch {
	case from == nil:
		exists.set(true)
	case byName:
		source, exists = from.name, c.tenant.named[from.name]
		b.sources = func() (captures []*capture) {
			for _, named := range c.tenant.namedSnapshots(from.name, c.began) {
				captures = append(captures, &named.capture)
			}
			return captures
		}
	default:
		source, exists = from.id, &from.exists
		b.sources = func() []*capture { return []*capture{&from.capture} }
	}
	body["templateID"] = source
	c.do(request{route: "POST /sandboxes", body: body}, "create %s from %s (%v)", b.mark, source, s)

	existed := exists.since(c.began)
	switch {
	case c.judge(needs{slots: 1, missing: slices.Contains(existed, false) || b.interrupted()}):
		if !slices.Contains(existed, true) {
			c.violated("%s has succeeded, but there is no such snapshot", c.what)
		}
		c.deliver(b, decode[sandboxView](c.world, c.answer))
	case !c.lost():
		c.deliver(b)
	}
	return b
}

// use returns what a call needs that uses a sandbox, and so may wake it.
func (c *call) use(s *sandbox) needs {
	s.age()
	n := needs{sandbox: s, states: s.policy.usable()}
	if s.state.may(n.states...) {
		n.own = propose(c, &s.state, running)
		n.slots = 1
	}
	return n
}

func (c *call) pause(s *sandbox) {
	s.age()
	own := s.state.propose(paused)
	c.do(request{route: "POST /sandboxes/" + s.id + "/pause"}, "pause %v", s)
	// This means that it is suspended already. The pause holds all the same.
	if c.status == http.StatusConflict {
		s.age()
		if containsAny(s.state.sinceWithout(c.began, own), suspended...) {
			own.confirm()
		} else {
			c.violated("%s is told %q, but it runs", c.what, c.message())
		}
		return
	}
	c.claims = append(c.claims, own)
	c.judge(needs{sandbox: s, states: alive, own: own})
}

func (c *call) connect(s *sandbox, timeout time.Duration) {
	s.age()
	own := propose(c, &s.state, running)
	// A connect leaves a later deadline as it is. Deadlines are rounded to a second.
	_, _, longest := s.bounds()
	renewal := s.lease.propose(&lease{time.Now(), timeout - time.Second, max(timeout, longest)})
	body := object{"timeout": timeout.Seconds()}
	c.do(request{route: "POST /sandboxes/" + s.id + "/connect", body: body}, "connect to %v for %v", s, timeout)
	if c.judge(needs{sandbox: s, states: alive, own: own, slots: 1}) {
		renewal.confirm()
		s.holdRenewal(true)
		s.starting = false
	} else if !c.lost() {
		renewal.end()
	}
}

// renew sets a sandbox's timeout. That wakes one that was suspended for its owner, if a use would.
func (c *call) renew(s *sandbox, timeout time.Duration) {
	s.age()
	n := needs{sandbox: s, states: alive}
	if s.state.may(s.policy.usable()...) {
		n.own = s.state.propose(running)
	}
	renewal := propose(c, &s.lease, newLease(timeout))
	body := object{"timeout": timeout.Seconds()}
	c.do(request{route: "POST /sandboxes/" + s.id + "/timeout", body: body}, "renew %v for %v", s, timeout)

	s.age()
	states := s.state.since(c.began)
	if n.basic = !containsAny(states, dozing, parked); !n.basic {
		n.slots = 1
		c.claims = nil // The timeout is set even if the sandbox cannot wake.
	}
	if !c.judge(n) {
		c.inDoubt = true
		return
	}
	renewal.confirm()
	// If another call is waking the sandbox already, a renewal does not wait for that.
	waking := slices.ContainsFunc(s.state.claims, func(other *claim[state]) bool {
		return other != n.own && other.value == running && !other.ended.before(c.began)
	})
	if waking && containsAny(states, suspended...) {
		s.holdRenewal(false)
		c.inDoubt = true
		return
	}
	wakes := slices.Contains(s.policy.usable(), dozing)
	s.holdRenewal(wakes)
	switch {
	case n.own == nil:
	case slices.Contains(states, paused), slices.Contains(states, dozing) && !wakes:
		n.own.end()
	default:
		n.own.confirm()
	}
}

// renewAtTheLastMoment aims a renewal at the instant at which the sandbox times out.
func (c *call) renewAtTheLastMoment(s *sandbox, offset, timeout time.Duration) {
	if wait := time.Until(s.endAt) + offset; wait < 2*time.Minute {
		c.sleep(wait)
		c.began = now()
	}
	c.renew(s, timeout)
}

func (c *call) kill(s *sandbox) {
	s.age()
	own := propose(c, &s.state, killed)
	c.do(request{route: "DELETE /sandboxes/" + s.id}, "kill %v", s)
	// A kill may also succeed for a sandbox that has ended, and is still being removed.
	if c.judge(needs{sandbox: s, states: anyState, own: own, basic: true}) {
		s.dead = now()
	}
}

func (c *call) get(s *sandbox) {
	s.age()
	c.do(request{route: "GET /sandboxes/" + s.id}, "get %v", s)
	if c.judge(needs{sandbox: s, states: alive, basic: true}) {
		c.checkView(s, decode[sandboxView](c.world, c.answer), c.began)
	}
}
