package model

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A call is one request of a tenant, with all that the model needs to judge its answer.
type call struct {
	*world
	tenant   *tenant
	patience time.Duration
	what     string
	began    moment
	// claims are what the call brings about if it succeeds.
	claims []outcome
	answer
}

func (w *world) newCall(t *tenant) *call { return &call{world: w, tenant: t, began: now()} }

// needs says when a call may succeed, and when it may be refused.
type needs struct {
	// sandbox must be in one of states.
	sandbox *sandbox
	states  []state
	// own is the call's claim on the sandbox's state, which does not explain its own answer.
	own *claim[state]
	// slots is by how many the call may raise the number of the tenant's running sandboxes.
	slots int
	// missing is set if a snapshot or a grant that the call needs may not exist.
	missing bool
	// basic is set for the calls that only change or read records. Neither a full store nor any
	// fault of the node is a reason to refuse them.
	basic bool
	// light is set for the calls that need no room in the store, as long as the sandbox runs.
	light bool
}

// couldWake reports whether the call wakes a sandbox that is in one of some states.
func (n needs) couldWake(states []state) bool {
	return slices.ContainsFunc(states, func(is state) bool {
		return slices.Contains(suspended, is) && slices.Contains(n.states, is)
	})
}

// do sends the call's request.
func (c *call) do(r request, format string, args ...any) {
	c.what = c.tenant.name + ": " + fmt.Sprintf(format, args...)
	r.patience = c.patience
	if c.patience > 0 {
		c.note("%s, and hangs up after %v", c.what, c.patience)
	} else {
		c.note("%s", c.what)
	}
	c.answer = c.send(c.tenant, r)
	c.note("  %s => %v", c.what, c.answer)
}

// propose adds a claim that the call's answer will decide.
func propose[T comparable](c *call, f *fact[T], value T) *claim[T] {
	proposed := f.propose(value)
	c.claims = append(c.claims, proposed)
	return proposed
}

// judge checks the answer, decides the call's claims, and reports whether the call has succeeded.
func (c *call) judge(n needs) bool {
	var states []state
	if s := n.sandbox; s != nil {
		s.age()
		states = s.state.sinceWithout(c.began, n.own)
	}
	switch {
	case c.lost():
		c.inDoubt = true
	case c.ok():
		if s := n.sandbox; s != nil && !containsAny(states, n.states...) {
			c.violated("%s has succeeded, but %v is one of %q", c.what, s, states)
		}
		for _, claim := range c.claims {
			claim.confirm()
		}
	case c.refusedRightly(n, states):
		c.refuse()
		// A use may wake its sandbox, and then be turned away because another call is suspending it.
		if n.own != nil && n.own.value == running && c.status != http.StatusTooManyRequests && n.couldWake(states) {
			n.sandbox.state.propose(running)
			c.inDoubt = true
		}
	case c.failedRightly(n, states):
		c.inDoubt = true
	default:
		c.violated("%s has failed for no reason: %v (the sandbox may be %q)", c.what, c.answer, states)
	}
	return c.ok()
}

// refuse drops the claims of a call that the API has turned down. On a node in trouble, an
// answer such as 429 may also come from half way through the work.
func (c *call) refuse() {
	if c.troubled || c.full {
		c.inDoubt = true
		return
	}
	for _, claim := range c.claims {
		claim.refute()
	}
}

// refusedRightly reports whether the answer is a refusal whose reason may be true.
func (c *call) refusedRightly(n needs, states []state) bool {
	s := n.sandbox
	ended := s != nil && (containsAny(states, gone...) || c.mayHaveFailed(s))
	unfit := slices.ContainsFunc(states, func(is state) bool {
		return slices.Contains(suspended, is) && !slices.Contains(n.states, is)
	})
	atLimit := n.slots > 0 && c.tenant.mayCount(c.began) > c.tenant.limit
	switch c.status {
	case http.StatusNotFound:
		if ended {
			c.checkObituary(s, states)
		}
		return ended || n.missing
	case http.StatusConflict:
		return unfit
	case http.StatusTooManyRequests:
		return atLimit
	case http.StatusBadGateway: // A request for files gets this in place of 404 and 409.
		return ended || unfit
	}
	return false
}

// checkObituary checks what an answer says about how a sandbox has ended.
func (c *call) checkObituary(s *sandbox, states []state) {
	message := c.message()
	saysKilled, saysTimedOut := strings.Contains(message, "killed"), strings.Contains(message, "timed out")
	if saysKilled && !saysTimedOut && !containsAny(states, killed, discarded) ||
		saysTimedOut && !saysKilled && !containsAny(states, timedOut) && !c.mayHaveFailed(s) {
		c.violated("%s is told %q, but %v is one of %q", c.what, message, s, states)
	}
}

// failedRightly reports whether something has happened that can make a call fail half way.
func (c *call) failedRightly(n needs, states []state) bool {
	// A client takes 404 to mean that its sandbox is gone for good.
	if n.basic || c.status == http.StatusNotFound {
		return false
	}
	noRoom := c.full && (!n.light || containsAny(states, suspended...))
	return c.troubled || noRoom || n.missing || len(states) > 1 || n.sandbox != nil && c.contended(n)
}

// contended reports whether another call has pulled the sandbox another way, or has frozen it for a snapshot.
func (c *call) contended(n needs) bool {
	s := n.sandbox
	opposed := slices.ContainsFunc(s.state.claims, func(other *claim[state]) bool {
		return n.own != nil && other.value != n.own.value && !other.ended.before(c.began)
	})
	frozen := slices.ContainsFunc(s.owner.snapshots, func(other *snapshot) bool {
		return other.of == s && other.began != c.began && !other.ended.before(c.began)
	})
	return s.starting || opposed || frozen
}
