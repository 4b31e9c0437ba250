package model

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// This file has the calls that take and delete snapshots, and forks.

// expect adds a snapshot that the call may make.
func (c *call) expect(of *sandbox, name string) *snapshot {
	t := c.tenant
	s := &snapshot{capture: capture{of: of, began: c.began}, name: name}
	s.label = fmt.Sprintf("%s-snapshot%d", t.name, len(t.snapshots)+1)
	s.exists.set(false)
	for _, rival := range t.namedSnapshots(name, c.began) {
		propose(c, &rival.exists, false)
		// If the other is still being taken, it may be the one that keeps the name.
		if rival.ended == 0 {
			s.exists.propose(false)
			c.inDoubt = true
		}
	}
	if name != "" {
		propose(c, t.named[name], true)
	}
	t.snapshots = append(t.snapshots, s)
	return s
}

// identify gives a snapshot its id.
func (w *world) identify(s *snapshot, id string) {
	s.id = id
	w.label(id, s.label)
}

// contested reports whether another call may have deleted a snapshot, or taken its name, while it was new.
func (s *snapshot) contested() bool {
	return slices.ContainsFunc(s.exists.claims[1:], func(c *claim[bool]) bool { return !c.value })
}

func (c *call) snapshot(of *sandbox, name string) {
	n := c.use(of)
	s := c.expect(of, name)
	propose(c, &s.exists, true)
	body := object{"name": name}
	c.do(request{route: "POST /sandboxes/" + of.id + "/snapshots", body: body}, "take %v of %v, named %q", s, of, name)
	n.missing = s.contested()
	if c.judge(n) {
		c.identify(s, decode[snapshotView](c.world, c.answer).SnapshotID)
		s.end()
	}
}

// fork makes children of a sandbox. If name is set, it also keeps their snapshot under that name.
func (c *call) fork(parent *sandbox, count int, child settings, name string) {
	n := c.use(parent)
	n.slots += count
	child.policy = parent.policy
	b, body := c.conceive(count, child)
	body["count"] = count
	s := c.expect(parent, name)
	made := propose(c, &s.exists, true)
	b.sources = func() []*capture { return []*capture{&s.capture} }
	if name != "" {
		body["snapshot"] = object{"name": name}
	}
	c.do(request{route: "POST /sandboxes/" + parent.id + "/fork", body: body},
		"fork %v into %d of %s (%v), by %v named %q", parent, count, b.mark, child, s, name)

	if !c.judge(n) {
		if n.own != nil && c.status == http.StatusTooManyRequests {
			parent.state.allow(running) // The parent wakes before its children are counted.
		}
		if !c.lost() {
			c.deliver(b)
		}
		return
	}
	s.end()
	switch {
	case name != "":
		c.identify(s, c.header.Get("Edera-Snapshot-Id"))
	case c.mayHaveFailed(parent):
		s.exists.propose(false) // A fork keeps its snapshot if that is all that is left of the parent.
	default:
		made.refute()
	}
	var views []sandboxView
	for _, result := range decode[[]struct {
		Sandbox *sandboxView
		Error   any
	}](c.world, c.answer) {
		if result.Sandbox != nil {
			views = append(views, *result.Sandbox)
		} else if !c.troubled && !c.full && !b.interrupted() {
			c.violated("%s has lost a child for no reason: %v", c.what, result.Error)
		}
	}
	interrupted := b.interrupted()
	c.deliver(b, views...)
	// The children's timeouts start when the fork ends, which its client learns within two seconds.
	for _, child := range b.children {
		if l := child.lease.values(); len(l) == 1 && !interrupted && len(child.lease.claims) == 1 {
			l[0].from = time.Now().Add(-2 * time.Second)
		}
	}
}

func (c *call) deleteSnapshot(s *snapshot) {
	own := propose(c, &s.exists, false)
	if s.name != "" {
		c.tenant.named[s.name].propose(false)
		c.inDoubt = true // Only a list can tell whether another snapshot has the name now.
	}
	c.do(request{route: "DELETE /templates/" + s.id}, "delete %v", s)
	existed := s.exists.sinceWithout(c.began, own)
	if c.judge(needs{missing: slices.Contains(existed, false), basic: true}) && !slices.Contains(existed, true) {
		c.violated("%s has succeeded, but there is no such snapshot", c.what)
	}
}

// deleteName deletes whichever snapshot has a name.
func (c *call) deleteName(name string) {
	named := c.tenant.named[name]
	for _, s := range c.tenant.namedSnapshots(name, c.began) {
		s.exists.propose(false)
	}
	own := named.propose(false)
	c.inDoubt = true
	c.do(request{route: "DELETE /templates/" + name}, "delete the snapshot named %q", name)
	c.judge(needs{missing: slices.Contains(named.sinceWithout(c.began, own), false), basic: true})
}
